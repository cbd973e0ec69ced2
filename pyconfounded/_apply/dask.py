"""Run a task on each block of rows: of a dask array, or of a file on a cluster. dask is imported on demand."""

import copy
import os
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp
import torch

from .._design.design import Design
from .._matrix.lazy import Lazy, is_dask, stream_blocks
from .._matrix.values import Matrix, check_finite, in_memory
from .._runtime.devices import DeviceChoice, to_device
from .._runtime.messages import progress

CONNECT_SECONDS = 15

Task = Callable[[Matrix, Design, torch.device, int], Any]  # a dataclass; the number is of tasks that share a GPU


@dataclass(eq=False)
class _Shipment:
    """A task on the CPU, where any worker can unpack it."""

    task: Task
    device: DeviceChoice
    sharers: int  # tasks that may run at once on one machine, and so on its GPU

    @classmethod
    def of(cls, task: Task, device: DeviceChoice, sharers: int) -> "_Shipment":
        return cls(to_device(task, "cpu"), device, sharers)

    def run(self, block: Matrix, design: Design) -> Any:
        """The task goes to this worker's device once."""
        device = self.device()
        if device.type != "cpu" and self not in _uploaded:
            _uploaded[self] = to_device(self.task, device)
        check_finite(block := in_memory(block))
        with progress(None):
            return _uploaded.get(self, self.task)(block, design, device, self.sharers)


_uploaded = WeakKeyDictionary[_Shipment, Task]()


def _delayed(
    work: Callable[..., Any], task: Task, array: Any, design: Design, device: DeviceChoice
) -> list[tuple[Any, int]]:
    """`work` with the shipment, a block and its design; and that block's rows."""
    from dask import delayed

    array = array.rechunk({1: -1})
    shared = delayed(_Shipment.of(task, device, os.cpu_count() or 1), traverse=False)
    bounds = pairwise(np.cumsum([0, *array.chunks[0]]).tolist())
    return [
        (delayed(work)(shared, block, delayed(design[start:end], traverse=False)), end - start)
        for block, (start, end) in zip(array.to_delayed().ravel(), bounds, strict=True)
        if end > start
    ]


def _genes(shipment: _Shipment, block: Matrix, design: Design) -> Matrix:
    fixed = shipment.run(block, design).genes
    return type(block)(fixed) if sp.issparse(block) else fixed


def lazy_genes(task: Task, array: Any, design: Design, device: DeviceChoice, dtype: np.dtype) -> Any:
    import dask.array as da

    meta = array._meta.astype(dtype)
    pieces = _delayed(_genes, task, array, design, device)
    return da.concatenate([da.from_delayed(piece, (rows, array.shape[1]), meta=meta) for piece, rows in pieces])


def _of_array(task: Task, array: Any, design: Design, device: DeviceChoice) -> Iterator[tuple[Any, int]]:
    """On the scheduler that dask is set to, as many blocks at a time as it has threads."""
    from dask import compute
    from dask.base import get_scheduler

    client = getattr(get_scheduler(), "__self__", None)
    threads = (os.cpu_count() or 1) if client is None else max(sum(client.nthreads().values()), 1)
    pieces = _delayed(_Shipment.run, task, array, design, device)
    for first in range(0, len(pieces), threads):
        wave, rows = zip(*pieces[first : first + threads], strict=True)
        with _sending_a_model():
            results = compute(*wave)
        yield from zip(results, rows, strict=True)


def _read_and_run(shipment: _Shipment, source: Callable[[], Any], part: slice, design: Design) -> Any:
    return shipment.run(source()[part], design)


@dataclass
class Cluster:
    client: Any
    source: Callable[[], Any]  # opens the matrix on a worker

    def mapped(self, task: Task, matrix: Lazy, design: Design, device: DeviceChoice) -> Iterator[tuple[Any, int]]:
        """No task writes, and each can be run again from the scheduler's own record, so a lost worker loses nothing."""
        client, waiting, running = self.client, deque(stream_blocks(matrix)), deque[Any]()
        hosts = Counter(at.rpartition(":")[0] for at, threads in client.nthreads().items() for _ in range(threads))
        with _sending_a_model():
            shared = client.submit(copy.copy, _Shipment.of(task, device, max(hosts.values(), default=1)), pure=False)
        while waiting or running:
            while waiting and len(running) < 2 * max(sum(client.nthreads().values()), 1):
                part = waiting.popleft()
                future = client.submit(_read_and_run, shared, self.source, part, design[part], pure=False)
                running.append((future, part.stop - part.start))
            future, rows = running.popleft()
            yield future.result(), rows


@contextmanager
def _sending_a_model() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


_cluster = ContextVar[Cluster | None]("cluster", default=None)


def has_workers(matrix: Matrix) -> bool:
    return isinstance(matrix, Lazy) and (is_dask(matrix.source) or _cluster.get() is not None)


def mapped(task: Task, matrix: Lazy, design: Design, device: DeviceChoice) -> Iterator[tuple[Any, float]]:
    """The task's result for each block, in order, with that block's share of the rows."""
    cluster = _cluster.get()
    results = (
        cluster.mapped(task, matrix, design, device) if cluster else _of_array(task, matrix.source, design, device)
    )
    return ((result, rows / len(design)) for result, rows in results)


@contextmanager
def on_cluster(address: str | None, workers: int | None, source: Callable[[], Any]) -> Iterator[None]:
    """Meanwhile, passes over the file that `source` opens run at `address`, or on that many new workers here."""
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
        token = _cluster.set(Cluster(stack.enter_context(client), source))
        stack.callback(_cluster.reset, token)
        yield
