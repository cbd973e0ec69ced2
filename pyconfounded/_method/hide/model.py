"""Hiding, as it is applied to the default's result."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._data.floors import Floor
from ..._numerics import blocks
from ..._numerics.pieces import by_blocks
from ..._numerics.tables import look_up
from ..basis import Basis
from ..study import Corrected, Samples, combination_of
from .hurdle import Hurdle, Placed
from .networks import Network
from .rows import Reading, Rows, Seen


@dataclass
class Scope:
    """The values that may move. Its batches are combinations of the keys' levels."""

    combinations: Tensor  # batches x keys, of all
    codes: Tensor  # batches: each one's place among those that are hidden, or -1
    genes: Tensor  # their positions
    absent: Tensor  # hidden batches x those genes: true where a batch lacks one
    floor: Floor
    redraws: bool  # zeros may be filled and made
    bounds: Tensor | None = None  # (least, largest) x those genes: a gene's rarer state, on or off, lies outside

    def __call__(self, logs: Tensor, batch: Tensor) -> Tensor:
        """The chosen genes, with NaN for the values that stay."""
        floors = self.floor(logs)
        own = logs.index_select(1, self.genes)
        stays = (own <= floors) & ((own != 0) | (not self.redraws))
        if self.bounds is not None:
            stays |= (own < self.bounds[0]) | (own > self.bounds[1])
        return own.masked_fill_(stays | self.absent.index_select(0, batch), torch.nan)


@dataclass
class Hider:
    scope: Scope
    reading: Reading
    hurdle: Hurdle
    losses: Tensor  # the adversary's
    bends: Network | None = None
    adversary: Network | None = None
    shape: Tensor | None = None
    shape_reach: float = 2.4  # the SDs that its tables span on each side

    @property
    def moves(self) -> bool:
        """Otherwise it is only what new batches are hidden toward."""
        return bool((self.scope.codes >= 0).any())

    def placed(self, logs: Tensor, rows: Rows) -> Placed:
        placed = self.hurdle.placed(logs, rows)
        if self.bends is not None:
            placed.residuals.add_(self.bends(rows.state, rows)).masked_fill_(logs.isnan(), 0)
        if self.adversary is not None:
            placed.residuals.add_(self.adversary(placed.residuals, rows))
        return placed

    def hidden(self, logs: Tensor, rows: Rows) -> Tensor:
        """Of values in the scope."""
        scores, is_detected = self.hurdle.scores(logs, self.placed(logs, rows))
        if self.shape is not None:
            reach = self.shape_reach
            scores = scores + look_up(self.shape, scores.clamp(-reach, reach), reach, rows.batch)
        return self.values(scores, is_detected)

    def values(self, scores: Tensor, is_detected: Tensor) -> Tensor:
        values = self.hurdle.curve.values(scores)
        if not self.scope.redraws:
            return values
        return values.maximum(self.hurdle.curve.mean / 100).mul_(is_detected)

    def __call__(self, samples: Samples, corrected: Corrected, basis: Basis) -> Tensor:
        scope = self.scope
        batch = scope.codes[combination_of(samples.design, scope.combinations)]
        rows = self.reading(Seen.of(samples, corrected, basis, batch.clamp_min(0)))

        def hide(some: slice) -> tuple[Tensor]:
            logs = corrected.logs[some]
            own = scope(logs, rows.batch[some])
            hidden = self.hidden(own, rows[some])
            floors = scope.floor(logs)
            if not scope.redraws:  # then no value reaches the floor
                hidden = hidden.maximum(floors.lerp(own, 0.1).nan_to_num(-torch.inf, -torch.inf, -torch.inf))
            stays = own.isnan() | (batch[some, None] < 0)
            return (logs.index_copy(1, scope.genes, torch.where(stays, logs.index_select(1, scope.genes), hidden)),)

        return by_blocks(hide, row_tiles(corrected.logs), batch)[0]


def row_tiles(logs: Tensor) -> list[slice]:
    return blocks.cut(len(logs), len(logs) if logs.is_cuda else blocks.tile_rows(logs.shape[1]))
