"""Use several cores without changing a result.

How torch splits a sum or a product depends on its number of threads, and so does the rounding. So each operation runs
on one thread, and the cores share pieces of work whose sizes don't depend on their number.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

CPU = torch.device("cpu")
MAX_THREADS = 8  # each holds a piece, and more would queue for Python's lock
_cores: ContextVar[int | None] = ContextVar("cores", default=None)


def _one_thread() -> None:
    torch.get_num_threads()  # a thread's first call sets torch's default, which would undo the next line
    torch.set_num_threads(1)


def cores() -> int:
    return _cores.get() or torch.get_num_threads()


@contextmanager
def single_threaded() -> Iterator[None]:
    before, token = torch.get_num_threads(), _cores.set(cores())
    _one_thread()
    try:
        yield
    finally:
        _cores.reset(token)
        torch.set_num_threads(before)  # the last number set is also the default of later threads


@contextmanager
def all_threads() -> Iterator[None]:
    """For work that is one large operation after another, and whose result may depend on their number."""
    before = torch.get_num_threads()
    torch.set_num_threads(cores())
    try:
        yield
    finally:
        torch.set_num_threads(before)


def each(work: Callable[[Any], Any], pieces: Sequence[Any], device: torch.device = CPU) -> list[Any]:
    """`work` on each piece, in their order."""
    with single_threaded():
        if min(cores(), len(pieces)) <= 1 or device.type != "cpu":
            return [work(piece) for piece in pieces]
        pool = ThreadPoolExecutor(min(cores(), MAX_THREADS), initializer=_one_thread)
        try:
            return list(pool.map(work, pieces))
        finally:
            pool.shutdown(cancel_futures=True)
