"""Work on a matrix's chosen entries alone: with torch on a GPU, and with compiled loops on a CPU."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .linalg import LANES


def kernels_for(like: Tensor) -> Any:
    """None on a GPU. numba takes a while to load, and bulk data never needs it."""
    return None if like.is_cuda else import_module(".kernels", __package__)


@dataclass
class Entries:
    """Some entries of a matrix, row by row."""

    place: Tensor  # in the flat matrix
    row: Tensor
    column: Tensor

    def of(self, matrix: Tensor) -> Tensor:
        return matrix.reshape(-1).index_select(0, self.place)

    def filled(self, like: Tensor, values: Tensor) -> Tensor:
        """A matrix with these values, and zeros elsewhere."""
        return values.new_zeros(like.numel()).index_copy_(0, self.place, values).view(like.shape)


def non_zero(values: Tensor) -> Entries:
    if kernels := kernels_for(values):
        return Entries(*kernels.non_zero(values))
    place = values.reshape(-1).nonzero()[:, 0]
    return Entries(place, (place // values.shape[1]).int(), (place % values.shape[1]).int())


def product_at(left: Tensor, right: Tensor, entries: Entries) -> Tensor:
    """Those entries of `left @ right`."""
    if kernels := kernels_for(left):
        spare = (0, -len(right) % LANES)
        return kernels.product_at(pad(left, spare), pad(right.T, spare), entries.row, entries.column)
    return entries.of(left @ right)


def look_up(table: Tensor, start: Tensor, step: Tensor, slope: Tensor, gene: Tensor, values: Tensor) -> Tensor:
    """Interpolate in each value's row of a genes x knots table. Past its ends, a row rises by `slope` per step."""
    if kernels := kernels_for(values):
        return kernels.look_up(table, start, step, slope, gene, values)
    position, last = (values - start[gene]) / step[gene], table.shape[1] - 1
    inside = position.clamp(0, last)
    left = inside.int().clamp(0, last - 1)
    return torch.lerp(table[gene, left], table[gene, left + 1], inside - left) + (position - inside) * slope[gene]
