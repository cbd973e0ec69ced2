"""The families of values: linear ones, counts, fractions, logs and scores."""

import math
from dataclasses import replace
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._matrix.values import Matrix, dense_rows, row_totals
from .._numerics import draws
from .._numerics.layout import DENSE, Layout, Stored
from . import floors
from .log2 import Log2, log2_sizes
from .profile import LARGEST_LOG, LEAST_INTENSITY, WHOLE, Profile
from .scale import Faults, Scale, positive_quantile


class Linear(Scale):
    name = "linear"
    words = "linear"
    least_reading = LEAST_INTENSITY
    has_sizes = True

    def differences(self, seen: Profile, fitted: Profile) -> Faults:
        return {"looks like logs": _may_be_logs(seen) and fitted.top > 10 * seen.top and fitted.large}

    def log2(self, values: np.ndarray, factors: np.ndarray | None = None) -> Log2:
        """Whole numbers weren't normalised yet. A zero is half of its gene's least value, or of a low one of all."""
        values = self.usable(torch.as_tensor(values).double()).numpy()
        is_raw = not (self.profile and self.profile.fractional)
        sizes = log2_sizes(values, factors) if is_raw or factors is not None else np.zeros((len(values), 1))
        least = np.fmin.reduce(np.where(values > 0, values, np.nan)).clip(max=self.unit)
        return Log2(np.log2(np.maximum(values, least / 2)) - sizes, sizes)


class Counts(Scale):
    """They keep their total, unless they have size factors, and are rounded at random without bias."""

    name = "counts"
    words = "counts"
    has_sizes = True
    keeps_totals = True

    @classmethod
    def fit(cls, matrix: Matrix, seen: Profile) -> Self:
        return cls(unit=positive_quantile(row_totals(matrix), 0.5), profile=seen, bounds=[0.0, math.inf], floor=0.0)

    @classmethod
    def misfits(cls, seen: Profile) -> Faults:
        are_small = seen.fractional > 1 - WHOLE / 4 and not seen.large
        return super().misfits(seen) | {f"has fractions and no value over {LARGEST_LOG:g}": are_small}

    def differences(self, seen: Profile, fitted: Profile) -> Faults:
        return {"looks like logs": _may_be_logs(seen) and fitted.fractional < 1 - WHOLE}

    @property
    def are_whole(self) -> bool:
        return not (self.profile and self.profile.fractional)

    def log_library_size(self, values: Tensor, layout: Layout = DENSE) -> Tensor:
        return self._size(self.usable(values), layout).log()[:, None]

    def dtype(self, matrix: Matrix) -> np.dtype:
        return np.result_type(matrix.dtype, np.int32 if self.are_whole and matrix.dtype.kind != "f" else np.float32)

    def log2(self, values: np.ndarray, factors: np.ndarray | None = None) -> Log2:
        return Log2.of_counts(self.usable(torch.as_tensor(values).double()).numpy(), factors)

    def log2_of_sums(self, cells: Matrix, summing: sp.csr_array, factors: np.ndarray | None = None) -> Log2:
        return self.log2(dense_rows(summing @ cells, slice(None)), None if factors is None else summing @ factors)

    def _size(self, values: Tensor, layout: Layout) -> Tensor:
        return (layout.row_sums(values, torch.float64).clamp_min(1) / self.unit).float()

    def _divisor(self, values: Tensor, layout: Layout, factors: Tensor) -> Tensor:
        return layout.of_rows(self._size(values, layout) if (sizes := self._relative(factors)) is None else sizes)

    def _rounded(self, result: Tensor, values: Tensor, stays: Tensor | None, seed: int, layout: Layout) -> Tensor:
        if not self.are_whole:
            return result
        genes = layout.genes if isinstance(layout, Stored) else values.shape[1]
        result += draws.uniform(draws.row_keys(values, layout), draws.gene_keys(genes, seed + 1, values.device), layout)
        result = result.floor_() if stays is None else result.floor_().maximum(stays.float())
        is_presence = self.profile and self.profile.top == 1
        return result.minimum(values.clamp_min(1)) if is_presence else result


class Fractions(Scale):
    """They get a logit, softened at both ends by the unit."""

    name = "fraction"
    words = "fractions"

    @classmethod
    def fit(cls, matrix: Matrix, seen: Profile) -> Self:
        self = super().fit(matrix, seen)
        return replace(self, bounds=[0.0, self._whole])

    @classmethod
    def misfits(cls, seen: Profile) -> Faults:
        return super().misfits(seen) | {"has values over 100": seen.top > 100}

    def differences(self, seen: Profile, fitted: Profile) -> Faults:
        return _counts_in_place(seen, fitted) | {"has values past the fractions' bound": seen.top > self._whole}

    @property
    def _whole(self) -> float:
        """What fractions are a part of: 1, or 100 for percentages."""
        return 100.0 if self.profile and self.profile.top > 1 else 1.0

    def _divisor(self, values: Tensor, layout: Layout, factors: Tensor) -> float:
        return 1.0

    def _forth(self, divided: Tensor) -> Tensor:
        return (divided / self.unit).log1p_() - (divided / -(self._whole + self.unit)).log1p_()

    def _back(self, logs: Tensor, values: Tensor | None) -> Tensor:
        odds = logs.clamp_min(0).expm1_().mul_(self.unit)
        parts = (odds / (1 + (odds + self.unit) / (self._whole + self.unit))).clamp_max_(self._whole)
        if values is None or self.floor is None:
            return parts
        return torch.where(values == self._whole, values, parts)  # a whole is as absolute as a zero


class Logs(Scale):
    """Over a floor they become natural logs. Without one, their base changes no correction."""

    name = "log"
    least = -math.inf
    least_reading = math.log10(LEAST_INTENSITY)  # other bases give more

    @classmethod
    def fit(cls, matrix: Matrix, seen: Profile) -> Self:
        is_missing = floors.zero_is_missing(matrix, cls.least_reading)
        floor = None if is_missing else floors.floor_of(matrix, above=seen.low)
        return cls(profile=seen, bounds=[seen.low, seen.high], floor=floor, zero_is_missing=is_missing)

    @classmethod
    def misfits(cls, seen: Profile) -> Faults:
        return {}

    def differences(self, seen: Profile, fitted: Profile) -> Faults:
        return _counts_in_place(seen, fitted) | {
            "has far larger values": seen.large and seen.top > 3 * fitted.top,
            "has another base, or isn't logged": seen.base and fitted.base and seen.base != fitted.base,
        }

    def __str__(self) -> str:
        words = "logs to base " + ("e" if self.base == math.e else f"{self.base:g}")
        return words if self.floor is None else f"{words}, with a floor at {self.floor:.3g}"

    def floor_in(self, logs: Tensor | None = None) -> floors.Floor:
        return super().floor_in() if logs is None else floors.Floor(floors.floor_of(logs.cpu().numpy()) == 0)

    def log2(self, values: np.ndarray, factors: np.ndarray | None = None) -> Log2:
        return Log2(self.usable(torch.as_tensor(values).double()).numpy() * math.log2(self.base))

    def log2_of_sums(self, cells: Matrix, summing: sp.csr_array, factors: np.ndarray | None = None) -> Log2:
        if self.floor is not None:
            return super().log2_of_sums(cells, summing)
        return self.log2(dense_rows(summing @ cells, slice(None)) / summing.sum(axis=1)[:, None])

    def _forth(self, divided: Tensor) -> Tensor:
        return divided if self.floor is None else divided.sub_(self.floor).mul_(math.log(self.base))

    def _back(self, logs: Tensor, values: Tensor | None) -> Tensor:
        return logs if self.floor is None else (logs / math.log(self.base)).add_(self.floor)


class Scores(Logs):
    """Values that were centred: z-scores, residuals, log ratios, or an embedding. They have no floor."""

    is_centred = True

    @classmethod
    def fit(cls, matrix: Matrix, seen: Profile) -> Self:
        return cls(profile=seen, bounds=[seen.low, seen.high])

    def __str__(self) -> str:
        return "log ratios or scores"


def _may_be_logs(seen: Profile) -> bool:
    return not seen.large and seen.fractional > 1 - WHOLE


def _counts_in_place(seen: Profile, fitted: Profile) -> Faults:
    return {"looks like counts": not seen.fractional and fitted.fractional > 0.5 and seen.top > max(fitted.top, 1)}
