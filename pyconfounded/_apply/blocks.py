"""Cut a matrix into blocks of rows, and work on each on the device.

On a CPU each core takes blocks of its own, which scales better than sharing each small operation. A GPU takes one
large block after another.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._design.coding import DesignMatrix
from .._matrix.upload import Rows, upload
from .._matrix.values import Matrix
from .._numerics import blocks
from .._numerics.layout import Layout
from .._numerics.threads import each

Work = Callable[[Rows, Tensor, Layout, DesignMatrix], Any]


def block_rows(matrix: Matrix, device: torch.device, *, sparse: bool, sharers: int = 1) -> int:
    """`sparse` is true for work on the stored values alone. `sharers` jobs may use a GPU at once."""
    values = None
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        values = blocks.gpu_values((torch.cuda.mem_get_info(device)[0] + cached) // sharers)
    if sparse and sp.issparse(matrix):
        return blocks.stored_rows(matrix.shape, matrix.nnz, values)
    return blocks.cpu_rows(matrix.shape[1]) if values is None else max(values // matrix.shape[1], 1)


def row_sets(design: DesignMatrix, size: int) -> list[Rows]:
    """Each lies in one part of the model. A CPU's small ones are sorted by batch, so that each holds few."""
    columns = [design.part[:, None]] if design.part.is_cuda else [design.batch.flip(1), design.part[:, None]]
    keys = torch.cat(columns, dim=1).cpu().numpy().T
    by_part = np.split(np.lexsort(keys), np.bincount(keys[-1]).cumsum()[:-1])
    sets = [rows[block] for rows in by_part for block in blocks.cut(len(rows), size)]
    return [slice(int(rows[0]), int(rows[-1]) + 1) if (np.diff(rows) == 1).all() else rows for rows in sets]


def each_block(
    work: Work, matrix: Matrix, design: DesignMatrix, sets: list[Rows], *, sparse: bool, missing: np.ndarray
) -> list[Any]:
    """The result of `work` for each set of rows, on the design's device. It is called from any thread."""
    device = design.part.device

    def block(rows: Rows) -> Any:
        own = design[rows if isinstance(rows, slice) else torch.as_tensor(rows, device=device)]
        return work(rows, *upload(matrix, rows, device, sparse=sparse, missing=missing), own)

    return each(block, sets, device)


def shrinking(attempt: Callable[[int], Any], size: int) -> Any:
    """Try smaller blocks while the GPU runs out of memory, which another program may have taken."""
    while size > 1:
        with suppress(torch.cuda.OutOfMemoryError):
            return attempt(size)
        size //= 4
    return attempt(1)
