"""What every family of values offers. Each owns its way to the model's scale and back, its floor and its sums.

The model's scale is log(1 + x / unit), on which the floor is zero.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._matrix.values import Matrix, dense_rows
from .._numerics import blocks
from .._numerics.layout import DENSE, Layout, Stored
from .._numerics.pieces import least_positive
from . import floors
from .log2 import Log2
from .profile import Profile, row_total, seen_values

Faults = dict[str, Any]  # what may be wrong with some values, and whether it is
NO_FACTORS = torch.empty(0, 0, device="cpu")


@dataclass
class Scale:
    name: ClassVar[str]  # the choice of the option `scale`
    words: ClassVar[str]
    least: ClassVar[float] = 0.0
    least_reading: ClassVar[float] = math.inf  # if all values are over this, a zero is "not measured"
    has_sizes: ClassVar[bool] = False  # a size factor divides its values
    keeps_totals: ClassVar[bool] = False  # a sample's total is its depth, and no batch's effect
    is_centred: ClassVar[bool] = False  # so a value tells nothing of its gene's level

    unit: float = 1.0  # the median depth of counts, or a low value of linear data and fractions
    profile: Profile | None = None  # of the fitted values
    bounds: list[float] | None = None  # values outside them are left out, and come back as they are
    closed: bool = False  # rows have a fixed sum, which they keep
    floor: float | None = None  # the value for "not detected"
    zero_is_missing: bool = False  # then zeros are left out, and come back as they are
    base: float = math.e  # of logs
    usual_factor: float | None = None  # the median size factor, if the fit had any

    @classmethod
    def fit(cls, matrix: Matrix, seen: Profile) -> Self:
        """From a matrix in memory."""
        return cls(
            unit=positive_quantile(seen_values(matrix), 0.1),
            profile=seen,
            bounds=[0.0, math.inf],
            closed=row_total(matrix) > 0,
            floor=0.0,
            zero_is_missing=floors.zero_is_missing(matrix, cls.least_reading),
        )

    @classmethod
    def misfits(cls, seen: Profile) -> Faults:
        """Why values can't be of this family."""
        return {"has negative values": seen.negative}

    def differences(self, seen: Profile, fitted: Profile) -> Faults:
        """Why they can't have been prepared as the fitted ones were."""
        return {}

    def check_alike(self, matrix: Matrix, *, may_be_centred: bool = False) -> None:
        seen, fitted = Profile.of(matrix), self.profile
        faults: Faults = {"has negative values": seen.negative and self.least == 0}
        if fitted and seen.top:
            is_centred = seen.negative > 0.2 and seen.top < fitted.top
            faults["is centred, with many negative values"] = is_centred and not (fitted.negative or may_be_centred)
            faults |= self.differences(seen, fitted)
        if fault := first_of(faults):
            raise ValueError(
                f"The model was fitted on the {self.name} scale, and this data {fault}. "
                "Prepare it as the fitted data was."
            )

    def __str__(self) -> str:
        return self.words

    @property
    def are_whole(self) -> bool:
        """Whether they are counts that a correction keeps whole."""
        return False

    @property
    def plain(self) -> Self:
        """For methods that know no floor, and no size factors."""
        return replace(self, floor=None, zero_is_missing=False, usual_factor=None)

    def floor_in(self, logs: Tensor | None = None) -> floors.Floor:
        """That of the fitted samples, or of the `logs` of others."""
        return floors.Floor(at_zero=self.floor is not None or logs is not None)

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

    def log_library_size(self, values: Tensor, layout: Layout = DENSE) -> Tensor:
        """Samples x 1 for counts, and else x 0. A sample keeps its library size, and its zeros follow from that."""
        return values.new_empty(len(layout if isinstance(layout, Stored) else values), 0)

    def to_log(self, values: Tensor, layout: Layout = DENSE, factors: Tensor = NO_FACTORS) -> Tensor:
        """`factors` is samples x 1 of size factors, or x 0."""
        values = self.usable(values)
        return self._forth(values / self._divisor(values, layout, factors))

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
        factors: Tensor = NO_FACTORS,
    ) -> Tensor:
        """Undo `to_log(values)` on their correction.

        `skipped` genes will come back as they are, so the others keep their own total. With `keep_detected`, no
        corrected value above zero is rounded to zero.
        """
        usable = self.usable(values)
        result = self._back(corrected, usable if keep_wholes else None) * self._divisor(usable, layout, factors)
        if self.closed or (self.keeps_totals and self._relative(factors) is None):
            free = 1 if skipped is None or self.bounds is None or not skipped.any() else layout.of_genes(~skipped)
            result *= layout.of_rows(layout.row_sums(usable * free) / layout.row_sums(result * free).clamp_min(1e-30))
        result = self._rounded(result, values, corrected > 0 if keep_detected else None, seed, layout)
        return result if usable is values else torch.where(usable.isnan(), values, result)

    def dtype(self, matrix: Matrix) -> np.dtype:
        """Of the corrected matrix."""
        return np.result_type(matrix.dtype, np.float32)

    def log2(self, values: np.ndarray, factors: np.ndarray | None = None) -> Log2:
        """Dense samples, for tests."""
        return Log2(self.to_log(torch.as_tensor(values).float()).double().numpy() / math.log(2))

    def log2_of_sums(self, cells: Matrix, summing: sp.csr_array, factors: np.ndarray | None = None) -> Log2:
        """`summing` is samples x cells. Their sums become counts again, as a cell's least value stands for one."""
        sums = np.zeros((summing.shape[0], cells.shape[1]))
        least = np.empty(cells.shape[0])
        for rows in blocks.row_blocks(cells.shape):
            linear = self.to_log(torch.as_tensor(dense_rows(cells, rows))).nan_to_num_().clamp_min_(0).expm1_()
            sums += summing[:, rows] @ linear.numpy()
            least[rows] = least_positive(linear, 1).numpy()
        molecule = np.array([np.median(least[own]) for own in summing.tolil().rows])
        return Log2.of_counts(sums / molecule[:, None], None)

    def _relative(self, factors: Tensor) -> Tensor | None:
        """Each sample's size, if both it and the fit had size factors."""
        return factors[:, 0] / self.usual_factor if self.usual_factor and factors.shape[1] else None

    def _divisor(self, values: Tensor, layout: Layout, factors: Tensor) -> Tensor | float:
        return self.unit if (sizes := self._relative(factors)) is None else self.unit * layout.of_rows(sizes)

    def _forth(self, divided: Tensor) -> Tensor:
        return divided.log1p_()

    def _back(self, logs: Tensor, values: Tensor | None) -> Tensor:
        """The `values` are given if their wholes are to stay."""
        return logs.clamp_min(0).expm1_()

    def _rounded(self, result: Tensor, values: Tensor, stays: Tensor | None, seed: int, layout: Layout) -> Tensor:
        return result


def first_of(faults: Faults) -> str | None:
    return next((fault for fault, holds in faults.items() if holds), None)


def positive_quantile(values: np.ndarray, share: float) -> float:
    return float(np.quantile(values[values > 0], share, method="higher")) if (values > 0).any() else 1.0
