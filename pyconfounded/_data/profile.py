"""What a matrix's values look like. Shares decide, so that no single value does."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
import scipy.sparse as sp

from .._matrix.values import Matrix, dense_rows
from .._numerics import blocks

LARGEST_LOG = 50.0
STRAY = 0.001  # up to this share of the values, or two, may break a scale's rule
WHOLE = 0.2  # salmon and RSEM give a whole count wherever reads map to one gene; rounding to a decimal gives a tenth
GROSS = 10.0  # a value this many ranges beyond the others is no measurement
SEEN_VALUES = 2**16
LEAST_INTENSITY = 100.0  # counts start at 1, so whole numbers that start here are an instrument's readings
NOT_LOGGED = 1.0  # stands in for a base
BASES = (NOT_LOGGED, 2.0, math.e, 10.0)
BASE_ROWS = 8, 40  # the fewest that show a base, and the most that are read for it
ROUNDING = 0.01  # what a few decimals leave of an exact ratio
CLEARLY = 5.0  # times as well as any other must a base fit


def seen_values(matrix: Matrix) -> np.ndarray:
    """An even sample of the values that are neither zero nor missing."""
    if sp.issparse(matrix):
        values = matrix.data[:: matrix.nnz // SEEN_VALUES + 1]
    else:
        steps = count(matrix.size // SEEN_VALUES + 1)
        values = matrix.flat[:: next(step for step in steps if math.gcd(step, matrix.shape[1]) == 1)]  # in every gene
    return values[(values != 0) & (values == values)].astype(float)


@dataclass
class Profile:
    top: float  # the size that only strays exceed
    negative: float  # shares of the values that aren't zero, or 0 for no more than strays
    fractional: float
    large: float
    low: float  # values outside these two are gross
    high: float
    base: float | None = None  # of logs, where the values show it

    @classmethod
    def of(cls, matrix: Matrix) -> "Profile":
        values = seen_values(matrix)
        distinct, low, high = np.unique(values), -np.inf, np.inf
        if len(distinct) >= 20:  # a placeholder counts once, however often it occurs
            first, last = distinct[[len(distinct) // 20, -1 - len(distinct) // 20]]
            low, high = first - GROSS * (last - first), last + GROSS * (last - first)
        if len(negatives := distinct[distinct < 0]) == 1 and negatives[0] < -1:  # one value alone is a placeholder
            values = values[values > 0]
        strays = min(max(2, int(STRAY * len(values))), len(values) // 20)

        def share(flags: np.ndarray) -> float:
            return float(flags.mean()) if flags.sum() > strays else 0.0

        top = float(np.sort(np.abs(values))[-1 - strays]) if len(values) else 0.0
        negative, fractional, large = share(values < 0), share(values % 1 > 0), share(values > LARGEST_LOG)
        base = _base(matrix) if fractional and not (negative or large) else None
        return cls(top, negative, fractional, large, low, high, base)


def least_value(matrix: Matrix) -> float:
    """The least positive value, strays aside, or 0 if there is none."""
    values = seen_values(matrix)
    positive = values[values > 0]
    return float(np.quantile(positive, STRAY, method="lower")) if len(positive) else 0.0


def some_rows(matrix: Matrix, most: int) -> Iterator[np.ndarray]:
    """At most this many rows, evenly spaced, and dense."""
    some = matrix[:: matrix.shape[0] // most + 1]
    for rows in blocks.row_blocks(some.shape):
        yield from dense_rows(some, rows)


def row_total(matrix: Matrix) -> float:
    """The sum that nearly all rows have, or 0."""
    sums = [np.nansum(row.clip(0), dtype=float) for row in some_rows(matrix, 200)]
    middle = float(np.median(sums))
    return middle if np.isclose(sums, middle, rtol=1e-3).mean() > 0.8 else 0.0


def _base(matrix: Matrix) -> float | None:
    """That under which the rows' totals are equal, or each row's least values stand as one count to two."""
    rows = [row[(row > 0) & (row < LARGEST_LOG)].astype(float) for row in some_rows(matrix, BASE_ROWS[1])]
    rows = [row for row in rows if len(row) and row.min() < row.max()]
    if len(rows) < BASE_ROWS[0]:
        return None
    least = np.array([[row.min(), row[row > row.min()].min()] for row in rows])
    misfits = np.empty((2, len(BASES)))
    for at, base in enumerate(BASES):
        one, two = least.T if base == NOT_LOGGED else np.expm1(least.T * math.log(base))
        totals = np.log([np.power(base, row).sum() - len(row) + 1e-30 for row in rows])
        misfits[:, at] = np.median(np.abs(two / one - 2)), np.median(np.abs(totals - np.median(totals)))
    misfits[1, 0] = np.inf  # logs can be given equal sums too
    if len(np.unique(least[:, 0])) < len(rows) / 2:  # and rounded ones stand as one to two
        misfits[0, 0] = np.inf
    for misfit in misfits + ROUNDING:
        best, second = np.sort(misfit)[:2]
        if best < 2 * ROUNDING and second > CLEARLY * best:
            return BASES[misfit.argmin()]
    return None


def tail(matrix: Matrix) -> float:
    """In a typical sample, a high value over the median one. The unit doesn't change it, and a log does."""
    sizes = [np.abs(row[(row != 0) & ~np.isnan(row)]) for row in some_rows(matrix, BASE_ROWS[1])]
    return float(np.median([np.quantile(row, 0.95) / np.median(row) for row in sizes if len(row)] or [1]))
