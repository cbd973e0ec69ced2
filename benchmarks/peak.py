"""Time and peak memory of some work, in a process of its own."""

import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path


def _measured(work: Callable[..., object], *arguments: object) -> tuple[float, float]:
    start = time.perf_counter()
    own = work(*arguments)
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return own if isinstance(own, float) else time.perf_counter() - start, int(status["VmHWM"].split()[0]) / 2**20


def apart(work: Callable[..., object], *arguments: object) -> tuple[float, float]:
    """Seconds, or the work's own count of them if it returns one, and GiB. Linux only."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_measured, work, *arguments).result()
