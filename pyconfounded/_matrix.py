"""Check an expression matrix, and read it a block of rows at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import psutil
import scipy.sparse as sp

from ._messages import listed

Matrix = Any  # a 2-d numpy array or a scipy CSR matrix or array
BLOCK_VALUES = 2**24
LARGEST = 1e15  # its square still fits in float32, with room for sums


def as_matrix(data: Any) -> Matrix:
    """`data` as a numeric array or CSR matrix, copied only if it is neither."""
    if isinstance(data, pd.DataFrame):
        text = [name for name, dtype in data.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)]
        if text:
            raise ValueError(
                f"The columns {listed(text)} aren't numbers. Drop them, or name them as batch or protected."
            )
        plain = all(isinstance(dtype, np.dtype) and dtype.kind != "b" for dtype in data.dtypes)
        data = data.to_numpy() if plain else data.to_numpy(float, na_value=np.nan)
    elif type(data).__module__.startswith(("anndata._core.sparse_dataset", "h5py", "zarr", "dask")):
        raise TypeError("The matrix is on disk or lazy. Load it first, for example with adata.to_memory().")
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
    if matrix.dtype.kind != "f":
        return
    if infinite := sum(int(np.isinf(part).sum()) for part in stored_values(matrix)):
        raise ValueError(
            f"The matrix has {infinite:,} infinite values, most likely from log(0). "
            "Use log1p, or set them to NaN if they are missing."
        )
    if any((np.abs(part) > np.float64(LARGEST)).any() for part in stored_values(matrix)):
        raise ValueError(f"The matrix has values beyond {LARGEST:g}. If they mark missing values, set them to NaN.")


def dense_rows(matrix: Matrix, rows: np.ndarray | slice) -> np.ndarray:
    block = matrix[rows]
    return block.astype(np.float32).toarray() if sp.issparse(block) else np.array(block, np.float32, order="C")


def row_blocks(matrix: Matrix) -> list[slice]:
    count, genes = matrix.shape
    size = max(1, BLOCK_VALUES // genes)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def check_memory(matrix: Matrix, *, dense: bool = False) -> None:
    """Refuse a correction whose result can't be held. `dense` is for methods that work on the whole, dense matrix."""
    size = max(matrix.dtype.itemsize, 4)
    # A sparse result is about as full as its input, and is held twice while its blocks are joined.
    needed = 2.2 * matrix.nnz * (size + 4) if sp.issparse(matrix) else matrix.size * size
    needed = max(needed, 24 * matrix.shape[0] * matrix.shape[1] * dense)
    if needed > (free := psutil.virtual_memory().available):
        raise MemoryError(
            f"The corrected matrix needs {needed / 2**30:,.1f} GiB, and {free / 2**30:,.1f} GiB are free. To stream "
            "it, fit pyconfounded.Confounded once, then transform and write a block of rows at a time. "
            'Or ask for output="embedding".'
        )
