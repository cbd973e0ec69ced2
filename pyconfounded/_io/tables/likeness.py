"""Which rows or columns look like their neighbours, and so hold values.

Each function takes lines x cells of numbers, with NaN for the rest.
"""

import re
import warnings

import numpy as np
import pandas as pd
from scipy.stats import median_abs_deviation

QUANTILES = [0.1, 0.9]
SEEN_CELLS = 500
MOST_NOTES = 12  # columns of numbers at either end of a tidy table
OTHER_KIND = 4  # times as large as the others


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


def unlike_ends(lines: np.ndarray) -> np.ndarray:
    """Of a tidy table's genes: those near an end that count the rows, or are far larger than any gene between."""
    values = np.nan_to_num(lines)
    is_end = np.minimum(np.arange(len(lines)), np.arange(len(lines))[::-1]) < min(MOST_NOTES, len(lines) // 4)
    sizes, steps = np.quantile(np.abs(values), 0.9, axis=1), np.diff(values[is_end], axis=1)
    is_unlike = sizes > OTHER_KIND * np.abs(values[~is_end]).max()
    is_regular = (steps == np.median(steps, axis=1, keepdims=True)).mean(axis=1) > 0.9
    is_unlike[is_end] |= is_regular & ((values[is_end] > values.min()).mean(axis=1) > 0.9) & steps.any(axis=1)
    return is_unlike


def measures(names: np.ndarray) -> np.ndarray | None:
    """Each name's last word, or else its first, if a few such words each come equally often, as "Area" and "Time"."""
    for words in np.array([[re.split(r"[ _.:]", name)[end] for name in names] for end in (-1, 0)]):
        kinds, sizes = np.unique(words, return_counts=True)
        if len(kinds) > 1 and sizes.min() == sizes.max() > 2 and all(map(str.isalpha, kinds)):
            return words
    return None


def unlike_samples(lines: np.ndarray, stems: np.ndarray) -> np.ndarray:
    """Samples rank the genes alike. Marks the lines that don't, and aren't named like the commonest kind.

    A few lines at an end need no more to be in doubt. A kind with several lines must also be far larger or smaller.
    """
    _, kind, sizes = np.unique(stems, return_inverse=True, return_counts=True)
    frame = pd.DataFrame(lines.T).rank()
    with warnings.catch_warnings(action="ignore"):  # of an empty or constant line
        is_common = (kind == sizes.argmax()) | (sizes.max() < 3)
        likeness = frame.corrwith(frame.loc[:, is_common].mean(axis=1)).to_numpy()
        levels = np.log(pd.Series(np.nanquantile(np.abs(lines), 0.75, axis=1)).groupby(kind).transform("median"))
    is_far = np.abs(levels - np.median(levels[is_common])).to_numpy() > np.log(OTHER_KIND)
    is_lone = sizes[kind] == 1
    is_end = np.minimum.accumulate(is_lone) | np.minimum.accumulate(is_lone[::-1])[::-1]
    return ~is_common & np.where(is_lone, is_end & (likeness < 0.3), is_far & (likeness < 0.8))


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
