"""Tell a matrix's scale from its values. Shares decide, so that no single value does."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from math import gcd

import numpy as np
import scipy.sparse as sp

from .._matrix.values import Matrix, dense_rows
from .._numerics import blocks
from .._runtime.spelling import arg

SCALES = ("auto", "counts", "log", "linear", "fraction")
LARGEST_LOG = 50.0
STRAY = 0.001  # up to this share of the values, or two, may break a scale's rule
WHOLE = 0.2  # salmon and RSEM give a whole count wherever reads map to one gene; rounding to a decimal gives a tenth
GROSS = 10.0  # a value this many ranges beyond the others is no measurement
SEEN_VALUES = 2**18
LEAST_INTENSITY = 100.0  # counts start at 1, so whole numbers that start here are an instrument's readings


def seen_values(matrix: Matrix) -> np.ndarray:
    """An even sample of the values that are neither zero nor missing."""
    if sp.issparse(matrix):
        values = matrix.data[:: matrix.nnz // SEEN_VALUES + 1]
    else:
        steps = count(matrix.size // SEEN_VALUES + 1)
        values = matrix.flat[:: next(step for step in steps if gcd(step, matrix.shape[1]) == 1)]  # visits every gene
    return values[(values != 0) & (values == values)].astype(float)


@dataclass
class Profile:
    top: float  # the size that only strays exceed
    negative: float  # shares of the values that aren't zero, or 0 for no more than strays
    fractional: float
    large: float
    low: float  # values outside these two are gross
    high: float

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
        return cls(top, share(values < 0), share(values % 1 > 0), share(values > LARGEST_LOG), low, high)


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


def choose(matrix: Matrix, asked: str) -> str:
    """docs/python.md gives the rules."""
    seen = Profile.of(matrix)
    if seen.negative and asked not in ("auto", "log"):
        raise ValueError(f"The matrix has negative values, so its scale can't be {asked}. Use {arg('scale', 'log')}.")
    if asked == "fraction" and seen.top > 100:
        raise ValueError(f"The matrix has values over 100, so it holds no fractions. Use {arg('scale', 'linear')}.")
    if asked == "counts" and seen.fractional > 1 - WHOLE / 4 and not seen.large:
        raise ValueError(
            f"The matrix has fractions and no value over {LARGEST_LOG:g}, so it doesn't hold counts. Use "
            f"{arg('scale', 'log')} or {arg('scale', 'linear')}."
        )
    if asked != "auto" or seen.negative:
        return "log" if asked == "auto" else asked
    if not seen.fractional or (seen.large and seen.fractional < 1 - WHOLE):
        return "linear" if least_value(matrix) >= LEAST_INTENSITY else "counts"
    percent = seen.top <= 100 and (seen.large > 0.05 or np.isclose(row_total(matrix), 100, rtol=1e-3))
    return "fraction" if seen.top <= 1 or percent else "linear" if seen.large else "log"


def check_alike(name: str, fitted: Profile | None, matrix: Matrix, *, may_be_centred: bool = False) -> None:
    """Refuse values that are on another scale than `name`, which a model was fitted on."""
    seen, fault = Profile.of(matrix), None
    if seen.negative and name != "log":
        fault = "has negative values"
    elif fitted and seen.top:
        faults = {
            "is centred, with many negative values": seen.negative > 0.2
            and not (fitted.negative or may_be_centred)
            and seen.top < fitted.top,
            "looks like counts": name in ("log", "fraction")
            and not seen.fractional
            and fitted.fractional > 0.5
            and seen.top > max(fitted.top, 1),
            "has far larger values": name == "log" and seen.large > 0 and seen.top > 3 * fitted.top,
            "has values past the fractions' bound": name == "fraction" and seen.top > (1 if fitted.top <= 1 else 100),
            "looks like logs": not seen.large
            and seen.fractional > 1 - WHOLE
            and (
                fitted.fractional < 1 - WHOLE
                if name == "counts"
                else name == "linear" and fitted.top > 10 * seen.top and fitted.large > 0
            ),
        }
        fault = next((text for text, holds in faults.items() if holds), None)
    if fault:
        raise ValueError(
            f"The model was fitted on the {name} scale, and this data {fault}. Prepare it as the fitted data was."
        )
