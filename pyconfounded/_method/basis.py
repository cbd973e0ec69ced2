"""The axes of an embedding."""

from dataclasses import dataclass

from torch import Tensor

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

    def without(self, missing: Tensor) -> "Basis":
        """The same space from the other genes, by least squares. Filling these in would pull every sample inward."""
        kept = ~missing[self.genes]
        if kept.all():
            return self
        axes = self.axes[kept]
        return Basis(genes=self.genes[kept], centre=self.centre[kept], axes=axes @ gram_inverse(axes))
