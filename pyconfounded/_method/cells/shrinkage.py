"""Posterior means of the genes' terms, under priors that are learnt from all genes. Tables are batches x genes."""

import torch
from torch import Tensor

from ..._numerics.linalg import eye
from ..._stats.grid import log_likelihood
from .. import settings


def _excess_variance(squares: Tensor, errors: Tensor, weight: Tensor) -> Tensor:
    """Batches x 1: what the squares exceed their errors by, beyond chance. Precise genes have the most say."""
    variance = torch.ones_like(squares[:, :1])
    for _ in range(6):
        say = weight / (errors + variance).square()
        total = say.sum(dim=1, keepdim=True) + 1e-30
        excess = (say * (squares - settings.RATE_MARGIN * errors)).sum(dim=1, keepdim=True) / total
        chance = (2 * (say * errors).square().sum(dim=1, keepdim=True)).sqrt() / total
        variance = (excess - 3 * chance).clamp_min(0)
    return variance


def _on_factors(gaps: Tensor, precision: Tensor, factors: Tensor) -> Tensor:
    """The part of the gaps that batches with like loadings share, by weighted regression of each gene."""
    pairs = (factors[:, :, None] * factors[:, None]).flatten(1)
    normal = (precision.T @ pairs).unflatten(1, (factors.shape[1],) * 2)
    normal = normal + eye(factors.shape[1], gaps)
    return factors @ torch.linalg.solve(normal, (precision * gaps).T @ factors).T


def _overlap(cells: Tensor) -> Tensor:
    """From 0 to 1: how like the others' each batch's mix of clusters is. `cells` is batches x clusters."""
    shares = cells / cells.sum(dim=1, keepdim=True)
    others = cells.sum(dim=0) - cells
    return torch.minimum(shares, others / others.sum(dim=1, keepdim=True).clamp_min(1e-9)).sum(dim=1)


def without_composition(gaps: Tensor, errors: Tensor, *, level: Tensor, cells: Tensor, strength: float) -> Tensor:
    """Less the part that follows the clusters' markers, as far as the batch's mix of clusters is unlike the others'.

    Such a batch also differs inside the clusters, by more than the state shows. `cells` is batches x clusters.
    """
    unlike = 1 - _overlap(cells)
    pooled = cells.sum(dim=0)[:, None] / cells.sum()
    logs = (level + (pooled * level).sum(dim=0).median() / 2).log()
    markers = (logs - (pooled * logs).sum(dim=0)) * pooled.sqrt()
    precision = 1 / (errors + _excess_variance(gaps.square(), errors, torch.ones_like(errors)))
    prior = (settings.MARKER_LEAK * unlike / strength).square()[:, None, None]
    normal = torch.stack([(markers * own) @ markers.T for own in precision])
    weights = torch.linalg.solve(prior * normal + eye(len(level), level), prior[:, 0] * (precision * gaps) @ markers.T)
    return gaps - weights @ markers


def shrunk_rates(log_rates: Tensor, errors: Tensor, *, mix: Tensor, factors: Tensor, strength: float) -> Tensor:
    """The technical part of each log rate's distance from its target, which `mix` weighs the batches into.

    A distance is technical, with heavy tails; or it is far larger, as that of a Y gene between women and men. Such a
    batch stays as it is, and has no part in the target.
    """
    is_technical = torch.ones_like(log_rates)
    variance = torch.ones_like(log_rates[:, :1])
    top = log_rates.amax(dim=0)
    target = (mix @ (log_rates - top).exp()).clamp_min(1e-30).log() + top
    for _ in range(4):
        gaps = log_rates - target
        variance = _excess_variance(gaps.square(), errors, is_technical)
        is_technical = _posterior(gaps, errors, variance, strength)[1]
        say = is_technical / (errors + variance.mean() + 1e-6) + 1e-12  # a batch's own would draw the target to it
        target = mix @ (say * log_rates) / (mix @ say)
    gaps = log_rates - target
    if not factors.shape[1]:
        return _posterior(gaps, errors, variance, strength)[0]
    own = variance * (1 - factors.square().sum(dim=1, keepdim=True))
    shared = _on_factors(gaps, is_technical / (errors + own + 1e-6), factors * variance.sqrt())
    own = _excess_variance((gaps - shared).square(), errors, is_technical)
    return is_technical * shared + _posterior(gaps - shared, errors, own, strength)[0]


def _posterior(gaps: Tensor, errors: Tensor, variance: Tensor, strength: float) -> tuple[Tensor, Tensor]:
    """The mean of the technical part, and the chance that a gap is one."""
    priors = torch.stack([variance / 2, 3 * variance, variance + settings.BIOLOGY_SD**2])
    totals = priors + errors
    weights = gaps.new_tensor([0.8, 0.2, settings.BIOLOGY_SHARE / strength])[:, None, None]
    chances = (weights.log() + log_likelihood(gaps.square(), totals)).softmax(dim=0)
    return gaps * (chances * priors / totals)[:2].sum(dim=0), chances[:2].sum(dim=0)


def shrunk_ambient(score: Tensor, information: Tensor, profile: Tensor, is_reference: Tensor, cells: Tensor) -> Tensor:
    """Each batch's ambient RNA beyond that of the cleanest, or of the reference. It is never negative.

    The prior's mean is a share of `profile`, the genes' mean over all cells, and so is its SD. A few cells of
    each batch fall into another type's cluster, and look like ambient RNA if the batches share little else.
    """
    errors = 1 / (information * profile.square() + 1e-6)
    shares = score * profile * errors
    variance = torch.zeros_like(shares[:, :1])
    for _ in range(3):
        say = 1 / (errors + variance + settings.LEAST_AMBIENT**2)
        mean = (say * shares).sum(dim=1, keepdim=True) / say.sum(dim=1, keepdim=True)
        variance = _excess_variance((shares - mean).square(), errors, torch.ones_like(errors))
    # Among many batches the least estimate is luck, so the cleanest tenth sets the level.
    cleanest = mean[is_reference].mean() if is_reference.any() else mean.quantile(0.1, interpolation="lower")
    excess = mean - cleanest
    doubt = (settings.LEAST_AMBIENT / (_overlap(cells)[:, None] + 1e-9)).square() + 9 / say.sum(dim=1, keepdim=True)
    believed = (1 - doubt / (excess.square() + 1e-30)).clamp_min(0)
    posterior = excess + (shares - mean) * variance / (variance + errors)
    return (believed * posterior).clamp(0, 1) * profile * ~is_reference[:, None] * (excess > 0)
