"""Take values to the log scale on which they are corrected, and back."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from .._matrix.values import Matrix, row_totals
from .._numerics import draws
from .._numerics.layout import DENSE, Layout, Stored
from . import floors
from .profile import Profile, row_total, seen_values


@dataclass
class Scale:
    name: str
    unit: float = 1.0  # the median depth of counts, or a low value of linear data and fractions
    profile: Profile | None = None  # of the fitted values
    bounds: list[float] | None = None  # values outside them are left out, and come back as they are
    closed: bool = False  # rows have a fixed sum, which they keep
    floor: float | None = None  # the value for "not detected", which `to_log` takes to zero
    zero_is_missing: bool = False  # then zeros are left out, and come back as they are

    @classmethod
    def fit(cls, name: str, matrix: Matrix) -> "Scale":
        """From a matrix in memory."""
        seen = Profile.of(matrix)
        if name == "log":
            return cls(name, profile=seen, bounds=[seen.low, seen.high])
        self = cls(name, profile=seen, bounds=[0.0, math.inf], closed=name != "counts" and row_total(matrix) > 0)
        if name == "fraction":
            self.bounds = [0.0, self._whole]
        sizes = row_totals(matrix) if name == "counts" else seen_values(matrix)
        if (sizes > 0).any():
            self.unit = float(np.quantile(sizes[sizes > 0], 0.5 if name == "counts" else 0.1, method="higher"))
        return self

    def with_floor(self, matrix: Matrix) -> "Scale":
        """This scale, with what the least values of `matrix` mean."""
        if floors.zero_is_missing(matrix, self.name):
            return replace(self, floor=None if self.name == "log" else 0.0, zero_is_missing=True)
        if self.name != "log":
            return replace(self, floor=0.0)
        return replace(self, floor=floors.floor_of(matrix, above=self.bounds[0] if self.bounds else -math.inf))

    @property
    def _whole(self) -> float:
        """What fractions are a part of: 1, or 100 for percentages."""
        return 100.0 if self.profile and self.profile.top > 1 else 1.0

    @property
    def _rounds(self) -> bool:
        return self.name == "counts" and not (self.profile and self.profile.fractional)

    @property
    def zero_is_floor(self) -> bool:
        """Then a zero's log is zero, and a sparse matrix's stored values are all that is needed of it."""
        low, high = self.bounds or (0, 0)
        return self.floor == 0 and not self.zero_is_missing and low <= 0 <= high

    def usable(self, values: Tensor) -> Tensor:
        """With NaN for the values that can't be measurements on this scale."""
        if self.zero_is_missing:
            values = values.masked_fill(values == 0, torch.nan)
        if self.bounds is None or not values.numel():
            return values
        low, high = self.bounds
        least, most = values.aminmax()
        if least >= low and most <= high:
            return values
        return values.masked_fill((values < low) | (values > high), torch.nan)

    def _size(self, values: Tensor, layout: Layout) -> Tensor:
        """Of each sample of counts."""
        return (layout.row_sums(values, torch.float64).clamp_min(1) / self.unit).float()

    def _divisor(self, values: Tensor, layout: Layout) -> Tensor | float:
        return layout.of_rows(self._size(values, layout)) if self.name == "counts" else self.unit

    def log_library_size(self, values: Tensor, layout: Layout = DENSE) -> Tensor:
        """Samples x 1 for counts, and else x 0. A sample keeps its library size, and its zeros follow from that."""
        if self.name != "counts":
            return values.new_empty(len(layout if isinstance(layout, Stored) else values), 0)
        return self._size(self.usable(values), layout).log()[:, None]

    def to_log(self, values: Tensor, layout: Layout = DENSE) -> Tensor:
        """The floor becomes zero. Fractions get a logit, softened at both ends."""
        values = self.usable(values)
        if self.name == "log":
            return values - self.floor if self.floor else values
        logs = (values / self._divisor(values, layout)).log1p_()
        return logs - (values / -(self._whole + self.unit)).log1p_() if self.name == "fraction" else logs

    def restore(
        self,
        corrected: Tensor,
        values: Tensor,
        seed: int,
        skipped: Tensor | None = None,
        *,
        keep_detected: bool = False,
        keep_wholes: bool = True,
        layout: Layout = DENSE,
    ) -> Tensor:
        """Undo `to_log(values)` on their correction. Counts keep their total, and are rounded at random without bias.

        `skipped` genes will come back as they are, so the others keep their own total. With `keep_detected`, no
        corrected value above zero is rounded to zero.
        """
        usable = self.usable(values)
        if self.name != "log":
            result = self._unlogged(corrected, usable, skipped, layout, keep_wholes=keep_wholes)
        else:
            result = corrected + self.floor if self.floor else corrected
        if self._rounds:
            genes = layout.genes if isinstance(layout, Stored) else values.shape[1]
            keys = draws.gene_keys(genes, seed + 1, values.device)
            result += draws.uniform(draws.row_keys(values, layout), keys, layout)
            result = torch.maximum(result.floor_(), (corrected > 0).float() * keep_detected)
            if self.profile and self.profile.top == 1:  # present or absent
                result = result.minimum(values.clamp_min(1))
        return result if usable is values else torch.where(usable.isnan(), values, result)

    def _unlogged(
        self, corrected: Tensor, values: Tensor, skipped: Tensor | None, layout: Layout, *, keep_wholes: bool
    ) -> Tensor:
        linear = corrected.clamp_min(0).expm1_().mul_(self._divisor(values, layout))
        if self.name == "fraction":
            linear = (linear / (1 + (linear + self.unit) / (self._whole + self.unit))).clamp_max_(self._whole)
            if self.floor is not None and keep_wholes:  # a whole is as absolute as a zero
                linear = torch.where(values == self._whole, values, linear)
        if self.name == "counts" or self.closed:
            free = 1 if skipped is None or self.bounds is None or not skipped.any() else layout.of_genes(~skipped)
            linear *= layout.of_rows(layout.row_sums(values * free) / layout.row_sums(linear * free).clamp_min(1e-30))
        return linear

    def dtype(self, matrix: Matrix) -> np.dtype:
        """Of the corrected matrix."""
        return np.result_type(matrix.dtype, np.int32 if self._rounds and matrix.dtype.kind != "f" else np.float32)
