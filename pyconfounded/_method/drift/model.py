"""Drift, as it is applied. For a sample of batch b at the place u, from 0 to 1, in its run:

    curve = sum_k cos(pi k u) coefficients[b, k] - centre[b]
    r     = y - curve - mean[b] - kept @ kept_slopes
    y'    = y - curve - (r @ axes) @ loadings

The last term is the part of the sample that varies as pooled controls do.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..._data.floors import Floor
from ..._design.coding import DesignMatrix
from ..._numerics.pieces import tiled_product
from ..floor import moved_above
from ..study import Samples, combination_of


def cosines(order: Tensor, span: Tensor, count: int) -> Tensor:
    """Samples x `count`. `span` has each sample's first and last run; beyond them, the curve stays level."""
    place = ((order - span[:, 0]) / (span[:, 1] - span[:, 0]).clamp_min(1e-30)).clamp(0, 1).float()
    return (torch.pi * place[:, None] * torch.arange(1, count + 1, device=order.device)).cos()


@dataclass
class Technical:
    means: Tensor  # batches x genes
    kept_slopes: Tensor  # kept columns x genes
    axes: Tensor  # genes x axes
    loadings: Tensor  # axes x genes

    def __call__(self, logs: Tensor, design: DesignMatrix, batch: Tensor) -> Tensor:
        residuals = (logs - self.means[batch] - tiled_product(design.kept, self.kept_slopes)).nan_to_num_()
        return tiled_product(tiled_product(residuals, self.axes), self.loadings)


@dataclass
class Drift:
    combinations: Tensor  # batches x keys
    spans: Tensor  # batches x (first, last)
    coefficients: Tensor  # batches x cosines x genes
    centres: Tensor  # batches x genes: the curves' means over the samples
    floor: Floor
    technical: Technical | None = None

    @property
    def corrects(self) -> bool:
        return bool(self.coefficients.any()) or self.technical is not None

    def curves(self, order: Tensor, batch: Tensor) -> Tensor:
        basis = cosines(order, self.spans[batch], self.coefficients.shape[1])
        curves = -self.centres[batch]
        for code in batch.unique().tolist():
            curves[batch == code] += tiled_product(basis[batch == code], self.coefficients[code])
        return curves

    def __call__(self, samples: Samples) -> Samples:
        samples = samples.dense()
        logs = samples.logs
        batch = combination_of(samples.design, self.combinations)
        floors = self.floor(logs)
        unwanted = self.curves(samples.design.order[:, 0], batch)
        if self.technical is not None:
            unwanted += self.technical((logs - unwanted).masked_fill_(logs <= floors, torch.nan), samples.design, batch)
        corrected = moved_above(floors, logs, level=logs, shift=-unwanted, reshaping=torch.zeros_like(logs))
        return replace(samples, logs=corrected)
