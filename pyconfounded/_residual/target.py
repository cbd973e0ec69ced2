"""Where the batches are moved to."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._numerics.linalg import eye, gram_inverse
from .rows import Rows


@dataclass
class Target:
    """Row b of `mix` weighs the batches into the target of batch b."""

    mix: Tensor
    reference: int | None = None

    @classmethod
    def of(cls, rows: Rows, reference: int | None, component: Tensor | None = None) -> "Target":
        """The reference, or the average batch of each protected group that the batches are nested in.

        `component` codes the sets of batches that are aligned among themselves alone.
        """
        sizes = rows.sizes()
        component = torch.zeros_like(sizes).long() if component is None else component
        within = rows.centred(rows.protected).double()
        variances, directions = torch.linalg.eigh(within.T @ within)
        nested = rows.means(rows.protected) @ directions[:, variances < 1e-4].float()
        design = torch.cat([torch.nn.functional.one_hot(component), nested], 1)
        mix = design @ gram_inverse(design * sizes.sqrt()[:, None]) @ design.T * sizes
        if reference is not None:
            mix = torch.where((component == component[reference])[:, None], eye(len(sizes), sizes)[reference], mix)
        return cls(mix, reference)

    @property
    def peers(self) -> Tensor:
        """Batches x batches: true where one is a part of the other's target."""
        return (self.mix > 1e-6) | (self.mix.T > 1e-6)

    @property
    def linked(self) -> Tensor:
        """True for a batch that moves, or that others move to."""
        return self.moves | (self.contrast.abs().sum(0) > 1e-3)

    @property
    def contrast(self) -> Tensor:
        """Takes a value per batch to its distance from the batch's target."""
        return eye(len(self.mix), self.mix) - self.mix

    @property
    def moves(self) -> Tensor:
        """False for a batch that is its own target."""
        return self.contrast.abs().sum(1) > 1e-3

    def error(self, variances: Tensor) -> Tensor:
        """The standard error of `contrast @ estimates`, for independent estimates per batch and gene."""
        return (self.contrast.square() @ variances).sqrt().clamp_min(1e-6)
