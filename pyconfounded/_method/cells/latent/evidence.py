"""The signature of a batch effect: what is left of the gaps between batches, given the samples' states.

Composition moves a batch's mean along directions in which samples also vary inside batches. A technical effect also
moves it outside them.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ...._numerics.linalg import gram_inverse
from ...._numerics.pieces import by_columns
from ... import settings
from ...target import Target
from ..rows import Rows


@dataclass
class Signature:
    ratios: Tensor  # for each batch, of its squared size to what sampling noise gives
    squares: Tensor  # batches x genes, less the noise

    def found(self) -> bool:
        """Faintly in the average batch that may move, or clearly in any."""
        return self.exceeds(settings.CLEAR_SIGNATURE) or bool(
            self.ratios[self.ratios > 0].mean() > settings.FAINT_SIGNATURE + 3 * (2 / self.squares.shape[1]) ** 0.5
        )

    def exceeds(self, bar: float) -> bool:
        """In any batch. Many batches give many chances, so the margin for chance rises with their number."""
        batches, genes = self.squares.shape
        return bool(self.ratios.max() > bar + (3 + math.log(batches)) * (2 / genes) ** 0.5)


def signature(values: Tensor, states: Tensor, rows: Rows, target: Target, coverage: Tensor) -> Signature:
    """Regress the genes on `states` inside batches. A gene was observed in the share `coverage` of the rows."""
    sizes, covariates = rows.sizes(), torch.cat([states, rows.protected, rows.removed, rows.depth], 1)
    inside, between = rows.centred(covariates), target.contrast @ rows.means(covariates)

    def summed(part: Tensor, _: slice) -> tuple[Tensor, Tensor, Tensor]:
        means, within = rows.means(part := part.float()), rows.centred(part)
        return means - means[0], inside.T @ within, within.square_().sum(0)

    inverse, (means, products, total) = gram_inverse(inside), by_columns(summed, values)
    slopes, dof = inverse @ products, (len(values) - len(sizes) - (inside @ inverse * inside).sum()).clamp_min(1)
    noise = (total - (slopes * products).sum(0)).clamp_min(0) / dof / coverage.square()
    noise = noise + settings.SPREAD_FLOOR**2 * total.mean() / len(values) + 1e-30
    gaps = (target.contrast @ means - between @ slopes).square()
    factors = (target.contrast.square() @ (1 / sizes) + (between @ inverse * between).sum(1))[:, None]
    weights = 1 / (noise + settings.SPREAD_FLOOR * noise.mean())
    ratios = gaps @ weights / (noise @ weights * factors[:, 0]).clamp_min(1e-12) * target.moves
    return Signature(ratios, gaps * (1 - 1 / ratios.clamp_min(1))[:, None])
