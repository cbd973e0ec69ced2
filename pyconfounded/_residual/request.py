"""What a stage is asked to fit."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._numerics.linalg import gram_inverse


@dataclass
class Basis:
    """The axes of an embedding."""

    genes: Tensor
    centre: Tensor
    axes: Tensor

    def __call__(self, values: Tensor) -> Tensor:
        chosen = values if len(self.genes) == values.shape[1] else values[:, self.genes]
        return (chosen - self.centre).nan_to_num_() @ self.axes

    def without(self, missing: Tensor) -> "Basis":
        """The same space from the other genes, by least squares. Filling these in would pull every sample inward."""
        kept = ~missing[self.genes]
        return (
            self
            if kept.all()
            else Basis(self.genes[kept], self.centre[kept], self.axes[kept] @ gram_inverse(self.axes[kept]))
        )


@dataclass
class Request:
    linear: bool  # the linear model, and not the latent one
    composition: str
    zeros: str  # "none" where zero is a value like any other, else "fill" or "keep"
    skipped: Tensor  # a mask of genes, as is the next
    latent_genes: Tensor | None
    generator: torch.Generator  # on the CPU, so that every device gets the same draws
    reference: int | None = None
    rank: int | None = None
    has_types: bool = False  # the samples are known to fall into distinct types
    whole: bool = False  # the values are an embedding, all of whose dimensions come back
    genes: bool = True  # False may fit the embedding alone
    measured: float = 1.0  # the share of the basis's genes that new data has
    families: Tensor | None = None  # codes the sets of batches that the key before has aligned as wholes
    basis: Basis | None = None  # an earlier fit's, to embed in
    anchor_points: Tensor | None = None  # where that fit put the first rows, which are the reference
