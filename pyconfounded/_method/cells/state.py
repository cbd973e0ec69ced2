"""A cell's batch-free state: its point on the embedding's axes, less what its batch adds there."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..._design.coding import DesignMatrix
from ..._numerics.linalg import eye, gram_inverse, matrix_power
from .. import settings
from . import adversary
from .adversary import Mover
from .evidence import Evidence
from .mixture import Mixture, fit_mixture
from .runs import Runs


class Placed(NamedTuple):
    """Each entry has a row per cell."""

    state: Tensor
    move: Tensor  # the point, less the state
    members: Tensor  # soft clusters


@dataclass
class Aligner:
    shift: Tensor  # batches x dimensions: the technical gap outside the axes that vary inside batches
    kept_slopes: Tensor  # protected columns x dimensions, set aside while the batches are aligned
    removed_slopes: Tensor
    mixture: Mixture
    weight: Tensor  # batches: of the next two steps
    stretch: Tensor  # batches x dimensions x dimensions, of what the clusters leave
    mover: Mover | None = None
    width: float = 2.5  # the mixture's variance over the noise's

    def __call__(self, points: Tensor, design: DesignMatrix, runs: Runs) -> Placed:
        kept = _kept_effect(design, self.kept_slopes)
        states = points - runs.own(self.shift) - kept - design.removed @ self.removed_slopes
        states = states - self.mixture.move(states, runs)
        states = states + runs.times(self._residuals(states), self.stretch)
        if self.mover is not None:
            move = self.mover(self._standardised(states), runs.batch)
            states = states - runs.own(self.weight)[:, None] * self._unit * move
        return Placed(states + kept, move=points - states - kept, members=self.mixture.members(states))

    def _residuals(self, states: Tensor) -> Tensor:
        return states - self.mixture.members(states) @ self.mixture.centres

    @property
    def _unit(self) -> float:
        return (self.mixture.variance / self.width) ** 0.5

    def _standardised(self, states: Tensor) -> Tensor:
        return (states - self.mixture.centres.mean(dim=0)) / self._unit

    @classmethod
    def fit(
        cls,
        points: Tensor,
        design: DesignMatrix,
        runs: Runs,
        evidence: Evidence,
        *,
        shift: Tensor,
        own_share: float,
        generator: torch.Generator,
    ) -> "Aligner":
        """A protected column that is constant in each batch has no slope here, so its groups share their clusters."""
        columns = torch.cat([design.kept[:, 1:], design.removed], dim=1)
        inside = runs.centred(columns)
        slopes = gram_inverse(inside) @ (inside.T @ runs.centred(points))
        states = points - runs.own(shift) - columns @ slopes
        mixture, prior = fit_mixture(states, runs, evidence, own_share=own_share, generator=generator)
        kept_slopes, removed_slopes = slopes.tensor_split([len(slopes) - design.removed.shape[1]])
        weight = evidence.reach * prior / (prior + mixture.variance * settings.SLIGHT_MOVE)
        stretch = shift[:, :, None] * shift[:, None] * 0
        self = cls(shift, kept_slopes, removed_slopes, mixture, weight, stretch, width=settings.KERNEL_WIDTH)
        if not weight.any():
            return self
        stretch = _transport(self._residuals(self._aligned(points, design, runs)), runs, evidence.target.mix)
        return replace(self, stretch=weight[:, None, None] * stretch)

    def with_mover(self, points: Tensor, design: DesignMatrix, runs: Runs, generator: torch.Generator) -> "Aligner":
        if not self.weight.any():
            return self
        states = self._aligned(points, design, runs)
        members = self.mixture.members(states)
        counts = runs.sums(members) + 0.05
        composition = (members @ (counts / counts.sum(dim=0)).T).log()
        mover = adversary.train(self._standardised(states), runs, composition, self.weight, generator)
        return replace(self, mover=mover)

    def _aligned(self, points: Tensor, design: DesignMatrix, runs: Runs) -> Tensor:
        return self(points, design, runs).state - _kept_effect(design, self.kept_slopes)


def _kept_effect(design: DesignMatrix, slopes: Tensor) -> Tensor:
    of_groups, of_covariates = slopes.tensor_split([design.indicators.columns])
    groups = design.indicators
    return (of_groups[groups.places] * groups.weights[..., None]).sum(dim=1) + design.covariates @ of_covariates


def _transport(residuals: Tensor, runs: Runs, mix: Tensor) -> Tensor:
    """For each batch, the least change that gives its residuals the target's covariance."""
    residuals = runs.centred(residuals)
    scatter = runs.cross(residuals, residuals)
    sizes = runs.sizes[:, None, None]
    rank = residuals.shape[1]
    pooled = scatter.sum(dim=0) / len(residuals)
    pooled += (1e-4 * pooled.diag().mean() + 1e-12) * eye(rank, pooled)
    # A batch's overall spread takes far fewer cells to see than its covariance does.
    overall = (scatter.diagonal(0, 1, 2).sum(dim=1)[:, None, None] / pooled.trace() + 10) / (sizes + 10)
    own = (scatter + 2 * rank * overall * pooled) / (sizes + 2 * rank)
    root = matrix_power(own, 0.5)
    inverse_root = matrix_power(own, -0.5)
    goal = torch.tensordot(mix, own, 1)
    return inverse_root @ matrix_power(root @ goal @ root, 0.5) @ inverse_root - eye(rank, pooled)
