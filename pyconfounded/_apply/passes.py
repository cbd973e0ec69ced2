"""Pass over all rows of a matrix, in memory, on disk or in dask, for a fit."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.coding import DesignMatrix
from .._core.lazy import stream_blocks
from .._core.matrix import Matrix
from .._core.messages import progress
from .._numerics import blocks
from .._numerics.threads import MAX_THREADS
from .blocks import block_rows, each_block, sorted_blocks

Work = Callable[[Tensor, DesignMatrix], Any]


def over_blocks(matrix: Matrix, design: DesignMatrix, work: Work, *, device: torch.device) -> Iterator[Any]:
    """The result of `work` on each block's values and design. They come in one order on any number of threads."""
    size = block_rows(matrix.shape[1], device, sharers=1)
    with progress("Fitting") as done:
        for rows in stream_blocks(matrix):
            values = matrix[rows]
            parts = sorted_blocks(design[rows], size)
            for wave in blocks.cut(len(parts), MAX_THREADS):
                yield from _results(values, design[rows], parts[wave], work, device)
            done((rows.stop - rows.start) / matrix.shape[0])


def _results(
    matrix: Matrix, design: DesignMatrix, parts: list[np.ndarray], work: Work, device: torch.device
) -> list[Any]:
    results = {}

    def keep(rows: np.ndarray, values: Tensor) -> None:
        results[rows[0]] = work(values, design[torch.as_tensor(rows, device=device)])

    each_block(keep, matrix, parts, device, done=lambda _: None)
    return [results[rows[0]] for rows in parts]
