"""Check an expression matrix, and read it a block of rows at a time."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import psutil
import scipy.sparse as sp

from ._messages import listed

Matrix = Any  # a 2-d numpy array or a scipy CSR matrix or array; or, where a function says so, a `Lazy`
BLOCK_VALUES = 2**22
STREAM_VALUES = 2**24  # stored ones
LARGEST = 1e15  # its square still fits in float32, with room for sums


def is_dask(data: Any) -> bool:
    return type(data).__module__.startswith("dask.array")


def is_lazy(data: Any) -> bool:
    return is_dask(data) or type(data).__module__.startswith(("anndata._core.sparse_dataset", "h5py", "zarr"))


class Lazy:
    """A matrix on disk or in dask, whose rows are checked as they are read. It keeps the last sample of them."""

    def __init__(self, source: Any, *, checked: bool = True) -> None:
        if getattr(source, "format", None) == "csc":
            raise ValueError(
                "The matrix is stored by gene (CSC), so it can't be streamed. Load it, or store it as CSR."
            )
        self.source, self.shape, self.dtype, self._checked = source, source.shape, source.dtype, checked
        self._rows, self._sample = np.arange(0), None
        if len(self.shape) != 2 or 0 in self.shape:
            raise ValueError(f"Expected a matrix of samples x genes, but its shape is {self.shape}.")

    def _read(self, part: slice) -> Matrix:
        block = self.source[part]
        block = as_matrix(block.compute() if is_dask(block) else block)
        if self._checked:
            check_finite(block)
        return block

    @cached_property
    def sparse(self) -> bool:
        return sp.issparse(self.source._meta) if is_dask(self.source) else hasattr(self.source, "format")

    @cached_property
    def stored(self) -> int:
        """The number of stored values. In dask it is estimated from the first rows."""
        if not self.sparse:
            return self.shape[0] * self.shape[1]
        if not is_dask(self.source):
            return int(self.source.group["data"].shape[0])
        first = self._read(slice(0, 1000))
        return first.nnz * self.shape[0] // first.shape[0]

    def __getitem__(self, rows: np.ndarray | slice) -> Matrix:
        if isinstance(rows, slice):
            return self._read(rows)
        if self._sample is None or not np.isin(rows, self._rows).all():
            wanted, pieces = np.unique(rows), []
            for part in stream_blocks(self):
                if len(own := wanted[(wanted >= part.start) & (wanted < part.stop)]):
                    pieces.append(self._read(slice(int(own[0]), int(own[-1]) + 1))[own - own[0]])
            self._rows, self._sample = wanted, stack(pieces)
        return self._sample[np.searchsorted(self._rows, rows)]


def stream_blocks(matrix: Matrix) -> list[slice]:
    """Blocks of rows that are cheap to read: a dask array's own, or else of a bounded size."""
    count = matrix.shape[0]
    if isinstance(matrix, Lazy) and is_dask(matrix.source):
        ends = np.cumsum(matrix.source.chunks[0]).tolist()
        return [slice(start, end) for start, end in pairwise([0, *ends]) if end > start]
    # A correction fills some zeros, so even an empty row is given room.
    return _slices(count, STREAM_VALUES * count // max(_stored(matrix), count * matrix.shape[1] // 50, 1))


def _stored(matrix: Matrix) -> int:
    return matrix.stored if isinstance(matrix, Lazy) else matrix.size


def loaded(matrix: Matrix) -> Matrix:
    if not isinstance(matrix, Lazy):
        return matrix
    check_memory(matrix)
    return matrix[:]


def stack(pieces: list[Matrix]) -> Matrix:
    return sp.vstack(pieces, format="csr") if sp.issparse(pieces[0]) else np.vstack(pieces)


def as_matrix(data: Any) -> Matrix:
    """`data` as a numeric array, a CSR matrix or a `Lazy`, copied only if it is none of them."""
    if is_lazy(data):
        return Lazy(data)
    if isinstance(data, pd.DataFrame):
        text = [name for name, dtype in data.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)]
        if text:
            raise ValueError(
                f"The columns {listed(text)} aren't numbers. Drop them, or name them as batch or protected."
            )
        plain = all(isinstance(dtype, np.dtype) and dtype.kind != "b" for dtype in data.dtypes)
        data = data.to_numpy() if plain else data.to_numpy(float, na_value=np.nan)
    matrix: Matrix = data.tocsr() if sp.issparse(data) else np.asarray(data)
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise ValueError(f"Expected a matrix of samples x genes, but its shape is {matrix.shape}.")
    if matrix.dtype.kind not in "fiub":
        raise ValueError(f"The matrix holds {matrix.dtype} values. Convert them to real numbers.")
    if sp.issparse(matrix) and not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def same_format(result: Matrix, original: Any) -> Any:
    return result.asformat(original.format) if sp.issparse(original) else result


def stored_values(matrix: Matrix) -> Iterator[np.ndarray]:
    """The values in bounded pieces, without a sparse matrix's implicit zeros."""
    values = matrix.data if sp.issparse(matrix) else matrix
    yield from np.array_split(values, min(max(len(values), 1), values.size // BLOCK_VALUES + 1))


def check_finite(matrix: Matrix) -> None:
    if matrix.dtype.kind != "f" or isinstance(matrix, Lazy):
        return
    sizes = (max(-np.fmin.reduce(v, None), np.fmax.reduce(v, None)) for v in stored_values(matrix) if v.size)
    if not any(float(size) > LARGEST for size in sizes):
        return
    if infinite := sum(int(np.isinf(part).sum()) for part in stored_values(matrix)):
        raise ValueError(
            f"The matrix has {infinite:,} infinite values, most likely from log(0). "
            "Use log1p, or set them to NaN if they are missing."
        )
    raise ValueError(f"The matrix has values beyond {LARGEST:g}. If they mark missing values, set them to NaN.")


def dense_rows(matrix: Matrix, rows: np.ndarray | slice) -> np.ndarray:
    block = matrix[rows]
    return block.astype(np.float32).toarray() if sp.issparse(block) else np.array(block, np.float32, order="C")


def row_blocks(matrix: Matrix, values: int = BLOCK_VALUES) -> list[slice]:
    return _slices(matrix.shape[0], values // matrix.shape[1])


def _slices(count: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def check_memory(matrix: Matrix, *, dense: bool = False) -> None:
    """Refuse a correction whose result can't be held. `dense` is for methods that work on the whole, dense matrix."""
    size = max(matrix.dtype.itemsize, 4)
    # A sparse result is about as full as its input, and is held twice while its blocks are joined.
    sparse = matrix.sparse if isinstance(matrix, Lazy) else sp.issparse(matrix)
    needed = _stored(matrix) * (2.2 * (size + 4) if sparse else size)
    needed = max(needed, 24 * matrix.shape[0] * matrix.shape[1] * dense)
    if needed > (free := psutil.virtual_memory().available):
        raise MemoryError(
            f"The corrected matrix needs {needed / 2**30:,.1f} GiB, and {free / 2**30:,.1f} GiB are free. To stream "
            'it to a file, give pp.confounded `out=`. Or ask for output="embedding".'
        )
