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
    def of(cls, rows: Rows, reference: int | None) -> "Target":
        """The reference, or the average batch of each protected group that the batches are nested in."""
        sizes = rows.sizes()
        if reference is not None:
            return cls(eye(len(sizes), sizes)[reference].expand(len(sizes), -1), reference)
        within = rows.centred(rows.protected).double()
        variances, directions = torch.linalg.eigh(within.T @ within)
        nested = rows.means(rows.protected) @ directions[:, variances < 1e-4].float()
        design = torch.cat([torch.ones_like(sizes)[:, None], nested], 1)
        return cls(design @ gram_inverse(design * sizes.sqrt()[:, None]) @ design.T * sizes)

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
