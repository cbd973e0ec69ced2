"""The network that moved the cells' states in format 3. No fit makes one."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import silu

from ..._numerics.layers import dense


@dataclass
class Mover:
    hidden: Tensor
    batches: Tensor  # batches x hidden units
    output: Tensor
    losses: Tensor
    origin: Tensor  # of the states
    unit: float  # their spread inside a cluster
    weight: Tensor  # batches

    def __call__(self, states: Tensor, batch: Tensor) -> Tensor:
        """What to subtract from the states."""
        hidden = dense((states - self.origin) / self.unit / 2, self.hidden) + 3 * self.batches.index_select(0, batch)
        return self.weight[batch, None] * self.unit * dense(silu(hidden), self.output)
