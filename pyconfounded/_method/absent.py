"""Genes that a whole batch lacks. There is nothing to correct from, so they stay as they are."""

import math

from torch import Tensor

from .._numerics.pieces import by_columns, is_positive, least_positive, run_sums
from . import settings


def absent_genes(values: Tensor, batch: Tensor) -> Tensor:
    """Batches x genes: true where a gene is zero throughout the batch, and clearly present in the others."""
    order, sizes = batch.argsort(stable=True), batch.bincount()

    def summed(part: Tensor, _: slice) -> tuple[Tensor, ...]:
        known = part.nan_to_num()
        parts = (is_positive(known), (part * 0 + 1).nan_to_num_(), known)
        return *(run_sums(each, sizes.cumsum(0) - sizes, order) for each in parts), least_positive(known, 0)

    seen, counts, totals, least = by_columns(summed, values)
    others = (counts.sum(0) - counts).clamp_min(1)
    often = seen.sum(0) / others * counts >= settings.ABSENT_DETECTIONS
    # A small batch shows it too, where all others have the gene well above one count, or above the least value.
    mean = totals.sum(0) / others
    high = (seen.sum(0) >= others) & (
        mean >= settings.NEAR_LIMIT * least.amin().minimum(values.new_tensor(math.log(2)))
    )
    return (seen == 0) & (counts > 0) & (often | high)
