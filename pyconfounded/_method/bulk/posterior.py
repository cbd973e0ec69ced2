"""The posterior mean of an effect on all genes.

Each gene is scaled by its moderated SD. With S the genes' covariance inside batches, an estimate d of the effect e has

    d ~ N(e, v S),    e ~ N(0, v (a I + b S))

a is the size of an effect that is each gene's own. b is that of one along the axes of S, where the prior has heavy
tails; the trend's terms have a b of their own. All three are averaged over a grid.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..._stats.grid import belief, log_likelihood, prior_grid
from .. import settings
from .noise import Noise


@dataclass
class Posterior:
    """Each entry has a row per estimate."""

    mean: Tensor  # x genes
    on_axes: Tensor  # x axes: the part of the mean, in scaled genes, that b accounts for outside the trend
    log_odds: Tensor  # of some effect against none
    own_log_odds: Tensor  # of a against none, whatever b is
    gap_over_chance: Tensor  # the estimate's squared size outside the axes, over what noise gives


@dataclass
class _AxisFits:
    log_likelihood: Tensor  # a x b
    effect: Tensor  # a x b x axes: the share of each score that is effect
    own_effect: Tensor  # the share that would be, if only a were

    @classmethod
    def of(cls, scores: Tensor, noise: Tensor, *, a: Tensor, b: Tensor) -> "_AxisFits":
        scales, weights = scores.new_tensor(settings.AXIS_SCALES).T
        own = a[:, None, None, None]
        prior = own + b[:, None, None] * noise[:, None] * scales
        total = prior + noise[:, None]
        fits = weights.log() + log_likelihood(scores[:, None].square(), total)
        chances = fits.softmax(dim=3)
        return cls(
            log_likelihood=fits.logsumexp(dim=3).sum(dim=2),
            effect=(chances * prior / total).sum(dim=3),
            own_effect=(chances * own / total).sum(dim=3),
        )


def posterior(estimates: Tensor, factors: Tensor, noise: Noise, ties: float) -> Posterior:
    """`estimates` is estimates x genes, and `factors` has v for each. `ties` is that of the `Profiles`."""
    errors = factors.sqrt()[:, None]
    terms = noise.trend_terms
    rest = estimates / noise.sd / errors
    scores = rest @ noise.axes
    rest.addmm_(scores, noise.axes.T, alpha=-1)
    dimensions = len(noise.sd) - len(noise.variances)
    gap_over_chance = rest.square().sum(dim=1) / (dimensions * noise.outside)

    grid = prior_grid(estimates)
    a = grid * noise.outside
    ratio = grid[:, None] + grid  # outside the axes, of the prior's variance to the noise's
    draws = min(settings.OUTSIDE_DRAWS, dimensions)
    log_odds = torch.zeros_like(gap_over_chance)
    own_log_odds = torch.zeros_like(gap_over_chance)
    on_axes = torch.zeros_like(scores)
    for at, own in enumerate(scores):
        trend = _AxisFits.of(own[:terms], noise.variances[:terms], a=a, b=grid)
        axes = _AxisFits.of(own[terms:], noise.variances[terms:], a=a, b=grid)
        fits = axes.log_likelihood + draws * log_likelihood(gap_over_chance[at], 1 + ratio)
        without_effect = fits[0, 0] + trend.log_likelihood[0, 0]
        fits = fits + trend.log_likelihood.logsumexp(dim=1, keepdim=True)
        log_odds[at] = fits.flatten().logsumexp(dim=0) - 3 * math.log(len(grid)) - without_effect
        own_log_odds[at] = fits.flatten().logsumexp(dim=0) - math.log(len(grid)) - fits[0].logsumexp(dim=0)
        weights = fits.flatten().softmax(dim=0).view_as(fits)
        trend_weights = weights.sum(dim=1, keepdim=True) * trend.log_likelihood.softmax(dim=1)
        on_axes[at, terms:] = own[terms:] * torch.einsum("ab,abj->j", weights, axes.effect - axes.own_effect)
        own[:terms] *= torch.einsum("ab,abj->j", trend_weights, trend.effect)
        own[terms:] *= torch.einsum("ab,abj->j", weights, axes.effect)
        rest[at] *= (weights * ratio / (1 + ratio)).sum()

    odds = log_odds[:, None] + math.log(settings.EFFECT_ODDS)
    believed = errors * odds.sigmoid().lerp(belief(odds), ties)
    mean = rest.addmm_(scores, noise.axes.T).mul_(noise.sd).mul_(believed)
    return Posterior(
        mean, on_axes * believed, log_odds=log_odds, own_log_odds=own_log_odds, gap_over_chance=gap_over_chance
    )


def posterior_with_gaps(estimates: Tensor, factors: Tensor, noise: Noise, ties: float) -> Posterior:
    """`factors` has a v for each gene too, which is larger where values are missing.

    Such a gene is shrunk as the median gene is, and then by its own excess.
    """
    usual = factors.median(dim=1, keepdim=True).values
    usual = usual.minimum(factors.amin(dim=1, keepdim=True) * 1e3)  # most genes may be unmeasured
    excess = (factors / usual).clamp(1, 1e30)
    result = posterior(estimates / excess.sqrt(), usual[:, 0], noise, ties)
    kept = (1 - 1 / result.gap_over_chance[:, None].clamp_min(1)).clamp_min(1e-6)
    result.mean *= excess.sqrt() / (kept + (1 - kept) * excess)
    return result
