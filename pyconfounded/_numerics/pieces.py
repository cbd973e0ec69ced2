"""Pass over a matrix in pieces, which stay in a CPU's cache and which its cores share.

Fresh memory for a whole matrix costs more than the arithmetic. A GPU takes the matrix whole.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from .threads import each

TILE = 256  # rows at a time
STRIP = 128  # columns at a time; products of fewer run at well under the CPU's speed


def cached(values: Tensor) -> tuple[Tensor, ...]:
    """Pieces of whole rows."""
    return (values,) if values.is_cuda else values.split(max(1, 2**19 * len(values) // max(values.numel(), 1)))


def by_rows(work: Callable[[Tensor], Tensor], *matrices: Tensor) -> list[Tensor]:
    """`work` on each piece of their rows, in order."""
    pieces = [piece for matrix in matrices for piece in ((matrix,) if matrix.is_cuda else matrix.split(4 * TILE))]
    return each(work, pieces, matrices[0].device)


def by_columns(work: Callable[[Tensor, slice], tuple[Tensor, ...]], values: Tensor) -> list[Tensor]:
    """Call `work` with some columns and their place. Its results have them on the last axis, and are joined there."""
    width = values.shape[1]
    size = width if values.is_cuda else max(STRIP, 2**17 // len(values))
    strips = [slice(start, min(start + size, width)) for start in range(0, width, size)]
    results = each(lambda strip: work(values[:, strip].contiguous(), strip), strips, values.device)
    return [torch.cat(parts, -1) for parts in zip(*results, strict=True)]


def run_sums(values: Tensor, starts: Tensor, rows: Tensor | None = None) -> Tensor:
    """The sum of each run of a matrix's rows, or of the listed `rows`. A run ends where the next one starts."""
    rows = torch.arange(len(values), device=values.device) if rows is None else rows
    return torch.nn.functional.embedding_bag(rows, values.contiguous(), starts, mode="sum")


def least_positive(values: Tensor, dim: int) -> Tensor:
    """Infinite where there is none. `values` holds no NaN."""
    return torch.threshold(values, 0, torch.inf).amin(dim)


def true_entries(chosen: Tensor) -> tuple[Tensor, Tensor]:
    """The flat positions and the columns of a matrix's non-zero entries. numpy finds them three times as fast."""
    width = chosen.shape[1]
    if chosen.device.type != "cpu":
        index = chosen.reshape(-1).nonzero()[:, 0]
        return index, (index % width).int()
    places = np.flatnonzero(chosen.numpy() if chosen.dtype == torch.bool else chosen.numpy() != 0)
    return torch.from_numpy(places), torch.from_numpy((places - places // width * width).astype(np.int32))
