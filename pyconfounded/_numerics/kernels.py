"""Compiled loops for a CPU, where torch would make many passes or visit every zero.

Each stands in for a few torch operations, which its caller runs on a GPU. numba checks no bounds, so the loops do.
"""

import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from numpy import float32, int32, uint32, uint64
from torch import Tensor

Array = np.ndarray


def _kernel(loop: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`loop` as a function of tensors. It is compiled on first use, and kept on disk for later runs."""
    compile_loop = partial(numba.njit, loop, nogil=True, error_model="numpy", **options)
    compiled: list[Any] = []

    def call(*tensors: Tensor) -> Tensor | tuple[Tensor, ...]:
        arrays = [tensor.contiguous().numpy() for tensor in tensors]
        try:
            compiled[:] = compiled or [compile_loop(cache=True)]
            result = compiled[0](*arrays)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):  # the cache is damaged, or can't be written
            compiled[:] = [compile_loop()]
            result = compiled[0](*arrays)
        return tuple(map(torch.from_numpy, result)) if isinstance(result, tuple) else torch.from_numpy(result)

    return call


@_kernel
def non_zero(values: Array) -> tuple[Array, Array, Array]:
    (height, width), count = values.shape, 0
    for row in range(height):
        for column in range(width):
            count += values[row, column] != 0
    places, rows, columns = np.empty(count, np.int64), np.empty(count, int32), np.empty(count + 1, int32)
    found = uint64(0)
    for row in range(height):
        first = found
        for column in range(width):
            columns[found] = column  # the next overwrites it if it is zero, which spares a branch
            found += uint64(values[row, column] != 0)
        for at in range(first, found):
            rows[at], places[at] = row, row * width + columns[at]
    return places, rows, columns[:count]


@partial(_kernel, fastmath=True)
def own_share(
    ambient: Array, rows: Array, genes: Array, members: Array, level: Array, dilution: Array, least: Array
) -> Array:
    assert len(ambient) == len(rows) == len(genes) and members.shape == dilution.shape
    assert members.shape[1] == level.shape[1]
    result = np.ones(len(ambient), float32)
    for at in range(len(ambient)):
        if ambient[at] > 0:
            row, gene, total = uint32(rows[at]), uint32(genes[at]), float32(0)
            assert row < len(members) and gene < len(level)
            for cluster in range(level.shape[1]):
                own = level[gene, cluster]
                total += members[row, cluster] * max(own / (own + dilution[row, cluster] * ambient[at]), least[0])
            result[at] = total
    return result
