"""The posterior mean of a shift of all genes.

Each gene is scaled by its moderated SD. An estimate d has the sampling noise N(0, vS), where S is the genes' covariance
inside batches: variances s_j along a few axes, and s_0 outside them. The true shift has the prior N(0, aI + bS), with
heavy tails along the axes. a and b are averaged over a grid, with further weight on no effect at all.
"""

import math
from dataclasses import dataclass

import torch
from sklearn.isotonic import isotonic_regression
from torch import Tensor

from .. import settings
from .moderation import moderated


def trend_basis(level: Tensor) -> Tensor:
    """Genes x terms: powers of a gene's rank by level, on which technical effects commonly depend."""
    rank = torch.searchsorted(level.sort().values, level) / len(level) * 2 - 1
    terms = min(settings.TREND_DEGREE + 1, len(level) // 10)  # a term needs ten genes
    return rank[:, None] ** torch.arange(terms, device=level.device)


def prior_grid(like: Tensor) -> Tensor:
    """Ratios of a prior variance to the noise's: zero, and doubling from too small to see to too large to shrink."""
    return torch.cat([like.new_zeros(1), 2 ** torch.arange(-3.0, 13, device=like.device)])


def _axes(residuals: Tensor, sd: Tensor, trend: Tensor, rank: int) -> Tensor:
    """Orthonormal: the trend's terms, then the leading principal axes of what they leave."""
    first, scaled = torch.linalg.qr(trend / sd[:, None]).Q, residuals / sd
    rest = scaled - scaled @ first @ first.T
    variances, vectors = torch.linalg.eigh((rest @ rest.T).double())
    length = torch.where(variances > 1e-5 * variances[-1], variances.rsqrt(), 0).nan_to_num()
    return torch.cat([first, rest.T @ (vectors * length).flip(1)[:, :rank].float()], 1)


@dataclass
class Noise:
    """S, the covariance of scaled genes inside batches."""

    sd: Tensor
    axes: Tensor
    variances: Tensor  # s_j
    outside: float  # s_0
    trend_terms: int

    @classmethod
    def fit(cls, residuals: Tensor, trend: Tensor, coverage: Tensor) -> "Noise":
        """From two or more uncorrelated residuals, of which a gene has the share `coverage`.

        A sample's own eigenvalues overstate the variance along its axes, so each is measured on rows held out.
        """

        def sd_of(rows: Tensor) -> Tensor:
            return moderated(rows.square().mean(0) / coverage, len(rows) * float(coverage.mean())).sqrt()

        some = residuals[:: -(-len(residuals) // settings.NOISE_ROWS)]
        (count, genes), terms, folds = some.shape, trend.shape[1], min(len(some), settings.FOLDS)
        rank, fold = (
            min(count + count // -folds, settings.RANK, genes // 3),
            torch.arange(count, device=some.device) % folds,
        )
        along, total = some.new_zeros(terms + rank), some.new_zeros(())
        for at in range(folds):
            sd = sd_of(some[fold != at])
            held = some[fold == at] / (sd * coverage.sqrt())
            along += (held @ _axes(some[fold != at], sd, trend, rank)).square().sum(0) / count
            total += held.square().sum() / count
        outside = max(float(total - along.sum()) / (genes - len(along)), 1e-6)
        if rank:
            along[terms:] = along.new_tensor(isotonic_regression(along[terms:].cpu().numpy(), increasing=False))
        return cls(sd := sd_of(residuals), _axes(some, sd, trend, rank), along.clamp_min(outside), outside, terms)


@dataclass
class Posterior:
    mean: Tensor  # estimates x genes
    log_odds: Tensor  # for each estimate, of some effect against none
    signature: Tensor  # its squared size outside the axes, over what noise gives


def _on_axes(scores: Tensor, noise: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """For each a and b: the log likelihood of scores along axes, and the share of each that is effect."""
    scales, weights = scores.new_tensor(settings.AXIS_SCALES).T
    prior = a[:, None, None, None] + b[:, None, None] * noise[:, None] * scales
    total = prior + noise[:, None]
    fits = weights.log() - (total.log() + scores[:, None].square() / total) / 2
    return fits.logsumexp(3).sum(2), (fits.softmax(3) * prior / total).sum(3)


def posterior(estimates: Tensor, factors: Tensor, noise: Noise) -> Posterior:
    """`factors` has v for each row of `estimates`. The trend's terms get a b of their own."""
    scaled, grid, terms = estimates / (noise.sd * factors.sqrt()[:, None]), prior_grid(estimates), noise.trend_terms
    scores = scaled @ noise.axes
    rest, dimensions = scaled - scores @ noise.axes.T, len(noise.sd) - len(noise.variances)
    signature, a = rest.square().sum(1) / (dimensions * noise.outside), grid * noise.outside
    ratio = grid[:, None] + grid  # outside the axes, of the prior's variance to the noise's
    log_odds = torch.zeros_like(signature)
    for at, own in enumerate(scores):
        on_trend, trend_share = _on_axes(own[:terms], noise.variances[:terms], a, grid)
        fits, share = _on_axes(own[terms:], noise.variances[terms:], a, grid)
        fits = fits - min(settings.OUTSIDE_DRAWS, dimensions) * (ratio.log1p() + signature[at] / (1 + ratio)) / 2
        none, fits = fits[0, 0] + on_trend[0, 0], fits + on_trend.logsumexp(1, keepdim=True)
        weights = fits.flatten().softmax(0).view_as(fits)
        trend_weights = weights.sum(1, keepdim=True) * on_trend.softmax(1)
        own *= torch.cat(
            [torch.einsum("ab,abj->j", *pair) for pair in ((trend_weights, trend_share), (weights, share))]
        )
        rest[at] *= (weights * ratio / (1 + ratio)).sum()
        log_odds[at] = fits.flatten().logsumexp(0) - 3 * math.log(len(grid)) - none
    mean = (
        (rest + scores @ noise.axes.T)
        * noise.sd
        * (factors.sqrt() * (log_odds + math.log(settings.EFFECT_ODDS)).sigmoid())[:, None]
    )
    return Posterior(mean, log_odds, signature)
