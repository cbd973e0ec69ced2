"""Genes that a whole batch lacks. There is nothing to correct from, so they stay as they are."""

import math

import torch
from torch import Tensor

from . import settings


def absent_genes(values: Tensor, batch: Tensor) -> Tensor:
    """Batches x genes: true where a gene is zero throughout the batch, and clearly present in the others."""
    observed = ~values.isnan()
    seen, counts, totals = (
        values.new_zeros(int(batch.max()) + 1, values.shape[1]).index_add_(0, batch, part.float())
        for part in (values > 0, observed, values.nan_to_num())
    )
    others = (counts.sum(0) - counts).clamp_min(1)
    often = seen.sum(0) / others * counts >= settings.ABSENT_DETECTIONS
    # A small batch shows it too, where all others have the gene well above one count, or above the least value.
    mean, least = totals.sum(0) / others, torch.where(values > 0, values, torch.inf)
    high = (seen.sum(0) >= others) & (
        mean >= settings.NEAR_LIMIT * least.amin().minimum(values.new_tensor(math.log(2)))
    )
    return (seen == 0) & (counts > 0) & (often | high)
