"""Genes that a whole batch lacks. There is nothing to correct from, so they stay as they are."""

import torch
from torch import Tensor

from . import settings


def detection_limit(values: Tensor) -> Tensor:
    """The least positive value of a typical sample."""
    return torch.where(values > 0, values, torch.inf)[:: len(values) // 200 + 1].amin(1).median()


def absent_genes(values: Tensor, batch: Tensor) -> Tensor:
    """Batches x genes: true where a gene is zero throughout the batch, and clearly present in the others."""
    observed = ~values.isnan()
    seen, counts, totals = (
        values.new_zeros(int(batch.max()) + 1, values.shape[1]).index_add_(0, batch, part.float())
        for part in (values > 0, observed, values.nan_to_num())
    )
    others = (counts.sum(0) - counts).clamp_min(1)
    often = seen.sum(0) / others * counts >= settings.ABSENT_DETECTIONS
    high = totals.sum(0) / others >= settings.NEAR_LIMIT * detection_limit(values)  # which a small batch can show too
    return (seen == 0) & (counts > 0) & (often | high)
