"""What a model keeps of its corrected samples, for mapping."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._data.floors import Floor
from ..._design.coding import DesignMatrix
from ..._design.leverage import bounded_rows
from ..._numerics.pieces import group_means
from .. import settings
from ..bulk.model import BulkPart
from ..cells.model import CellPart
from ..privacy import FEWEST_IN_CLUSTER
from ..study import Part, Samples
from .bulk import BulkReference
from .cells import CellReference

ROWS = {"bulk": (200, 1500), "cells": (1000, 6000)}  # the fewest and the most that are summarised
VALUES = 2**24


@dataclass
class Reference:
    summary: BulkReference | CellReference
    left: float | None  # the largest mean square that a fitted batch's `unexplained` mean has, or could have by chance

    @classmethod
    def of(
        cls, corrected: Samples, points: Tensor, part: Part, kinds: list[Tensor], *, family: str, floor: Floor
    ) -> "Reference":
        """`points` are the embedding, or a `CellPart`'s states. Samples of unknown batches have no batch keys."""
        summary: BulkReference | CellReference
        if family == "bulk":
            skipped = corrected.logs.new_ones(corrected.logs.shape[1]).bool().index_fill_(0, torch.cat(kinds), False)
            summary = BulkReference.of(corrected, part.basis, skipped, part if isinstance(part, BulkPart) else None)
        else:
            fitted = part if isinstance(part, CellPart) else None
            axes = part.basis if fitted is None else fitted.axes
            summary = CellReference.of(corrected, points, axes, kinds, floor=floor, fitted=fitted)
            points = torch.addmm(summary.into[-1], points, summary.into[:-1])
        if not corrected.design.batch.shape[1]:
            return cls(summary, left=None)
        return cls(summary, left=0).allowing_for(corrected, points)

    def allowing_for(self, corrected: Samples, embedding: Tensor) -> "Reference":
        """With what these samples' batches have left, now that they are known ones."""
        if self.left is None:
            return self
        batch = corrected.design.batch.unique(dim=0, return_inverse=True)[1]
        means = group_means(self.summary.unexplained(corrected, embedding).nan_to_num_(), batch)
        return replace(self, left=max(float((means.square().mean(dim=1) + 1 / batch.bincount()).amax()), self.left))

    def is_other_batch(self, given: Samples, corrected: Samples, embedding: Tensor) -> bool:
        """Whether some samples can't be of the batch that they were corrected as.

        Either they lack the effect that was taken out, or they end far further off than any fitted batch did.
        """
        before, after = (self.summary.unexplained(samples, embedding) for samples in (given, corrected))
        count = len(after)
        left = after.nanmean(dim=0)
        removed = (before.nanmean(dim=0) - left).nan_to_num()
        left = left.nan_to_num()
        spread = (after - left).nan_to_num().square().sum(dim=0).mean() / max(count - 1, 1)
        chance = float(spread.clamp_min(1)) / count
        if isinstance(self.summary, CellReference):  # what a cell loses follows the genes that it happens to detect
            chance *= FEWEST_IN_CLUSTER
        size = float(removed.square().mean())
        lacking = -float((left * removed).mean())  # `size`, if they had none of the effect
        doubt = (size * (chance + (self.left or 0)) / settings.OUTSIDE_DRAWS) ** 0.5
        if lacking > size / 2 + settings.OTHER_BATCH * doubt:
            return True
        return self.left is not None and float(left.square().mean()) > settings.OTHER_BATCH**2 * (chance + self.left)


def summarised_rows(design: DesignMatrix, family: str, values_per_row: float, seed: int) -> np.ndarray:
    """Some rows, among which each one's leverage is within the bound."""
    count = int(np.clip(VALUES // max(values_per_row, 1), *ROWS[family]))
    rows = np.sort(np.random.default_rng(seed).permutation(len(design))[:count])
    groups = pad(design.indicators.places, (1, 0)).cpu().numpy()
    covariates = design.covariates.double().cpu().numpy()
    while len(rows) < len(design) and not (is_bounded := bounded_rows(groups[rows], covariates[rows])).all():
        rows = rows[is_bounded]
    return rows
