"""Run a job through dask: as a lazy array, or on a cluster. dask is imported only here, on demand."""

import copy
import os
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp

from .._core.design import Design
from .._core.devices import choose_device, to_device
from .._core.genes import GeneMatch
from .._core.lazy import stream_blocks
from .._core.matrix import Matrix, check_finite, in_memory
from .._core.messages import progress
from .._core.model import Model
from .job import Job
from .output import Output

CONNECT_SECONDS = 15


@dataclass(eq=False)
class _Shipment:
    """What a worker needs of a job, on the CPU, where any worker can unpack it."""

    model: Model
    match: GeneMatch
    device: str | None
    sharers: int  # tasks that may run at once on one machine, and so on its GPU

    @classmethod
    def of(cls, job: Job, device: Any, sharers: int) -> "_Shipment":
        job.model.code(job.design)
        return cls(to_device(job.model, "cpu"), job.match, None if device is None else str(device), sharers)

    def placed(self) -> Model:
        """The model on this worker's device, which gets it once."""
        if (device := choose_device(self.device)).type == "cpu":
            return self.model
        if self not in _uploaded:
            _uploaded[self] = to_device(self.model, device)
        return _uploaded[self]


_uploaded = WeakKeyDictionary[_Shipment, Model]()


def _correct(shipment: _Shipment, block: Matrix, design: Design) -> Output:
    check_finite(block := in_memory(block))
    with progress(None):
        return Job(shipment.placed(), block, design, shipment.match, sharers=shipment.sharers).run()


def _genes(shipment: _Shipment, block: Matrix, design: Design) -> Matrix:
    fixed = _correct(shipment, block, design).genes
    return type(block)(fixed) if sp.issparse(block) else fixed


def lazy_genes(job: Job, device: Any) -> Any:
    """The corrected genes of a job on a dask array, as another."""
    import dask
    import dask.array as da

    array, shared = (
        job.matrix.source.rechunk({1: -1}),
        dask.delayed(_Shipment.of(job, device, os.cpu_count() or 1), traverse=False),
    )
    meta = array._meta.astype(job.model.scale.dtype(array))
    ends, pieces = np.cumsum([0, *array.chunks[0]]).tolist(), []
    for block, (start, end) in zip(array.to_delayed().ravel(), pairwise(ends), strict=True):
        if end > start:
            fixed = dask.delayed(_genes)(shared, block, dask.delayed(job.design[start:end], traverse=False))
            pieces.append(da.from_delayed(fixed, (end - start, array.shape[1]), meta=meta))
    return da.concatenate(pieces)


def _read_and_correct(shipment: _Shipment, source: Callable[[], Any], part: slice, design: Design) -> Output:
    return _correct(shipment, source()[part], design)


@dataclass
class Cluster:
    client: Any
    source: Callable[[], Any]  # opens the matrix on a worker

    def stream(self, job: Job, device: Any) -> Iterator[Output]:
        """`job.stream()`, on the workers.

        No task writes, and each can be run again from the scheduler's own record, so a lost worker loses nothing.
        """
        client, waiting, running = self.client, deque(stream_blocks(job.matrix)), deque[Any]()
        hosts = Counter(at.rpartition(":")[0] for at, threads in client.nthreads().items() for _ in range(threads))
        shipment = _Shipment.of(job, device, max(hosts.values(), default=1))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # it is the model, which is sent once
            shared, count = client.submit(copy.copy, shipment, pure=False), len(waiting)
        with progress("Correcting") as done:
            while waiting or running:
                while waiting and len(running) < 2 * max(sum(client.nthreads().values()), 1):
                    part = waiting.popleft()
                    running.append(
                        client.submit(_read_and_correct, shared, self.source, part, job.design[part], pure=False)
                    )
                yield running.popleft().result()
                done(1 / count)


@contextmanager
def connect(address: str | None, workers: int | None) -> Iterator[Any]:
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
