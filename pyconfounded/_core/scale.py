"""Take values to the log scale on which they are corrected, and back."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .._numerics import draws
from .matrix import Matrix
from .profile import Profile, row_total


@dataclass
class Scale:
    name: str
    unit: float = 1.0  # the median depth of counts, or a low value of linear data and fractions
    profile: Profile | None = None  # of the fitted values
    bounds: list[float] | None = None  # values outside them are left out, and come back as they are
    closed: bool = False  # rows have a fixed sum, which they keep

    @classmethod
    def fit(cls, name: str, values: Tensor) -> "Scale":
        array = values.cpu().numpy()
        seen, closed = Profile.of(array), name in ("linear", "fraction") and row_total(array) > 0
        self = cls(name, 1.0, seen, [seen.low, seen.high] if name == "log" else [0.0, math.inf], closed)
        if name == "log":
            return self
        if name == "fraction":
            self.bounds = [0.0, self._whole]
        sizes = self.usable(values).nansum(1) if name == "counts" else values[:: len(values) // 200 + 1]
        sizes = sizes[sizes > 0]
        rank = 1 + int(len(sizes) * (0.5 if name == "counts" else 0.1))
        self.unit = float(sizes.kthvalue(rank).values) if len(sizes) else 1.0
        return self

    @property
    def _whole(self) -> float:
        """What fractions are a part of: 1, or 100 for percentages."""
        return 100.0 if self.profile and self.profile.top > 1 else 1.0

    @property
    def _rounds(self) -> bool:
        return self.name == "counts" and not (self.profile and self.profile.fractional)

    def usable(self, values: Tensor) -> Tensor:
        """With NaN for the values that can't be measurements on this scale."""
        if self.bounds is None:
            return values
        low, high = self.bounds
        least, most = values.aminmax()
        return (
            values if least >= low and most <= high else values.masked_fill((values < low) | (values > high), torch.nan)
        )

    def _size(self, values: Tensor) -> Tensor | float:
        if self.name != "counts":
            return self.unit
        return (values.nansum(1, keepdim=True, dtype=torch.float64).clamp_min(1) / self.unit).float()

    def depth(self, values: Tensor) -> Tensor:
        """A protected column for counts, since a sample keeps its depth and its zeros follow from that."""
        return torch.as_tensor(self._size(self.usable(values))).log() if self.name == "counts" else values[:, :0]

    def to_log(self, values: Tensor) -> Tensor:
        """Zero stays zero. Fractions get a logit, softened at both ends."""
        values = self.usable(values)
        if self.name == "log":
            return values
        logs = (values / self._size(values)).log1p_()
        return logs - (values / -(self._whole + self.unit)).log1p_() if self.name == "fraction" else logs

    def restore(
        self,
        corrected: Tensor,
        values: Tensor,
        seed: int,
        skipped: Tensor | None = None,
        *,
        keep_detected: bool = False,
    ) -> Tensor:
        """Undo `to_log(values)` on their correction. Counts keep their total, and are rounded at random without bias.

        `skipped` genes will come back as they are, so the others keep their own total. With `keep_detected`, no
        corrected value above zero is rounded to zero.
        """
        usable = self.usable(values)
        result = corrected if self.name == "log" else self._unlogged(corrected, usable, skipped)
        if self._rounds:
            result += draws.uniform(draws.row_keys(values), draws.gene_keys(values.shape[1], seed + 1, values.device))
            result = torch.maximum(result.floor_(), (corrected > 0).float() * keep_detected)
        return result if usable is values else torch.where(usable.isnan(), values, result)

    def _unlogged(self, corrected: Tensor, values: Tensor, skipped: Tensor | None) -> Tensor:
        linear = corrected.clamp_min(0).expm1_().mul_(self._size(values))
        if self.name == "fraction":
            linear = (linear / (1 + (linear + self.unit) / (self._whole + self.unit))).clamp_max_(self._whole)
        if self.name == "counts" or self.closed:
            free = 1 if skipped is None or self.bounds is None or not skipped.any() else ~skipped
            linear *= (values * free).nansum(1, keepdim=True) / (linear * free).nansum(1, keepdim=True).clamp_min(1e-30)
        return linear

    def dtype(self, matrix: Matrix) -> np.dtype:
        """Of the corrected matrix."""
        return np.result_type(matrix.dtype, np.int32 if self._rounds and matrix.dtype.kind != "f" else np.float32)
