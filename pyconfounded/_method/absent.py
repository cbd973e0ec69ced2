"""Genes that a whole batch lacks. There is nothing to correct from, so they stay as they are."""

import math

import torch
from torch import Tensor

from .._data.floors import Floor
from .._numerics.pieces import by_columns, is_positive, least_positive, run_sums
from . import settings


def is_absent(seen: Tensor, due: Tensor) -> Tensor:
    """Where nothing is `seen`, though so many detections are `due` that chance can't explain it."""
    return (seen == 0) & (due >= settings.ABSENT_DETECTIONS)


def absent_genes(values: Tensor, batch: Tensor, floor: Floor) -> Tensor:
    """Batches x genes, from samples x genes of logs."""
    if not floor.at_zero:
        return values.new_zeros(int(batch.amax()) + 1, values.shape[1], dtype=torch.bool)
    order, sizes = batch.argsort(stable=True), batch.bincount()

    def summed(part: Tensor, _: slice) -> tuple[Tensor, ...]:
        known = part.nan_to_num()
        parts = (is_positive(known), (part * 0 + 1).nan_to_num_(), known)
        return *(run_sums(each, sizes.cumsum(0) - sizes, order) for each in parts), least_positive(known, 0)

    seen, counts, totals, least = by_columns(summed, values)
    others = (counts.sum(0) - counts).clamp_min(1)
    # A gene that all other samples have is due as often as it exceeds one count, or the least value.
    molecules = totals.sum(0) / others / least.amin().clamp_max(math.log(2))
    return is_absent(seen, counts * torch.where(seen.sum(0) >= others, molecules, seen.sum(0) / others))
