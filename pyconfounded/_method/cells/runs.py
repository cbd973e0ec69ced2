"""Arithmetic by batch, on cells that are sorted by it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..._numerics.pieces import run_sums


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

    def times(self, values: Tensor, matrices: Tensor) -> Tensor:
        """Each row times the matrix of its own batch."""
        return torch.cat([values[rows] @ matrices[code] for code, rows in self.slices])

    def cross(self, left: Tensor, right: Tensor) -> Tensor:
        """`left.T @ right` inside each batch."""
        return torch.stack([left[rows].T @ right[rows] for _, rows in self.slices])
