"""Pass over a matrix without waiting for memory."""

import numpy as np
import torch
from torch import Tensor

TILE = 256  # rows at a time on a CPU, so that the work stays in its cache


def cached(values: Tensor) -> tuple[Tensor, ...]:
    """Rows in pieces that stay in a CPU's cache. Fresh memory for a whole matrix costs more than the arithmetic."""
    return (values,) if values.is_cuda else values.split(max(1, 2**19 * len(values) // max(values.numel(), 1)))


def true_entries(chosen: Tensor) -> tuple[Tensor, Tensor]:
    """The flat positions and the columns of a boolean matrix's true entries. numpy finds them three times as fast."""
    width = chosen.shape[1]
    if chosen.device.type != "cpu":
        index = chosen.reshape(-1).nonzero()[:, 0]
        return index, (index % width).int()
    places = np.flatnonzero(chosen.numpy())
    return torch.from_numpy(places), torch.from_numpy((places - places // width * width).astype(np.int32))
