"""Take counts and linear values to the log scale on which they are corrected, and back."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .._numerics import draws
from .matrix import Matrix, stored_values
from .spelling import arg

SCALES = ("auto", "counts", "log", "linear")
LARGEST_LOG = 50.0


def choose(matrix: Matrix, asked: str) -> str:
    """Negative values mean log, whole numbers mean counts, a value over 50 means linear, and the rest is log."""
    if asked == "log":
        return asked
    if any((part < 0).any() for part in stored_values(matrix)):
        if asked == "auto":
            return "log"
        raise ValueError(f"The matrix has negative values, so its scale can't be {asked}. Use {arg('scale', 'log')}.")
    if asked == "linear":
        return asked
    if matrix.dtype.kind != "f" or not any((part > np.floor(part)).any() for part in stored_values(matrix)):
        return "counts"
    if asked == "counts":
        raise ValueError(
            f"The matrix has fractions, so it doesn't hold counts. Use {arg('scale', 'linear')} for those."
        )
    return "linear" if any((part > LARGEST_LOG).any() for part in stored_values(matrix)) else "log"


@dataclass
class Scale:
    name: str
    unit: float = 1.0  # the median depth of counts, or a low value of linear data

    @classmethod
    def fit(cls, name: str, values: Tensor) -> "Scale":
        if name == "log":
            return cls(name)
        sizes = values.nansum(1) if name == "counts" else values[:: len(values) // 200 + 1]
        sizes = sizes[sizes > 0]
        rank = 1 + int(len(sizes) * (0.5 if name == "counts" else 0.1))
        return cls(name, float(sizes.kthvalue(rank).values) if len(sizes) else 1.0)

    def _size(self, values: Tensor) -> Tensor | float:
        if self.name != "counts":
            return self.unit
        return (values.nansum(1, keepdim=True, dtype=torch.float64).clamp_min(1) / self.unit).float()

    def depth(self, values: Tensor) -> Tensor:
        """A protected column for counts, since a sample keeps its depth and its zeros follow from that."""
        size = self._size(values)
        return size.log() if isinstance(size, Tensor) else values[:, :0]

    def to_log(self, values: Tensor) -> Tensor:
        return values if self.name == "log" else (values / self._size(values)).log1p_()

    def restore(self, corrected: Tensor, values: Tensor, seed: int, *, keep_detected: bool = False) -> Tensor:
        """Undo `to_log(values)` on their correction. Counts keep their total, and are rounded at random without bias.

        With `keep_detected`, no corrected value above zero is rounded to zero.
        """
        if self.name == "log":
            return corrected
        linear = corrected.clamp_min(0).expm1_().mul_(self._size(values))
        if self.name == "linear":
            return linear
        linear *= values.nansum(1, keepdim=True) / linear.nansum(1, keepdim=True).clamp_min(1e-9)
        linear += draws.uniform(draws.row_keys(values), draws.gene_keys(values.shape[1], seed + 1, values.device))
        return torch.maximum(linear.floor_(), (corrected > 0).float() * keep_detected)

    def dtype(self, matrix: Matrix) -> np.dtype:
        """Of the corrected matrix."""
        whole = self.name == "counts" and matrix.dtype.kind != "f"
        return np.result_type(matrix.dtype, np.int32 if whole else np.float32)
