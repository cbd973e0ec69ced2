"""Apply a fitted estimator through dask: to a lazy array, or on a cluster. dask is imported only here, on demand."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from ._design import Design
from ._matrix import Lazy, Matrix, as_matrix, check_finite, stream_blocks
from ._messages import progress

CONNECT_SECONDS = 15


def _portable(estimator: Any) -> Any:
    """A copy on the CPU, which later changes to the estimator don't reach, and which any worker can unpack."""
    from . import _store

    twin = copy.copy(estimator)
    twin._model = _store.to_device(estimator._model, "cpu")
    return twin


def _correct(estimator: Any, block: Matrix, order: np.ndarray | None, design: Design) -> tuple[Matrix, np.ndarray]:
    estimator, block = copy.copy(estimator), as_matrix(block)
    estimator._place()
    check_finite(block)
    with progress(None):
        return estimator._transform(block, order, design)


def _genes(estimator: Any, block: Matrix, design: Design) -> Matrix:
    fixed = _correct(estimator, block, None, design)[0]
    return type(block)(fixed) if sp.issparse(block) else fixed


def transform(estimator: Any, array: Any, design: Design) -> Any:
    import dask
    import dask.array as da

    estimator._model.check(design)
    array, shared = array.rechunk({1: -1}), dask.delayed(_portable(estimator), traverse=False)
    meta = array._meta.astype(estimator._model.scale.dtype(array))
    ends, pieces = np.cumsum([0, *array.chunks[0]]).tolist(), []
    for block, (start, end) in zip(array.to_delayed().ravel(), pairwise(ends), strict=True):
        if end > start:
            fixed = dask.delayed(_genes)(shared, block, dask.delayed(design[start:end], traverse=False))
            pieces.append(da.from_delayed(fixed, (end - start, array.shape[1]), meta=meta))
    return da.concatenate(pieces)


@contextmanager
def cluster(address: str | None, workers: int | None) -> Iterator[Any]:
    """A client of the scheduler at `address`, or of that many new workers on this machine."""
    try:
        from distributed import Client, LocalCluster
    except ImportError as error:
        raise ImportError('A cluster needs dask. Run `pip install ".[dask]"` in the Confounded folder.') from error
    with ExitStack() as stack:
        if address is None:
            options: dict[str, Any] = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
            address = stack.enter_context(LocalCluster(n_workers=workers, **options)).scheduler_address
        try:
            client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except OSError as error:
            raise OSError(f"No dask scheduler answers at {address}. Check the address, and that it runs.") from error
        yield stack.enter_context(client)


def _read_and_correct(
    estimator: Any, source: Callable[[], Any], part: slice, order: np.ndarray | None, design: Design
) -> tuple[Matrix, np.ndarray]:
    return _correct(estimator, source()[part], order, design)


def stream(
    client: Any, estimator: Any, source: Callable[[], Any], order: np.ndarray | None, design: Design
) -> Iterator[tuple[Matrix, np.ndarray]]:
    """Corrected blocks in order, of the matrix on disk that `source` opens on each worker.

    No task writes, and each can be run again from the scheduler's own record, so a lost worker loses nothing.
    """
    estimator._model.check(design)
    waiting, running = deque(stream_blocks(Lazy(source()))), deque[Any]()
    shared, count = client.submit(copy.copy, _portable(estimator), pure=False), len(waiting)
    with progress("Correcting") as done:
        while waiting or running:
            while waiting and len(running) < 2 * max(sum(client.nthreads().values()), 1):
                part = waiting.popleft()
                running.append(client.submit(_read_and_correct, shared, source, part, order, design[part], pure=False))
            yield running.popleft().result()
            done(1 / count)
