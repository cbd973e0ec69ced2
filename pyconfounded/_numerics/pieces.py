"""Pass over a matrix in pieces, which stay in a CPU's cache and which its cores share.

Fresh memory for a whole matrix costs more than the arithmetic. A GPU takes the matrix whole.
"""

from bisect import bisect_right
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from threading import Lock

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from . import blocks
from .threads import each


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


def by_blocks(work: Callable[[slice], tuple[Tensor, ...]], row_blocks: list[slice], like: Tensor) -> list[Tensor]:
    """Call `work` with each block. Its results have a row for each of the block's."""
    return _joined(work, row_blocks, 0, like)


def by_strips(work: Callable[[slice], tuple[Tensor, ...]], strips: list[slice], like: Tensor) -> list[Tensor]:
    """Call `work` with each strip of columns. Its results have them last."""
    return _joined(work, strips, -1, like)


def row_pieces(values: Tensor) -> list[slice]:
    if values.is_cuda or not len(values):
        return [slice(0, len(values))]
    return blocks.row_blocks(values.shape, blocks.PIECE_VALUES)


def by_rows(work: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """Call `work` with some rows at a time. It gives a result for each."""
    return _joined(lambda rows: (work(values[rows]),), row_pieces(values), 0, values)[0]


def _columns(values: Tensor, place: slice, chosen: Tensor | None) -> Tensor:
    if chosen is None or len(chosen) == values.shape[1]:
        return values[:, place].contiguous()
    return values.index_select(1, chosen[place])


def by_columns(
    work: Callable[[Tensor, slice], tuple[Tensor, ...]], values: Tensor, chosen: Tensor | None = None
) -> list[Tensor]:
    """Call `work` with some of the `chosen` columns, and their place among those. Its results have them last."""
    count = values.shape[1] if chosen is None else len(chosen)
    strips = [slice(0, count)] if values.is_cuda else blocks.column_strips((len(values), count))
    return _joined(lambda place: work(_columns(values, place, chosen), place), strips, -1, values)


def sum_over_columns(work: Callable[[Tensor, slice], Tensor], values: Tensor, chosen: Tensor | None = None) -> Tensor:
    """As `by_columns`, but the results are added up."""
    count = values.shape[1] if chosen is None else len(chosen)
    places = [slice(0, count)] if values.is_cuda else blocks.column_blocks((len(values), count))
    return reduce(torch.add, each(lambda place: work(_columns(values, place, chosen), place), places, values.device))


def by_runs(work: Callable[[slice, int], tuple[Tensor, ...]], groups: Tensor, size: int) -> list[Tensor]:
    """Call `work` with at most `size` consecutive rows of one group, and that group. A GPU takes a run whole."""
    names, counts = groups.unique_consecutive(return_counts=True)
    names, ends = torch.stack([names.long(), counts.cumsum(0)]).tolist()
    size = len(groups) if groups.is_cuda else size
    pieces = [piece for start, stop in pairwise([0, *ends]) for piece in blocks.cut(stop, size, start=start)]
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
    size = blocks.tile_rows(max(right.shape))
    tiles = blocks.cut(len(left), size)
    result = left.new_empty(len(tiles), size, right.shape[1])
    for rows, place in zip(tiles, result, strict=True):
        tile = left[rows]
        torch.mm(tile if len(tile) == size else pad(tile, (0, 0, 0, size - len(tile))), right, out=place)
    return result.flatten(0, 1)[: len(left)]


def run_sums(values: Tensor, starts: Tensor, rows: Tensor | None = None) -> Tensor:
    """The sum of each run of a matrix's rows, or of the listed `rows`. A run ends where the next one starts."""
    rows = torch.arange(len(values), device=values.device) if rows is None else rows
    return embedding_bag(rows, values.contiguous(), starts, mode="sum")


def group_means(values: Tensor, group: Tensor, groups: int = 0) -> Tensor:
    """Groups x columns, for at least `groups` codes. An empty group has zeros."""
    sizes = group.bincount(minlength=groups)
    if not values.shape[1]:
        return values.new_empty(len(sizes), 0)
    sums = run_sums(values, starts=sizes.cumsum(0) - sizes, rows=group.argsort(stable=True))
    return sums / sizes.clamp_min(1)[:, None]


def is_positive(values: Tensor) -> Tensor:
    """As floats, on which torch is several times as fast as on booleans."""
    return values.clamp_min(0).sign_()


def least_positive(values: Tensor, dim: int) -> Tensor:
    """Infinite where there is none. `values` holds no NaN."""
    return torch.threshold(values, 0, torch.inf).amin(dim)
