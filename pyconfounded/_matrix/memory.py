"""Refuse what would not fit in memory."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import scipy.sparse as sp

from .._runtime.spelling import arg, phrase
from .lazy import Lazy, stored_count
from .values import Matrix

GROUPS = Path("/sys/fs/cgroup")
_NO_MEMORY = re.compile(
    "allocate memory|bad_alloc|can't start new thread|failed to map segment|Failed to launch worker thread", re.I
)


def free_memory() -> int:
    """The least of what the machine, a container's limit and this process's own limits leave."""
    free, process = [psutil.virtual_memory().available], psutil.Process()
    if hasattr(psutil, "RLIMIT_AS"):
        used = process.memory_info()
        limits = (process.rlimit(psutil.RLIMIT_AS)[0], used.vms), (process.rlimit(psutil.RLIMIT_DATA)[0], used.data)
        free += [limit - taken for limit, taken in limits if limit != psutil.RLIM_INFINITY]
        free += _left_by_groups()
    return max(min(free), 0)


def _left_by_groups() -> Iterator[int]:
    """For each control group above this process, as Docker and Slurm set them. Cached files don't count as used."""
    for line in _text(Path("/proc/self/cgroup")).splitlines():
        _, controllers, place = line.split(":", 2)
        if controllers in ("", "memory"):
            name, key = ("memory.limit_in_bytes", "total_rss") if controllers else ("memory.max", "anon")
            for group in (Path(place), *Path(place).parents):
                folder = GROUPS / controllers / group.relative_to("/")
                if (limit := _text(folder / name).strip()).isdecimal():
                    yield int(limit) - int(dict(map(str.split, _text(folder / "memory.stat").splitlines())).get(key, 0))


def _text(path: Path) -> str:
    return path.read_text() if os.access(path, os.R_OK) else ""


@contextmanager
def memory_named(source: object) -> Iterator[None]:
    """Name `source` in a failed allocation, which libraries report in several ways, or with no text."""
    try:
        yield
    except (MemoryError, RuntimeError, OSError, ImportError) as error:
        if not (isinstance(error, MemoryError) or _NO_MEMORY.search(str(error))):
            raise
        cause = (
            str(error)
            if re.search("GiB|GPU", str(error)) and type(error) is MemoryError
            else "Allow more, or store it as h5ad or Zarr, which are streamed."
        )
        raise MemoryError(f"There is too little memory for {source}. {cause}") from error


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
