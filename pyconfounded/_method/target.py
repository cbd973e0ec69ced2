"""Where the batches are moved to."""

from dataclasses import dataclass

from torch import Tensor

from .._numerics.linalg import eye


@dataclass
class Target:
    """Row b of `mix` weighs the batches into the target of batch b."""

    mix: Tensor
    reference: int | None = None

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
