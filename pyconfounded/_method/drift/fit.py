"""The steps of drift's fit."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..._numerics.linalg import gram_inverse, principal_axes
from .. import settings
from ..study import Study
from . import curves
from .model import Drift, Technical, cosines


def without_drift(study: Study) -> tuple[Study, Drift]:
    """The study as it reads once its drift is gone."""
    drift = _fit(study)
    return replace(study, read=lambda rows: drift(study.read(rows))), drift


def _fit(study: Study) -> Drift:
    design = study.design
    logs = study.samples.logs
    del study.samples  # its logs are overwritten
    logs.masked_fill_((logs <= study.floor(logs)) | study.skipped, torch.nan)
    combinations, batch = design.batch.unique(dim=0, return_inverse=True)
    order = design.order[:, 0]
    spans = torch.stack([torch.stack(order[batch == code].aminmax()) for code in range(len(combinations))])
    count = min(int(batch.bincount().amax()) // settings.RUNS_PER_COSINE + 1, settings.MOST_COSINES)
    waves = torch.arange(1, count + 1, device=batch.device)
    basis = cosines(order, spans[batch], count) / waves
    pool = _pools(study.subject, batch)
    runs = []
    for code in range(len(combinations)):
        rows = (batch == code).nonzero()[:, 0]
        rows = rows[order[rows].argsort(stable=True)]
        runs.append(curves.Run(rows, basis[rows], classes=_codes(pool[rows])))

    level = _Level(design.kept, batch, pool)
    zeros = logs.new_zeros(len(runs), count, logs.shape[1])
    drift = Drift(combinations, spans, zeros, centres=zeros[:, 0], floor=study.floor)
    belief = curves.belief(level.without_kept(logs, logs), runs, study.generator)
    moves = combinations[:, 0] != (-1 if study.reference is None else study.reference)
    # What is protected may follow the order, so the two are fitted in turns.
    for _ in range(0 if not belief else 1 if design.kept.shape[1] == 1 else settings.DRIFT_ROUNDS):
        found = curves.coefficients(level.without_kept(logs, logs - drift.curves(order, batch)), runs)
        found *= belief * moves[:, None, None]
        centres = torch.stack([run.basis.mean(dim=0) @ own for run, own in zip(runs, found, strict=True)])
        drift = replace(drift, coefficients=found / waves[:, None], centres=centres)
    if pool.any() and (pool == 0).sum() > len(runs) and study.reference is None:
        drift.technical = _technical(logs.sub_(drift.curves(order, batch)), level, study.generator)
    return drift


def _codes(pool: Tensor) -> Tensor:
    """From 1 without gaps, and 0 as before."""
    return torch.cat([pool.new_zeros(1), pool]).unique(return_inverse=True)[1][1:]


def _pools(subject: Tensor, batch: Tensor) -> Tensor:
    """A code for each material and batch in which that was run several times, and 0 for other samples."""
    _, pair, sizes = torch.stack([subject, batch]).unique(dim=1, return_inverse=True, return_counts=True)
    return _codes((pair + 1) * (sizes[pair] >= settings.FEWEST_POOL_RUNS))


class _Level:
    """A regression on the protected columns, with a mean for each batch's samples and for each pool."""

    def __init__(self, kept: Tensor, batch: Tensor, pool: Tensor) -> None:
        self.kept = kept
        self.batch = batch
        self.is_pool = pool > 0
        self.group = torch.where(self.is_pool, pool + batch.amax(), batch)
        self.indicators = one_hot(self.group).float()

    def means(self, values: Tensor) -> Tensor:
        return self.indicators.T @ values.nan_to_num() / (self.indicators.T @ (~values.isnan()).float()).clamp_min(1)

    def slopes(self, values: Tensor) -> Tensor:
        inside = self.kept - self.means(self.kept)[self.group]
        return gram_inverse(inside) @ inside.T @ (values - self.means(values)[self.group]).nan_to_num_()

    def without_kept(self, values: Tensor, fitted_on: Tensor) -> Tensor:
        return values - self.kept @ self.slopes(fitted_on)


def _technical(logs: Tensor, level: _Level, generator: torch.Generator) -> Technical | None:
    """Along each of the samples' axes, the pools' covariance with the genes is the technical part of the samples'."""
    slopes = level.slopes(logs)
    residuals = logs.sub_(level.kept @ slopes)
    means = level.means(residuals)
    residuals -= means[level.group]
    sd = residuals[~level.is_pool].square().nanmean(dim=0).nan_to_num().sqrt() + 1e-20
    residuals = residuals.div_(sd).nan_to_num_().clamp_(-settings.DRIFT_OUTLIER, settings.DRIFT_OUTLIER)
    samples, pools = residuals[~level.is_pool], residuals[level.is_pool]
    rank = max(min(settings.TECHNICAL_AXES, len(samples) // 4, samples.shape[1] // 2), 1)
    axes = principal_axes(samples, rank, generator)
    axes /= (samples @ axes).square().mean(dim=0).sqrt() + 1e-20
    scores = pools @ axes
    dof = len(pools) - len(level.group[level.is_pool].unique())
    covariance = scores.T @ pools / dof
    shares = scores.square().sum(dim=0) / dof
    noise = shares * pools.square().sum() / dof**2
    believed = (1 - noise / (covariance.square().sum(dim=1) + 1e-20)).clamp_min(0) / shares.clamp_min(1)
    if not believed.any():
        return None
    loadings = believed[:, None] * covariance
    # Pools can vary in ways that samples don't, as a vial ages. So a gene loses no more than its samples show.
    shown = (samples @ axes).T @ samples / len(samples)
    loadings *= ((shown * loadings).sum(dim=0) / (loadings.square().sum(dim=0) + 1e-20)).clamp(0, 1)
    batches = int(level.batch.amax()) + 1
    return Technical(
        means[:batches],
        slopes,
        axes=axes / sd[:, None] * (sd > 1e-19)[:, None],
        loadings=loadings * sd,
    )
