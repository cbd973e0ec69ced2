"""A matrix on disk or in dask, read a block of rows at a time."""

import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._numerics import blocks
from .._runtime.messages import one_line
from .values import Matrix, check_finite, in_memory, stack

READ_ERRORS = OSError, RuntimeError, EOFError, zlib.error  # of h5py, and of Zarr's codecs
SEEK_VALUES = 5000  # are read in the time that it takes to find one row


def is_dask(data: Any) -> bool:
    return hasattr(data, "__dask_graph__") and hasattr(data, "chunks")


def is_lazy(data: Any) -> bool:
    """In dask, h5py or Zarr, whose arrays have chunks; or a sparse matrix that anndata keeps in a group of theirs."""
    return not isinstance(data, pd.DataFrame) and (hasattr(data, "chunks") or hasattr(data, "group"))


class Lazy:
    """A matrix on disk or in dask, whose rows are checked as they are read."""

    def __init__(self, source: Any, *, checked: bool = True) -> None:
        if getattr(source, "format", None) == "csc":
            raise ValueError(
                "The matrix is stored by gene (CSC), so it can't be streamed. Load it, or store it as CSR."
            )
        self.source = source
        self.shape = source.shape
        self.dtype = source.dtype
        self._checked = checked
        if len(self.shape) != 2 or 0 in self.shape:
            raise ValueError(f"Expected a matrix of samples x genes, but its shape is {self.shape}.")

    def _read(self, part: slice | np.ndarray) -> Matrix:
        try:
            block = self.source[part]
            if sp.issparse(block):
                block.check_format()
        except (*READ_ERRORS, IndexError, ValueError) as error:
            element = getattr(self.source, "group", self.source)
            name = element.file.filename if hasattr(element, "file") else getattr(element, "store", "The matrix")
            raise ValueError(
                f"{name} is damaged, or can't be read ({one_line(error)}). Copy or write it afresh."
            ) from error
        block = in_memory(block.compute() if is_dask(block) else block)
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

    def _are_few(self, rows: np.ndarray) -> bool:
        return len(rows) * SEEK_VALUES < self.stored

    def pieces(self, rows: np.ndarray) -> Iterator[Matrix]:
        """Sorted rows, some at a time. Uncompressed HDF5 gives a few of them one by one; all else is read in blocks."""
        stored: Any = self.source.group["data"] if self.sparse and not is_dask(self.source) else None
        if getattr(stored, "compression", "unknown") is None and self._are_few(rows):
            yield self._read(rows)
            return
        for block in stream_blocks(self):
            own = rows[(rows >= block.start) & (rows < block.stop)]
            if len(own):
                yield self._read(slice(int(own[0]), int(own[-1]) + 1))[own - own[0]]

    def __getitem__(self, rows: np.ndarray | slice) -> Matrix:
        if isinstance(rows, slice):
            return self._read(rows)
        wanted, places = np.unique(rows, return_inverse=True)
        picked = stack(list(self.pieces(wanted)))
        return picked if np.array_equal(wanted, rows) else picked[places]


def stream_blocks(matrix: Matrix) -> list[slice]:
    """Blocks of rows that are cheap to read: a dask array's own, or else of a bounded size."""
    if isinstance(matrix, Lazy) and is_dask(matrix.source):
        ends = np.cumsum(matrix.source.chunks[0]).tolist()
        return [slice(start, end) for start, end in pairwise([0, *ends]) if end > start]
    return blocks.cut(matrix.shape[0], blocks.stream_rows(matrix.shape, stored_count(matrix)))


def read_ahead(matrix: Matrix) -> Iterator[tuple[slice, Matrix]]:
    """Each of the `stream_blocks`, with its values. The next is read while the caller works on one."""
    parts = stream_blocks(matrix)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(matrix.__getitem__, parts[0])
        for rows, following in zip(parts, [*parts[1:], None], strict=True):
            values = coming.result()
            if following is not None:
                coming = thread.submit(matrix.__getitem__, following)
            yield rows, values


def stored_count(matrix: Matrix) -> int:
    return matrix.stored if isinstance(matrix, Lazy) else matrix.size


def as_matrix(data: Any) -> Matrix:
    """`data` as a numeric array, a CSR matrix or a `Lazy`, copied only if it is none of them."""
    return Lazy(data) if is_lazy(data) else in_memory(data)
