"""The bulk model, as it is applied. For a sample of batch b, and each gene:

    m  = kept @ kept_slopes
    r  = y - shift[b] - removed @ removed_slopes - m
    y' = m + offset + gain[b] (r - skew[b] (|r| - size[b]))

With several keys, their shifts add up, and their gains and skews act in turn.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..._data.floors import Floor
from ..._design.coding import DesignMatrix
from ..._numerics import blocks
from ..._numerics.pieces import by_runs, tiled_product
from ..basis import Basis
from ..floor import moved_above
from ..study import Corrected, Samples, adversary_losses


@dataclass
class KeyEffect:
    """What one batch key does."""

    shift: Tensor  # batches x genes, as are the next three
    gain: Tensor
    skew: Tensor
    size: Tensor  # the mean of |r|, so that a change of skew moves no mean
    linked: Tensor  # batches: 1 for one that the design ties to another
    lone_groups: Tensor  # batches x protected groups: 1 for those that no other batch has

    def reshaped(self, residuals: Tensor, batch: Tensor) -> Tensor:
        gain, skew, size = (table.index_select(0, batch) for table in (self.gain, self.skew, self.size))
        return reshaped(residuals, gain=gain, skew=skew, size=size)

    def support(self, batch: Tensor, groups: Tensor) -> Tensor:
        is_lone = (groups * self.lone_groups[batch]).sum(dim=1).clamp_max(1)
        return self.linked[batch] * (1 - is_lone)


def reshaped(residuals: Tensor, *, gain: Tensor, skew: Tensor, size: Tensor) -> Tensor:
    return gain * (residuals - skew * (residuals.abs() - size))


@dataclass
class BulkPart:
    levels: list[list[str]]
    reference: int | None
    keys: list[KeyEffect]
    kept_slopes: Tensor  # kept columns x genes
    removed_slopes: Tensor  # removed columns x genes
    offset: Tensor  # genes: of the target from the batches' mean, for the sake of values at the floor
    floor: Floor
    basis: Basis

    @property
    def corrects(self) -> bool:
        keys = (key.shift.any() or key.skew.any() or (key.gain != 1).any() for key in self.keys)
        return any(keys) or bool(self.removed_slopes.any())

    @property
    def settles_zeros(self) -> bool:
        return False

    def losses(self) -> dict[str, np.ndarray]:
        return adversary_losses()

    def moves(self, logs: Tensor, design: DesignMatrix) -> tuple[Tensor, Tensor, Tensor]:
        """m, and the moves that the means and the shapes call for. Each is samples x genes."""
        mean = tiled_product(design.kept, self.kept_slopes)
        unwanted = tiled_product(design.removed, self.removed_slopes)
        for key, batch in zip(self.keys, design.batch.T, strict=True):
            unwanted += key.shift.index_select(0, batch)
        residuals = logs - unwanted - mean
        target = residuals
        for key, batch in zip(self.keys, design.batch.T, strict=True):
            target = key.reshaped(target, batch)
        return mean, self.offset - unwanted, target - residuals

    def correct(self, logs: Tensor, design: DesignMatrix) -> Tensor:
        mean, shift, reshaping = self.moves(logs, design)
        floors = self.floor(logs)
        corrected = moved_above(floors, logs, level=mean, shift=shift, reshaping=reshaping)
        if self.reference is None:
            return corrected
        return torch.where(design.batch[:, :1] == self.reference, logs, corrected)

    def __call__(self, samples: Samples, given: Tensor, *, genes: bool) -> Corrected:
        def correct(rows: slice, _: int) -> tuple[Tensor, Tensor]:
            logs = self.correct(samples.logs[rows], samples.design[rows])
            return logs, self.basis(logs)

        design = samples.design
        logs, embedding = by_runs(correct, design.part, blocks.tile_rows(samples.logs.shape[1]))
        supports = [key.support(batch, design.groups) for key, batch in zip(self.keys, design.batch.T, strict=True)]
        return Corrected(logs, embedding, torch.stack(supports).amin(dim=0))
