"""The axes of an embedding."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._numerics.layout import Stored
from .._numerics.linalg import gram_inverse
from .._numerics.pieces import tiled_product


@dataclass
class Basis:
    genes: Tensor  # their positions
    centre: Tensor  # genes
    axes: Tensor  # genes x dimensions

    def __call__(self, logs: Tensor) -> Tensor:
        chosen = logs if len(self.genes) == logs.shape[1] else logs[:, self.genes]
        return tiled_product((chosen - self.centre).nan_to_num_(), self.axes)

    def of_stored(self, logs: Tensor, layout: Stored) -> Tensor:
        own = layout.among(self.genes)
        if logs.sum().isnan():
            logs = torch.where(logs.isnan(), own.of_genes(pad(self.centre, (0, 1))), logs)
        return own.times(logs, pad(self.axes, (0, 0, 0, 1))) - self.centre @ self.axes

    def without(self, missing: Tensor) -> "Basis":
        """The same space from the other genes, by least squares. Filling these in would pull every sample inward."""
        kept = ~missing[self.genes]
        if kept.all():
            return self
        axes = self.axes[kept]
        return Basis(genes=self.genes[kept], centre=self.centre[kept], axes=axes @ gram_inverse(axes))
