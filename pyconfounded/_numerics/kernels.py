"""Compiled loops for a CPU, where torch would make many passes or visit every zero.

Each stands in for the few torch operations that its namesake in `entries` runs on a GPU. numba checks no bounds, so the
loops check shapes first.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from numpy import float32, int32, uint32, uint64
from torch import Tensor

from .draws import FACTORS

Array = np.ndarray


def _kernel(loop: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`loop` as a function of tensors. It is compiled on first use, and kept on disk for later runs."""
    compile_loop = partial(numba.njit, loop, nogil=True, error_model="numpy", **options)
    compiled: Any
    try:
        compiled = compile_loop(cache=True)
    except RuntimeError:  # no folder can be written
        compiled = compile_loop()

    def call(*tensors: Tensor) -> Tensor | tuple[Tensor, ...]:
        result = compiled(*(tensor.contiguous().numpy() for tensor in tensors))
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


@_kernel
def draw_above(values: Array, low: Array, limit: Array, rows: Array, columns: Array) -> tuple[Array, Array]:
    assert values.shape == low.shape == limit.shape == (len(rows), len(columns))
    drawn, chosen = np.empty(values.shape, float32), np.empty(values.shape, np.bool_)
    for row in range(len(rows)):
        for column in range(len(columns)):
            bits = int32((rows[row] ^ columns[column]) * FACTORS[0])
            bits = int32((bits ^ (bits >> 15)) * FACTORS[1])
            draw = float32(int32(bits >> 8)) * float32(2**-24) + float32(0.5)
            drawn[row, column] = draw = draw + low[row, column] * (float32(1) - draw)
            chosen[row, column] = (values[row, column] != 0) | (draw < limit[row, column])
    return drawn, chosen


@partial(_kernel, fastmath={"reassoc", "contract"})  # so that the sum runs in vector registers
def product_at(left: Array, right: Array, rows: Array, columns: Array) -> Array:
    assert left.shape[1] == right.shape[1]
    result = np.empty(len(rows), float32)
    for at in range(len(rows)):
        row, column, total = uint32(rows[at]), uint32(columns[at]), float32(0)
        assert row < len(left) and column < len(right)
        for inner in range(left.shape[1]):
            total += left[row, inner] * right[column, inner]
        result[at] = total
    return result


@_kernel
def look_up(table: Array, start: Array, step: Array, slope: Array, genes: Array, values: Array) -> Array:
    assert len(table) == len(start) == len(step) == len(slope) and len(genes) == len(values) and table.shape[1] > 1
    result, last = np.empty(len(values), float32), table.shape[1] - 1
    for at in range(len(values)):
        gene = uint32(genes[at])
        assert gene < len(table)
        position = (values[at] - start[gene]) / step[gene]
        inside = min(max(position, float32(0)), float32(last))
        left = min(uint32(inside), uint32(last - 1)) if inside > 0 else uint32(0)
        low, high = table[gene, left], table[gene, left + uint32(1)]
        result[at] = low + (high - low) * (inside - float32(left)) + (position - inside) * slope[gene]
    return result
