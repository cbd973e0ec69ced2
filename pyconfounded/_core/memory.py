"""Refuse what would not fit in memory."""

import psutil
import scipy.sparse as sp

from .lazy import Lazy, stored_count
from .matrix import Matrix
from .spelling import arg, phrase


def free_memory() -> int:
    return psutil.virtual_memory().available


def check_memory(matrix: Matrix, *, dense: bool = False) -> None:
    """Refuse a correction whose result can't be held. `dense` is for methods that work on the whole, dense matrix."""
    size = max(matrix.dtype.itemsize, 4)
    # A sparse result is about as full as its input, and is held twice while its blocks are joined.
    sparse = matrix.sparse if isinstance(matrix, Lazy) else sp.issparse(matrix)
    needed = stored_count(matrix) * (2.2 * (size + 4) if sparse else size)
    needed = max(needed, 24 * matrix.shape[0] * matrix.shape[1] * dense)
    if needed > (free := free_memory()):
        stream = phrase("Give pp.confounded `out=`", cli="Write .h5ad or .zarr", r="Use the command line")
        raise MemoryError(
            f"The corrected matrix needs {needed / 2**30:,.1f} GiB, and {free / 2**30:,.1f} GiB are free. {stream} to "
            f"stream it to a file, or ask for {arg('output', 'embedding')}."
        )


def loaded(matrix: Matrix) -> Matrix:
    if not isinstance(matrix, Lazy):
        return matrix
    check_memory(matrix)
    return matrix[:]
