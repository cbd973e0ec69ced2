"""Pass over a matrix in pieces, which stay in a CPU's cache and which its cores share.

Fresh memory for a whole matrix costs more than the arithmetic. A GPU takes the matrix whole.
"""

from bisect import bisect_right
from collections.abc import Callable
from itertools import pairwise
from threading import Lock

import torch
from torch import Tensor

from .threads import each

TILE = 256  # rows at a time, when correcting
PIECE_VALUES = 2**19
STRIP = 64, 256  # the fewest and the most columns at a time; products of fewer run at well under the CPU's speed


def _joined(work: Callable[[slice], tuple[Tensor, ...]], places: list[slice], dim: int, like: Tensor) -> list[Tensor]:
    """Results go straight to their place. Kept in pieces, they would pin the freed memory between them."""
    if len(places) == 1:
        return list(work(places[0]))
    wholes, lock = list[Tensor](), Lock()

    def fill(place: slice) -> None:
        parts = work(place)
        with lock:
            for part in parts[len(wholes) :]:
                shape = list(part.shape)
                shape[dim] = places[-1].stop
                wholes.append(part.new_empty(shape))
        for whole, part in zip(wholes, parts, strict=True):
            whole.narrow(dim, place.start, part.shape[dim]).copy_(part)

    each(fill, places, like.device)
    return wholes


def _cut(start: int, stop: int, size: int, like: Tensor) -> list[slice]:
    if like.is_cuda or start == stop:
        return [slice(start, stop)]
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def row_pieces(values: Tensor) -> list[slice]:
    return _cut(0, len(values), max(1, PIECE_VALUES // max(values.shape[1], 1)), values)


def by_rows(work: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """Call `work` with some rows at a time. It gives a result for each."""
    return _joined(lambda rows: (work(values[rows]),), row_pieces(values), 0, values)[0]


def by_columns(work: Callable[[Tensor, slice], tuple[Tensor, ...]], values: Tensor) -> list[Tensor]:
    """Call `work` with some columns and their place. Its results have them on the last axis."""
    size = min(max(4 * PIECE_VALUES // len(values) // 32 * 32, STRIP[0]), STRIP[1])
    strips = _cut(0, values.shape[1], size, values)
    return _joined(lambda columns: work(values[:, columns].contiguous(), columns), strips, -1, values)


def by_tiles(work: Callable[[Tensor, int], tuple[Tensor, ...]], groups: Tensor, size: int) -> list[Tensor]:
    """Call `work` with the positions of some consecutive rows of one group, and that group.

    On a CPU they are padded to `size` by repeats. With one shape for every product, other rows can't change how a
    row's values round, and so tip one to zero. A GPU takes a run whole, and unpadded, to stay within its budget.
    """
    names, counts = groups.unique_consecutive(return_counts=True)
    names, ends = torch.stack([names.long(), counts.cumsum(0)]).tolist()

    def padded(tile: slice) -> tuple[Tensor, ...]:
        rows = torch.arange(tile.start, tile.stop if groups.is_cuda else tile.start + size, device=groups.device)
        parts = work(rows.clamp_max_(tile.stop - 1), names[bisect_right(ends, tile.start)])
        return tuple(part[: tile.stop - tile.start] for part in parts)

    return _joined(padded, [tile for run in pairwise([0, *ends]) for tile in _cut(*run, size, groups)], 0, groups)


def run_sums(values: Tensor, starts: Tensor, rows: Tensor | None = None) -> Tensor:
    """The sum of each run of a matrix's rows, or of the listed `rows`. A run ends where the next one starts."""
    rows = torch.arange(len(values), device=values.device) if rows is None else rows
    return torch.nn.functional.embedding_bag(rows, values.contiguous(), starts, mode="sum")


def least_positive(values: Tensor, dim: int) -> Tensor:
    """Infinite where there is none. `values` holds no NaN."""
    return torch.threshold(values, 0, torch.inf).amin(dim)
