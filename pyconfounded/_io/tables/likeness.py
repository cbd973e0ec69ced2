"""Which rows or columns look like their neighbours, and so hold values.

Each function takes lines x cells of numbers, with NaN for the rest.
"""

import warnings

import numpy as np
from scipy.stats import median_abs_deviation

QUANTILES = [0.1, 0.9]
SEEN_CELLS = 500


def _some(lines: np.ndarray) -> np.ndarray:
    return lines[:, :: lines.shape[1] // SEEN_CELLS + 1]


def some_of(samples: np.ndarray) -> np.ndarray:
    """Enough to tell a gene by. They are drawn, as a column of labels may repeat at any even step."""
    return np.sort(np.random.default_rng(0).permutation(samples)[:64])


def like_samples(lines: np.ndarray) -> np.ndarray:
    """Samples x some of them: true where two have decimals alike, and the bulk of their values overlaps."""
    with warnings.catch_warnings(action="ignore"):  # of an empty line
        low, high = np.nanquantile(_some(lines), QUANTILES, axis=1)
    some = slice(None, None, len(lines) // SEEN_CELLS + 1)
    margin = np.minimum((high - low)[:, None], (high - low)[some]) * 4
    apart = (low[:, None] > high[some] + margin) | (high[:, None] < low[some] - margin)
    fractions = (_some(lines) % 1 > 0).sum(axis=1) / np.maximum((np.abs(_some(lines)) > 0).sum(axis=1), 1)
    return (np.abs(fractions[:, None] - fractions[some]) < 0.75) & ~apart


def like_genes(lines: np.ndarray, decimals: np.ndarray) -> np.ndarray:
    """Genes differ in level, so this compares how they are typed, and how often their values repeat."""
    ordered = np.sort(np.where(_some(lines) == 0, np.nan, _some(lines)), axis=1)
    counts = (~np.isnan(ordered)).sum(axis=1)
    repeats = (np.diff(ordered, axis=1) == 0).sum(axis=1) / np.maximum(counts, 1)
    says_nothing = counts == 0
    usual = decimals[~says_nothing].mean() if not says_nothing.all() else 0.5
    fractions = (ordered % 1 > 0).sum(axis=1) / np.maximum(counts, 1)
    is_typed_alike = np.where(decimals, fractions - usual, usual) < 0.75
    return says_nothing | (is_typed_alike & (repeats < np.median(repeats) + 0.7))


def genes_lie_in_rows(values: np.ndarray) -> bool | None:
    """Genes differ in level far more than samples do. None if neither the rows nor the columns stand out."""
    values = np.arcsinh(_some(_some(values).T).T)
    with warnings.catch_warnings(action="ignore"):
        rows, columns = np.nanmedian(values, axis=1, keepdims=True), np.nanmedian(values, axis=0)
        rest, down, across = (
            median_abs_deviation(part, None, nan_policy="omit") ** 2
            for part in (values - rows - columns, rows, columns)
        )
    if min(values.shape) < 4 or not max(down, across) > 2 * rest + 4 * min(down, across):
        return None
    return bool(down > across)
