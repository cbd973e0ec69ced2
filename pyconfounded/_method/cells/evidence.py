"""How far each batch's gap is technical. Every weight moves smoothly with the data.

A technical effect moves each gene on its own, so most of it lies outside the axes that vary inside batches. Another mix
of cells lies along them. A type that no other batch has also lies outside, but stands out by a few markers.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._numerics.linalg import eye, matrix_power
from .. import settings
from ..target import Target
from .projection import Projection
from .runs import Runs


@dataclass
class Evidence:
    """Each table has a row per batch."""

    technical_odds: Tensor  # x batches: the odds, less 1, that the gap between two is technical
    target: Target
    technical: Tensor  # x genes: the gap outside the axes that is
    size: Tensor  # its squared length, less what chance and composition give
    share: Tensor  # `size` over the whole squared gap outside the axes
    gap_over_chance: Tensor  # that gap, over what chance gives
    shared_types: Tensor  # from 0 to 1: how far the types and gradients that the batch shares pin its move
    prior: Tensor  # the variance of its move along each dimension
    donor_share: float  # of a gap along a continuum stays in doubt, however many types are shared
    strength: float
    factors: Tensor  # x factors: loadings on effects that several batches share, as the samples of a study do

    @classmethod
    def of(cls, projection: Projection, runs: Runs, *, strength: float, is_reference: Tensor) -> "Evidence":
        shared = _shared_variance(projection.scores, runs)
        technical_odds = _technical_odds(projection, runs.sizes, shared[:, 0], strength)
        target = linked_target(technical_odds, runs.sizes, is_reference)
        contrast = target.contrast * target.moves[:, None]
        inside = contrast @ projection.inside
        outside = contrast @ projection.outside

        variances = projection.scores.square().sum(dim=0) + 1e-30
        error = contrast.square() @ (1 / runs.sizes) + inside.square() @ (1 / variances)
        chance = error * projection.noise.sum()
        margin = settings.CHANCE_MARGIN + 3 * (2 / projection.outside_dimensions) ** 0.5
        squares = outside.square().sum(dim=1)
        leak = inside.square().sum(dim=1) * settings.COMPOSITION_LEAK / strength
        size = (squares - margin * chance - leak).clamp_min(0)
        size += inside.square().sum(dim=1) * max(1 - 1 / strength, 0) ** 10  # a large strength doubts no gap
        excess = (shared - 1).clamp_min(0).mean(dim=1) / settings.SHARED_EXCESS
        odds = strength**2 * excess.pow(settings.SHARED_STEEPNESS)
        shared_types = odds / (1 + odds)
        prior = size * settings.AXIS_SHARE * (1 + 3 * shared_types) / projection.dimensions
        are_many = float((1 - 2 * (runs.sizes / runs.sizes.sum()).square().sum()).clamp_min(0))  # 0 for two batches
        if projection.is_embedding:
            prior, donor_share = prior * settings.EMBEDDING_PRIOR, settings.EMBEDDING_DONOR_SHARE
        else:
            prior, donor_share = prior + size / projection.outside_dimensions, settings.DONOR_SHARE
        return cls(
            technical_odds=technical_odds,
            target=target,
            technical=outside * (size / (size + leak + 1e-30))[:, None],
            size=size,
            share=(size / (squares + 1e-30)).clamp_max(1),
            gap_over_chance=squares / (chance + 1e-30),
            shared_types=shared_types,
            prior=prior,
            donor_share=donor_share * are_many / max(strength, 1),
            strength=strength,
            factors=_factors(outside),
        )

    @property
    def evenness(self) -> float:
        """From 0 to 1: how hard each batch is pressed to fill each cluster. Its odds grow with the strength."""
        return self.strength / (self.strength + 1 / settings.EVENNESS - 1)


def _shared_variance(scores: Tensor, runs: Runs) -> Tensor:
    """Batches x axes, largest first: the variance that a batch shares with the others, over that of the last axis."""
    scatter = runs.cross(scores, scores).double()
    sizes = runs.sizes[:, None, None]
    rank = scores.shape[1]
    pooled = scatter.sum(dim=0) / len(scores)
    pooled += (1e-6 * pooled.trace() + 1e-30) * eye(rank, pooled)
    prior = rank / 2  # cells' worth of the pooled covariance, so that a small batch has one
    own = (scatter + prior * pooled) / (sizes + prior)
    others = (scatter.sum(dim=0) - scatter + prior * pooled) / (len(scores) - sizes + prior)
    # The harmonic mean needs one axis in both. The geometric one forgives an effect that turns the axis.
    harmonic = 2 / torch.linalg.eigvalsh(own.inverse() + others.inverse())
    geometric = torch.linalg.svdvals(matrix_power(own, 0.5) @ matrix_power(others, 0.5))
    return ((harmonic * geometric).sqrt() / pooled[-1, -1]).float()


def _technical_odds(projection: Projection, sizes: Tensor, shared: Tensor, strength: float) -> Tensor:
    """A gap is doubted as it grows, and as few genes carry it. Variation that both batches share allows for more."""
    noise = projection.noise.sum() / projection.outside_dimensions
    gaps = (projection.outside / (projection.noise + noise / 10).sqrt()).double()
    squares = torch.cdist(gaps, gaps).square()
    fourth = gaps.pow(4).sum(dim=1, keepdim=True) - 4 * gaps.pow(3) @ gaps.T + 3 * gaps.square() @ gaps.square().T
    kurtosis = gaps.shape[1] * (fourth + fourth.T) / (squares.square() + 1e-30)
    if projection.is_embedding:  # it doesn't show which genes carry a gap
        kurtosis = torch.full_like(kurtosis, settings.MARKER_KURTOSIS)
    chance = projection.outside_dimensions * (1 / sizes[:, None] + 1 / sizes)
    excess = torch.cdist(projection.outside, projection.outside).square() / noise - chance
    allowed = settings.BIOLOGY_GAP * strength * torch.minimum(shared[:, None], shared).square()
    unlikeness = (excess * kurtosis.clamp_min(1) / allowed).clamp(0.1, 1)
    return (unlikeness.pow(-settings.GAP_STEEPNESS) - 1).fill_diagonal_(0)


def linked_target(technical_odds: Tensor, sizes: Tensor, is_reference: Tensor) -> Target:
    """The targets t minimise sum n[a] (t[a] - mean[a])² + sum technical_odds[a, b] n[a, b] (t[a] - t[b])².

    A reference is its own target.
    """
    sizes = sizes.double()
    pulls = technical_odds * sizes[:, None] * sizes / (sizes[:, None] + sizes)
    pulls *= ~is_reference[:, None]
    mix = torch.linalg.solve(torch.diag(sizes + pulls.sum(dim=1)) - pulls, torch.diag(sizes))
    references = is_reference.nonzero()[:, 0].tolist()
    return Target(mix.float(), reference=references[0] if len(references) == 1 else None)


def _factors(gaps: Tensor) -> Tensor:
    """The directions of the gaps' correlations that stand out from the rest. No batch's loadings reach length 1."""
    directions = torch.nn.functional.normalize(gaps.double(), dim=1)
    variances, vectors = torch.linalg.eigh(directions @ directions.T)
    excess = (variances - 2 * variances[len(variances) // 2]).clamp_min(0)
    return (vectors * excess.sqrt())[:, excess > 0][:, -settings.SHARED_EFFECTS :].float()
