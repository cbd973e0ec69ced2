"""Each batch's shift, from all samples or from the bridges: samples of the same material in several batches."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from .. import settings
from ..rows import Rows
from ..target import Target
from .least_squares import LeastSquares, Whitening, group_means
from .location import Noise, Posterior, posterior


@dataclass
class Shifts:
    target: Target
    batches: Tensor  # batches x genes
    removed: Tensor  # slopes of the removed columns
    log_odds: float  # of an effect in the batch where it is clearest, against none
    signature: float
    trusted: Tensor  # marks the samples that the estimates rest on


@dataclass
class Samples:
    values: Tensor  # centred, with a missing value at its batch's mean
    missing: Tensor
    rows: Rows
    subject: Tensor
    trend: Tensor
    sizes: Tensor  # of the batches

    def __getitem__(self, chosen: Tensor) -> "Samples":
        subject = self.subject[chosen].unique(return_inverse=True)[1]
        return replace(
            self, values=self.values[chosen], missing=self.missing[chosen], rows=self.rows[chosen], subject=subject
        )

    def once_per_batch(self) -> tuple["Samples", Tensor]:
        """A material's repeats in one batch averaged, and where each sample went.

        They share that material's own response to the batch, so together they tell little more than one does.
        """
        place = (self.subject * len(self.sizes) + self.rows.batch).unique(return_inverse=True)[1]
        if int(place.max()) + 1 == len(place):
            return self, torch.arange(len(place), device=place.device)
        one, seen = self[first_of_each(place)], group_means((~self.missing).float(), place)
        values = torch.where(seen > 0, group_means(self.values * ~self.missing, place) / seen, one.values)
        return replace(one, values=values, missing=seen == 0), place

    def model(self, ratio: float) -> LeastSquares:
        """The same material has the same biology, so replicates get their subject's protected values."""
        groups = group_means(self.rows.groups, self.subject)[self.subject]
        columns = [one_hot(self.rows.batch, len(self.sizes)), self.rows.removed, groups, self.rows.kept]
        return LeastSquares.of(
            torch.cat([*columns, torch.ones_like(self.values[:, :1])], 1), Whitening.of(self.subject, ratio)
        )

    def noise(self, model: LeastSquares, values: Tensor) -> Noise | None:
        residuals = model.noise(values)
        coverage = (1 - self.missing.sum(0) / max(len(residuals), 1)).clamp_min(1 / max(len(residuals), 1))
        return Noise.fit(residuals, self.trend, coverage) if len(residuals) > 1 else None

    def shrunk(self, model: LeastSquares, contrasts: Tensor, fallback: "Samples | None" = None) -> Posterior:
        """The posterior of `contrasts @ coefficients`. With too few residuals, the noise is that of `fallback`."""
        values, solver = model.filled(self.values, self.missing), contrasts @ model.solver[: contrasts.shape[1]]
        estimates, factors = solver @ model.whiten(values), solver.square().sum(1).clamp_min(1e-12)
        noise = self.noise(model, values) or (fallback and fallback.noise(fallback.model(0), fallback.values))
        if not noise:
            return Posterior(estimates * 0, factors * 0, factors * torch.nan)
        if not self.missing.any():
            return posterior(estimates, factors, noise)
        # A gene with missing values has a larger v. It is shrunk as the average gene is, and then by its own excess.
        own = factors[:, None].square() / (solver.square() @ (~self.missing).float()).clamp_min(1e-30)
        usual = own.median(1, keepdim=True).values.minimum(factors[:, None] * len(values)).clamp_min(1e-12)
        result = posterior(estimates * (usual / own).clamp(0, 1).nan_to_num().sqrt(), usual[:, 0], noise)
        kept = (1 - 1 / result.signature[:, None].clamp_min(1)).clamp_min(1e-6)
        excess = (own / usual).clamp_min(1).nan_to_num(posinf=1e30)
        return replace(result, mean=result.mean * excess.sqrt() / (kept + (1 - kept) * excess))


def first_of_each(codes: Tensor) -> Tensor:
    """The first position of each code, in the order of the codes."""
    ordered, order = codes.sort(stable=True)
    return order[ordered.diff(prepend=ordered[:1] - 1) > 0]


def _subject_ratio(samples: Samples) -> float:
    """A typical gene's variance between subjects over that between replicates, by the method of moments."""
    replicated = samples[samples.subject.bincount()[samples.subject] > 1]
    if not len(replicated.values):
        return 0.0
    within = replicated.model(torch.inf).noise(replicated.values).square().mean(0)
    total = samples.model(0).noise(samples.values).square().mean(0)
    return float((total / within - 1).nanmedian().nan_to_num(1.0).clamp(0, 1e4))


def bridges(subject: Tensor, batch: Tensor) -> Tensor:
    """Marks the samples whose material is in several batches."""
    return (torch.stack([subject, batch]).unique(dim=1)[0].bincount() > 1)[subject]


def fit_shifts(samples: Samples, reference: int | None, *, alone: bool) -> Shifts:
    """With `alone`, only the bridges count."""
    bridge = bridges(samples.subject, samples.rows.batch)
    used, place = (samples[bridge], None) if alone else samples.once_per_batch()
    model = used.model(torch.inf if alone else _subject_ratio(samples))
    model = model.reweighted(model.filled(used.values, used.missing))
    target, count = model.target(samples.sizes, reference), len(samples.sizes)
    slopes = torch.diag(model.unknown[count : count + samples.rows.removed.shape[1]].square().sum(1) < 1e-6).float()
    found = used.shrunk(model, torch.block_diag(target.contrast, slopes), samples if alone else None)
    # Each batch was shrunk by itself, so put their target back where it was.
    shifts, moves = target.contrast @ found.mean[:count], target.moves
    odds, signature = (
        part[:count][moves] if moves.any() else part[:1] * 0 for part in (found.log_odds, found.signature)
    )
    return Shifts(
        target,
        shifts,
        found.mean[count:],
        float(odds.max()),
        float(signature.mean()),
        bridge if place is None else model.whiten.weight[place] > 1 / settings.ODD_SAMPLE,
    )
