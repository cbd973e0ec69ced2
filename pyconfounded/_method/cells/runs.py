"""Arithmetic by batch, on cells that are sorted by it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..._numerics import blocks
from ..._numerics.pieces import run_sums

FEWEST_IN_TILE = 8


@dataclass
class Runs:
    batch: Tensor  # sorted codes

    @cached_property
    def slices(self) -> list[tuple[int, slice]]:
        """Each batch that is present, with its rows. It is kept, as a GPU has to wait for it."""
        codes, sizes = self.batch.unique_consecutive(return_counts=True)
        ends = sizes.cumsum(0).tolist()
        return list(zip(codes.tolist(), map(slice, [0, *ends], ends), strict=False))

    @cached_property
    def sizes(self) -> Tensor:
        return self.batch.bincount().float()

    @cached_property
    def _starts(self) -> Tensor:
        return self.batch.new_tensor([rows.start for _, rows in self.slices])

    def own(self, table: Tensor) -> Tensor:
        """Each cell's row of a table by batch. Indexing is several times as slow."""
        return table.index_select(0, self.batch)

    def sums(self, values: Tensor) -> Tensor:
        return run_sums(values, self._starts) if values.shape[1] else values.new_empty(len(self._starts), 0)

    def means(self, values: Tensor) -> Tensor:
        return self.sums(values) / self.sizes[:, None]

    def centred(self, values: Tensor) -> Tensor:
        means = self.own(self.means(values))
        return torch.sub(values, means, out=means)

    @property
    def tile(self) -> int:
        """The cells of one batch in a product. All tiles are multiplied at once, so many batches cost little more."""
        typical = len(self.batch) // len(self.slices)
        return min(max(2 ** (typical.bit_length() - 2), FEWEST_IN_TILE), blocks.TILE)

    def tiled(self, size: int) -> "Tiles":
        codes, counts = self.batch.unique_consecutive(return_counts=True)
        tiles = (counts + size - 1) // size
        run = torch.repeat_interleave(tiles)
        ends, firsts = counts.cumsum(0), tiles.cumsum(0) - tiles
        start = (ends - counts - size * firsts)[run] + size * torch.arange(len(run), device=run.device)
        cells = start[:, None] + torch.arange(size, device=run.device)
        is_own = cells < ends[run, None]
        return Tiles(codes[run], cells.minimum(ends[run, None] - 1), is_own.flatten().nonzero()[:, 0], is_own, firsts)

    @cached_property
    def _tiles(self) -> "Tiles":
        return self.tiled(self.tile)

    def times(self, values: Tensor, matrices: Tensor, offsets: Tensor | None = None) -> Tensor:
        """Each row times the matrix of its own batch, plus that batch's row of `offsets`."""
        tiles = self._tiles
        product = torch.bmm(tiles.of(values), matrices.index_select(0, tiles.batch))
        if offsets is not None:
            product += offsets.index_select(0, tiles.batch)[:, None]
        return product.flatten(0, 1).index_select(0, tiles.places)

    def reweighted_sums(self, shares: Tensor) -> Callable[[Tensor], Tensor]:
        """Takes batches x columns of weights to the `sums` of the weighted shares, with each row's total kept at 1."""
        tiles = self._tiles
        tiled = tiles.of(shares)

        def sums(weights: Tensor) -> Tensor:
            totals = torch.bmm(weights.index_select(0, tiles.batch)[:, None], tiled.mT)
            return weights * run_sums(torch.bmm(tiles.is_own[:, None] / totals, tiled)[:, 0], tiles.firsts)

        return sums

    def cross(self, left: Tensor, right: Tensor) -> Tensor:
        """`left.T @ right` inside each batch."""
        tiles = self._tiles
        products = torch.bmm(tiles.of(left).mT, tiles.of(right).mul_(tiles.is_own[..., None]))
        return run_sums(products.flatten(1), tiles.firsts).unflatten(1, products.shape[1:])


@dataclass
class Tiles:
    """Each holds cells of one batch. A batch's last one is filled up with repeats."""

    batch: Tensor  # tiles
    cells: Tensor  # tiles x size
    places: Tensor  # of each cell, among the flat tiles
    is_own: Tensor  # tiles x size: false for the repeats
    firsts: Tensor  # each batch's first tile

    def of(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.cells.flatten()).unflatten(0, self.cells.shape)


@dataclass
class WholeTiles(Runs):
    """Runs that fill tiles of a given size."""

    size: int

    @cached_property
    def _tiles(self) -> Tiles:
        return self.tiled(self.size)
