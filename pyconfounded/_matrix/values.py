"""Check an expression matrix in memory, and take it apart."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._numerics import blocks
from .._runtime.messages import listed
from .._runtime.spelling import missing_mark

Matrix = Any  # a 2-d numpy array or a scipy CSR matrix or array; or, where a function says so, a `Lazy`
LARGEST = 1e15  # its square still fits in float32, with room for sums


def stack(pieces: list[Matrix]) -> Matrix:
    return sp.vstack(pieces, format="csr") if sp.issparse(pieces[0]) else np.vstack(pieces)


def in_memory(data: Any) -> Matrix:
    """`data` as a numeric array or a CSR matrix, copied only if it is neither."""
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
    values = matrix.data[:, None] if sp.issparse(matrix) else matrix
    for rows in blocks.row_blocks(values.shape):
        yield values[rows]


def check_finite(matrix: Matrix) -> None:
    """A matrix that is not in memory checks its rows as they are read."""
    if matrix.dtype.kind != "f" or not (sp.issparse(matrix) or isinstance(matrix, np.ndarray)):
        return
    sizes = (max(-np.fmin.reduce(v, None), np.fmax.reduce(v, None)) for v in stored_values(matrix) if v.size)
    if not any(float(size) > LARGEST for size in sizes):
        return
    if infinite := sum(int(np.isinf(part).sum()) for part in stored_values(matrix)):
        raise ValueError(
            f"The matrix has {infinite:,} infinite values, most likely from log(0). "
            f"Use log1p, or set them to {missing_mark()} if they are missing."
        )
    raise ValueError(
        f"The matrix has values beyond {LARGEST:g}. If they mark missing values, set them to {missing_mark()}."
    )


def row_totals(matrix: Matrix) -> np.ndarray:
    """Of the positive values."""
    if sp.issparse(matrix):
        return sp.csr_array((np.fmax(matrix.data, np.float32(0)), matrix.indices, matrix.indptr), matrix.shape).sum(1)
    parts = (dense_rows(matrix, rows) for rows in blocks.row_blocks(matrix.shape))
    return np.concatenate([np.nansum(part.clip(0), axis=1) for part in parts])


def detected_genes(matrix: Matrix) -> np.ndarray:
    """The positions of those that aren't zero throughout; or of the first, if all are."""
    found = np.flatnonzero(np.asarray((matrix != 0).sum(axis=0)))
    return found if len(found) else np.arange(1)


def dense_rows(matrix: Matrix, rows: np.ndarray | slice) -> np.ndarray:
    block = matrix[rows]
    return block.astype(np.float32).toarray() if sp.issparse(block) else np.array(block, np.float32, order="C")
