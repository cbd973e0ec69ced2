"""Work on a matrix's chosen entries alone: with torch on a GPU, and with compiled loops on a CPU."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from torch import Tensor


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


def non_zero(values: Tensor) -> Entries:
    if kernels := kernels_for(values):
        return Entries(*kernels.non_zero(values))
    place = values.reshape(-1).nonzero()[:, 0]
    return Entries(place, (place // values.shape[1]).int(), (place % values.shape[1]).int())
