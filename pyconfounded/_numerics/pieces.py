"""Pass over a matrix in pieces, which stay in a CPU's cache and which its cores share.

Fresh memory for a whole matrix costs more than the arithmetic. A GPU takes the matrix whole.
"""

from bisect import bisect_right
from collections.abc import Callable
from itertools import pairwise
from threading import Lock

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from .threads import each

TILE = 256  # rows of a product
RUN = 8 * TILE  # rows of work that takes many small steps, for each of which the threads queue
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
    strips = _cut(0, values.shape[1], max(size, PIECE_VALUES // 8 // len(values)), values)  # more, of a few rows
    return _joined(lambda columns: work(values[:, columns].contiguous(), columns), strips, -1, values)


def run_size(values: Tensor) -> int:
    """Rows at a time for work on stored values: fewer of a fuller matrix, so that its memory stays the same."""
    some = values[:: len(values) // 32 + 1]
    return min(max(PIECE_VALUES * len(some) // max(int(some.count_nonzero()), 1) // TILE, 1) * TILE, RUN)


def by_runs(work: Callable[[slice, int], tuple[Tensor, ...]], groups: Tensor, size: int) -> list[Tensor]:
    """Call `work` with at most `size` consecutive rows of one group, and that group. A GPU takes a run whole."""
    names, counts = groups.unique_consecutive(return_counts=True)
    names, ends = torch.stack([names.long(), counts.cumsum(0)]).tolist()
    pieces = [piece for run in pairwise([0, *ends]) for piece in _cut(*run, size, groups)]
    return _joined(lambda rows: work(rows, names[bisect_right(ends, rows.start)]), pieces, 0, groups)


def by_tiles(work: Callable[[Tensor, int], tuple[Tensor, ...]], groups: Tensor, size: int) -> list[Tensor]:
    """As `by_runs`, but with the rows' positions, which a CPU pads to `size` by repeats.

    With one shape for every product, other rows can't change how a row's values round, and so tip one to zero.
    """

    def padded(tile: slice, group: int) -> tuple[Tensor, ...]:
        rows = torch.arange(tile.start, tile.stop if groups.is_cuda else tile.start + size, device=groups.device)
        return tuple(part[: tile.stop - tile.start] for part in work(rows.clamp_max_(tile.stop - 1), group))

    return by_runs(padded, groups, size)


def tiled_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, a tile at a time, for the same reason."""
    if left.is_cuda:
        return left @ right
    result = left.new_empty(-(-len(left) // TILE), TILE, right.shape[1])
    for tile, place in zip(left.split(TILE), result, strict=True):
        torch.mm(tile if len(tile) == TILE else pad(tile, (0, 0, 0, TILE - len(tile))), right, out=place)
    return result.flatten(0, 1)[: len(left)]


def run_sums(values: Tensor, starts: Tensor, rows: Tensor | None = None) -> Tensor:
    """The sum of each run of a matrix's rows, or of the listed `rows`. A run ends where the next one starts."""
    rows = torch.arange(len(values), device=values.device) if rows is None else rows
    return embedding_bag(rows, values.contiguous(), starts, mode="sum")


def is_positive(values: Tensor) -> Tensor:
    """As floats, on which torch is several times as fast as on booleans."""
    return values.clamp_min(0).sign_()


def least_positive(values: Tensor, dim: int) -> Tensor:
    """Infinite where there is none. `values` holds no NaN."""
    return torch.threshold(values, 0, torch.inf).amin(dim)
