"""Take rows of a matrix to a device, as tensors."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._numerics import blocks
from .._numerics.layout import DENSE, Layout, Stored
from .values import Matrix, dense_rows

Rows = slice | np.ndarray


def cheap_blocks(matrix: Matrix, *, sparse: bool) -> list[slice]:
    """Of rows that are cheap to `upload`."""
    if sparse and sp.issparse(matrix):
        return blocks.cut(matrix.shape[0], blocks.stored_rows(matrix.shape, matrix.nnz))
    return blocks.row_blocks(matrix.shape)


def stored_places(matrix: Matrix, rows: Rows) -> tuple[Rows, np.ndarray]:
    """Where a sparse matrix keeps the values of some rows, and where each row starts among those."""
    if isinstance(rows, slice) and rows.step is None:
        first, last, _ = rows.indices(matrix.shape[0])
        starts = matrix.indptr[first : last + 1]
        return slice(starts[0], starts[-1]), starts - starts[0]
    firsts = matrix.indptr[:-1][rows]
    counts = matrix.indptr[1:][rows] - firsts
    starts = np.concatenate([[0], counts.cumsum()])
    return (firsts - starts[:-1]).repeat(counts) + np.arange(starts[-1]), starts


def send(array: np.ndarray, device: torch.device, dtype: np.dtype | type = np.float32) -> Tensor:
    """A copy, which its reader may overwrite."""
    array = np.require(array, dtype, ["C", "W"])
    return torch.from_numpy(array).to(device, copy=not array.flags.owndata)


def upload(
    matrix: Matrix, rows: Rows, device: torch.device, *, sparse: bool, missing: np.ndarray | None = None
) -> tuple[Tensor, Layout]:
    """As float32. A sparse matrix crosses as it is stored, and stays so if `sparse`, and no gene is `missing`."""
    if missing is not None and len(missing):
        values, layout = upload(matrix, rows, device, sparse=False)
        return values.index_fill_(1, torch.as_tensor(missing, device=device), torch.nan), layout
    if not sp.issparse(matrix):
        return torch.from_numpy(dense_rows(matrix, rows)).to(device), DENSE
    places, starts = stored_places(matrix, rows)
    stored = Stored(send(starts, device, np.int32), send(matrix.indices[places], device, np.int32), matrix.shape[1])
    values = send(matrix.data[places], device)
    return (values, stored) if sparse else (stored.dense(values), DENSE)
