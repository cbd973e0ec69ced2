"""Each batch's shift and each removed column's slope: from all samples, or from the bridges alone."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._design.coding import DesignMatrix
from ..._numerics.linalg import gram_inverse
from ..._stats.grid import belief
from .. import settings
from ..study import Study
from ..target import Target
from .composition import uneven_types
from .effects import Estimator, full_model, subject_ratio, targets_of
from .least_squares import Whitening
from .noise import Noise
from .posterior import Posterior
from .profiles import Profiles, Strip


@dataclass
class Location:
    """The lists have an entry for each batch key."""

    shifts: list[Tensor]  # batches x genes
    removed_slopes: Tensor  # removed columns x genes
    targets: list[Target]
    log_odds: list[Tensor]  # batches: of an effect against none, and 0 for one that doesn't move
    gap_over_chance: list[float]
    uneven_types: list[float]
    trusted: Tensor  # marks the samples that the estimates rest on
    from_bridges: bool

    def without_effects(self, strip: Strip, design: DesignMatrix) -> Tensor:
        values = strip.values - design.removed @ self.removed_slopes[:, strip.genes]
        for shift, batch in zip(self.shifts, design.batch.T, strict=True):
            values -= shift[:, strip.genes].index_select(0, batch)
        return values


def fit_location(profiles: Profiles, study: Study) -> Location:
    levels = [len(key) for key in study.levels]
    sizes = [batch.bincount().float() for batch in profiles.design.batch.T]
    bridges = profiles.bridges()
    from_bridges = study.options.composition == "different" and bool(bridges.any())
    used = profiles.only(bridges) if from_bridges else profiles.without_repeats()
    whiten = Whitening.of(used.subject, torch.inf if from_bridges else subject_ratio(profiles, levels))
    whiten = full_model(used.design, levels, whiten).sample_weights(used)
    model = full_model(used.design, levels, whiten)
    estimator = Estimator.of(used.design, sizes, whiten, study.reference)

    noise = Noise.fit(used, model)
    if noise is None and from_bridges:  # too few of them leave no residual
        noise = Noise.fit(profiles, full_model(profiles.design, levels, Whitening.of(profiles.subject, 0)))
    found = _nothing(estimator, profiles) if noise is None else estimator.shrunk(used, model, noise)

    uneven = [0.0] * len(levels)
    if noise is not None and len(noise.variances) and not from_bridges and study.options.composition != "same":
        uneven = _leave_uneven_types(found, used, estimator, noise, study)
    targets = targets_of(used.design, sizes, whiten, study.reference)
    coefficients = estimator.to_coefficients @ found.mean
    *shifts, removed_slopes = coefficients.split([*levels, used.design.removed.shape[1]])
    if study.reference is not None:
        _aim_at_reference(coefficients, profiles.design, levels, study.reference, targets[0])

    moves = estimator.solver.any(dim=1)
    return Location(
        shifts=shifts,
        removed_slopes=removed_slopes,
        targets=targets,
        log_odds=list((found.log_odds * moves)[: sum(levels)].split(levels)),
        gap_over_chance=[sum(ratios) / max(len(ratios), 1) for ratios in _by_key(found.gap_over_chance, moves, levels)],
        uneven_types=uneven,
        trusted=bridges if from_bridges else whiten.weight[profiles.units()] > 1 / settings.ODD_SAMPLE,
        from_bridges=from_bridges,
    )


def _nothing(estimator: Estimator, profiles: Profiles) -> Posterior:
    """Without residuals, no effect can be told from noise."""
    zeros = estimator.solver.new_zeros(len(estimator.solver), len(profiles.genes))
    even = zeros[:, 0]
    return Posterior(
        mean=zeros, on_axes=zeros[:, :0], log_odds=even, own_log_odds=even, gap_over_chance=even * torch.nan
    )


def _by_key(figures: Tensor, moves: Tensor, levels: list[int]) -> list[list[float]]:
    """For each key, the figures of the batches that move."""
    keys = zip(figures[: sum(levels)].split(levels), moves[: sum(levels)].split(levels), strict=True)
    return [own[moving].tolist() for own, moving in keys]


def _leave_uneven_types(
    found: Posterior, profiles: Profiles, estimator: Estimator, noise: Noise, study: Study
) -> list[float]:
    """Take out of `found` what is, for each key, a different mix of sample types. Gives the belief in that."""
    levels = [len(key) for key in study.levels]
    design = profiles.design
    effects = torch.cat(design.unwanted(levels), dim=1) @ estimator.to_coefficients
    beliefs = []
    for key, batch in enumerate(design.batch.T):
        own = slice(sum(levels[:key]), sum(levels[: key + 1]))
        uneven = 1.0
        if study.options.composition == "auto":
            main_gap = torch.linalg.svd(effects[:, own] @ found.on_axes[own], full_matrices=False).Vh[0]
            direction = noise.axes @ main_gap * noise.sd  # unscaled, as a type's markers have large SDs
            gaps = effects[:, own] @ found.on_axes[own] @ (noise.axes.T @ (noise.sd * direction))
            aligned = profiles.along(direction) - effects @ (found.mean @ direction)
            aligned -= design.kept @ (gram_inverse(design.kept) @ (design.kept.T @ aligned))
            uneven = uneven_types(aligned=aligned, gaps=gaps, batch=batch)
        off_axes = found.mean[own] - found.on_axes[own] @ noise.axes.T * noise.sd
        found.mean[own] = found.mean[own].lerp(off_axes * belief(found.own_log_odds[own, None]), uneven)
        found.log_odds[own] = found.log_odds[own].lerp(found.own_log_odds[own], uneven)
        beliefs.append(uneven)
    return beliefs


def _aim_at_reference(
    coefficients: Tensor, design: DesignMatrix, levels: list[int], reference: int, target: Target
) -> None:
    """The reference keeps the effects of its later keys and removed columns, so the others get their mean too."""
    own = design[design.batch[:, 0] == reference]
    kept_effect = torch.cat(own.unwanted(levels), dim=1).mean(dim=0) @ coefficients
    coefficients[: levels[0]] -= target.mix[:, reference, None] * kept_effect
