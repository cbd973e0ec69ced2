"""A cell's batch-free state: its point on the embedding's axes, less what its batch adds there."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._design.coding import DesignMatrix
from ..._numerics.linalg import gram_inverse
from .. import settings
from .clusters import within_clusters
from .evidence import Evidence
from .guidance import Guidance
from .mixture import Mixture, fit_mixture, transport
from .runs import Runs


class Placed(NamedTuple):
    """Each entry has a row per cell."""

    state: Tensor
    members: Tensor  # soft clusters
    own_members: Tensor  # those that it had before it was moved


@dataclass
class Aligner:
    shift: Tensor  # batches x dimensions: the technical gap outside the axes that vary inside batches
    kept_slopes: Tensor  # protected columns x dimensions, set aside while the batches are aligned
    removed_slopes: Tensor
    mixture: Mixture
    stretch: Tensor  # batches x dimensions x dimensions, of what the clusters leave
    guidance: Guidance | None = None
    mover: Any = None  # the network of a model of format 3

    def __call__(self, points: Tensor, design: DesignMatrix, runs: Runs) -> Placed:
        kept = _kept_effect(design, self.kept_slopes)
        states = points - runs.own(self.shift) - kept - design.removed @ self.removed_slopes
        own_members = self.mixture.own_members(states, runs)
        states = states - runs.times(own_members, self.mixture.moves)
        states = states + runs.times(self._residuals(states), self.stretch)
        if self.mover is not None:
            states = states - self.mover(states, runs.batch)
        if self.guidance is not None:
            states = states - self.guidance.move(states, runs)
        return Placed(states + kept, self.mixture.members(states), own_members)

    def _residuals(self, states: Tensor) -> Tensor:
        return states - self.mixture.members(states) @ self.mixture.centres

    @classmethod
    def fit(
        cls,
        points: Tensor,
        design: DesignMatrix,
        runs: Runs,
        evidence: Evidence,
        *,
        shift: Tensor,
        generator: torch.Generator,
    ) -> "Aligner":
        kept_slopes, removed_slopes = _slopes(points, design, runs, generator)
        states = points - runs.own(shift) - _kept_effect(design, kept_slopes) - design.removed @ removed_slopes
        mixture, prior = fit_mixture(states, runs, evidence, generator)
        self = cls(shift, kept_slopes, removed_slopes, mixture, stretch=shift[:, :, None] * shift[:, None] * 0)
        weight = evidence.shared_types * prior / (prior + mixture.variance * settings.SLIGHT_MOVE)
        if not weight.any():
            return self
        stretch = transport(self._residuals(self._aligned(points, design, runs)), runs, evidence.target.mix)
        return replace(self, stretch=weight[:, None, None] * stretch)

    def guided(self, points: Tensor, design: DesignMatrix, runs: Runs, labels: Tensor, may_move: Tensor) -> "Aligner":
        if not (labels >= 0).any():
            return self
        return replace(self, guidance=Guidance.fit(self._aligned(points, design, runs), labels, runs, may_move))

    def _aligned(self, points: Tensor, design: DesignMatrix, runs: Runs) -> Tensor:
        return self(points, design, runs).state - _kept_effect(design, self.kept_slopes)


def _slopes(points: Tensor, design: DesignMatrix, runs: Runs, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Of the protected columns inside batches, and of the removed ones inside cell types too.

    A protected column that is constant in each batch has no slope, so its groups share their clusters. A removed one
    may differ by type and do nothing. Its effect would split clusters, so they are found anew without it.
    """
    kept, removed, points = (runs.centred(table) for table in (design.kept[:, 1:], design.removed, points))
    solver = gram_inverse(kept) @ kept.T
    rest, columns = points - kept @ (solver @ points), removed - kept @ (solver @ removed)
    slopes = points.new_zeros(removed.shape[1], points.shape[1])
    for _ in range(settings.SLOPE_ROUNDS if len(slopes) else 0):
        inside = within_clusters(columns, rest - columns @ slopes, generator)
        slopes = gram_inverse(inside) @ (inside.T @ rest)
    return solver @ (points - removed @ slopes), slopes


def _kept_effect(design: DesignMatrix, slopes: Tensor) -> Tensor:
    of_groups, of_covariates = slopes.tensor_split([design.indicators.columns])
    groups = design.indicators
    return (of_groups[groups.places] * groups.weights[..., None]).sum(dim=1) + design.covariates @ of_covariates
