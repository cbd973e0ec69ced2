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

from .draws import FACTORS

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


@_kernel
def may_be_detected(
    values: Array, shared: Array, extra: Array, own: Array, goal: Array, batch: Array, rows: Array, genes: Array
) -> tuple[Array, ...]:
    """The entries that aren't zero or that their draw u might fill, with their logits and u.

    The logits are o = shared + extra + own[batch] and g = shared + goal[batch]. A zero is filled if u is under
    (e^g - e^o) / (1 + e^g). That is at most (g - o) e^g, and e^g is at most (1 - g / 8)^-8, so no exp is needed.
    """
    height, width = values.shape
    assert values.shape == shared.shape == extra.shape == (len(rows), len(genes)) and len(batch) == height
    assert own.shape == goal.shape and own.shape[1] == width
    places, numbers, found = np.empty((2, values.size + 1), int32), np.empty((3, values.size), float32), 0
    line, chosen = np.empty((3, width), float32), np.empty(width, np.uint8)
    for row in range(height):
        code, key, first = batch[row], rows[row], found
        assert 0 <= code < len(own)
        for gene in range(width):
            bits = int32((key ^ genes[gene]) * FACTORS[0])
            bits = int32((bits ^ (bits >> 15)) * FACTORS[1])
            line[2, gene] = float32(int32(bits >> 8)) * float32(2**-24) + float32(0.5)
        for gene in range(width):
            line[0, gene] = shared[row, gene] + own[code, gene] + extra[row, gene]
            line[1, gene] = shared[row, gene] + goal[code, gene]
        for gene in range(width):
            bound = float32(1) - line[1, gene] * float32(0.125)
            bound = (bound * bound if bound > 0 else float32(0)) ** 4
            chosen[gene] = (values[row, gene] != 0) | (line[2, gene] * bound < line[1, gene] - line[0, gene])
        for gene in range(width):
            places[1, uint64(found)] = gene
            found += chosen[gene]
        for at in range(uint64(first), uint64(found)):
            places[0, at], column = row, uint32(places[1, at])
            numbers[0, at], numbers[1, at], numbers[2, at] = line[0, column], line[1, column], line[2, column]
    return places[0, :found], places[1, :found], numbers[0, :found], numbers[1, :found], numbers[2, :found]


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


@_kernel
def look_up(table: Array, start: Array, step: Array, slope: Array, genes: Array, values: Array) -> Array:
    assert len(table) == len(start) == len(step) == len(slope) and len(genes) == len(values) and table.shape[1] > 1
    knots, flat, last = table.shape[1], table.ravel(), float32(table.shape[1] - 1)
    result, shares, places = np.empty(len(genes), float32), np.empty(len(genes), float32), np.empty(len(genes), uint32)
    for at in range(len(genes)):
        gene = min(uint32(genes[at]), uint32(len(table) - 1))
        position = (values[at] - start[gene]) / step[gene]
        inside = position if position > 0 else float32(0)  # and so never NaN
        inside = inside if inside < last else last
        left = min(int32(inside), int32(knots - 2))
        places[at], shares[at] = gene * uint32(knots) + uint32(left), inside - float32(left)
        result[at] = (position - inside) * slope[gene]
    for at in range(len(genes)):  # the table is read in a loop of its own, so that its cache misses overlap
        low = flat[places[at]]
        result[at] += low + (flat[places[at] + uint32(1)] - low) * shares[at]
    return result
