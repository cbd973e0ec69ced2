"""The encoder: from principal components to a batch-free latent state."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...._numerics.linalg import eye, gram_inverse, matrix_power
from ... import settings
from ...target import Target
from ..rows import Rows
from . import adversary
from .adversary import Mover
from .mixture import Mixture


def slopes(points: Tensor, rows: Rows, target: Target) -> tuple[Tensor, Tensor]:
    """The linear effects of the protected and the removed columns."""
    columns = torch.cat([rows.protected, rows.removed], 1)
    columns, points = (v - (target.contrast @ rows.means(v))[rows.batch] for v in (columns, points))
    columns = columns - columns.mean(0)
    slopes = gram_inverse(columns) @ (columns.T @ points)
    return slopes[: rows.protected.shape[1]], slopes[rows.protected.shape[1] :]


def _transport(residuals: Tensor, rows: Rows, target: Target) -> Tensor:
    """For each batch, the least change that gives its residuals the target's covariance."""
    scatter, sizes, rank = rows.cross(residuals, residuals), rows.sizes()[:, None, None], residuals.shape[1]
    pooled = scatter.sum(0) / sizes.sum()
    pooled = pooled + (1e-4 * pooled.diag().mean() + 1e-12) * eye(rank, pooled)
    # A batch's overall spread takes far fewer samples to see than its covariance does.
    overall = (scatter.diagonal(0, 1, 2).sum(1)[:, None, None] / pooled.trace() + 10) / (sizes + 10)
    own = (scatter + settings.COVARIANCE_PRIOR * rank * overall * pooled) / (sizes + settings.COVARIANCE_PRIOR * rank)
    root, inverse_root = matrix_power(own, 0.5), matrix_power(own, -0.5)
    goal = torch.tensordot(target.mix, own, 1)
    return inverse_root @ matrix_power(root @ goal @ root, 0.5) @ inverse_root - eye(rank, pooled)


@dataclass
class Encoder:
    protected: Tensor  # slopes, set aside while the batches are aligned
    removed: Tensor
    mixtures: list[Mixture]
    moves: Tensor  # per batch, the weight of the two steps below
    transport: Tensor | None = None
    mover: Mover | None = None
    unit: float = 1.0

    def _aligned(self, points: Tensor, rows: Rows) -> Tensor:
        latent = points - torch.stack([mixture.move(points, rows) for mixture in self.mixtures]).mean(0)
        weight, first = self.moves[rows.batch, None], self.mixtures[0]
        if self.transport is not None:
            latent = latent + weight * rows.times(
                latent - first.membership(latent, rows) @ first.centres, self.transport
            )
        if self.mover is not None:
            latent = latent - weight * self.unit * self.mover(latent / self.unit, rows.batch)
        return latent

    def __call__(self, points: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """The latent, and its soft clusters."""
        kept = rows.protected @ self.protected
        latent = self._aligned(points - kept - rows.removed @ self.removed, rows)
        return latent + kept, self.mixtures[0].membership(latent, rows)

    def mix(self, points: Tensor, rows: Rows, target: Target, generator: torch.Generator) -> None:
        """After the mixtures, align the covariance inside clusters, and then what a discriminator still sees."""
        self.moves, latent = target.moves.float(), self._aligned(points, rows)
        member = self.mixtures[0].membership(latent, rows)
        residuals = latent - member @ self.mixtures[0].centres
        self.transport = _transport(residuals, rows, target)
        if len(points) >= settings.ADVERSARY_SAMPLES:
            self.unit = float(residuals.std()) + 1e-30
            counts = rows.sums(member) + settings.WEIGHT_PRIOR
            composition = (member @ (counts / counts.sum(0)).T).log()
            latent = self._aligned(points, rows) / self.unit
            self.mover = adversary.train(latent, rows.batch, composition, self.moves, generator)
