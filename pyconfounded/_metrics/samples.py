"""Samples that don't fit: outliers, and those that look like another label."""

import numpy as np
import pandas as pd
from scipy.stats import median_abs_deviation

from .variance import indicators, residuals

FAR = 3.5  # robust standard deviations, the usual bound for an outlier (Iglewicz and Hoaglin 1993)
LEAST_RATIO = 1.5  # among very even samples, a small excess is far out and still harmless


def _far_out(values: np.ndarray) -> np.ndarray:
    return values > np.median(values) + FAR * median_abs_deviation(values, scale="normal")


def outliers(values: np.ndarray, design: np.ndarray) -> pd.Series:
    """By position, worst first: an outlier's distance from what the design expects, over the median sample's."""
    slack = 1 - (design * np.linalg.pinv(design, 1e-8).T).sum(1)
    if not len(free := np.flatnonzero(slack > 0.1)):
        return pd.Series(dtype=float)
    distances = np.linalg.norm(residuals(values, design)[free], axis=1) / np.sqrt(slack[free]) + 1e-30
    ratios = pd.Series(distances / np.median(distances), free)
    return ratios[_far_out(np.log(distances)) & (ratios > LEAST_RATIO)].sort_values(ascending=False)


def swaps(values: np.ndarray, batch: np.ndarray, label: np.ndarray) -> pd.DataFrame:
    """By position, worst first: the label that a sample is `like`, and the share of the `way` there that it lies.

    It must be nearer to that label's mean than to that of the rest of its own, and far out among those.
    """
    kinds = indicators(label)
    inside = residuals(indicators(batch), kinds)
    values = values - (indicators(batch) - indicators(batch).mean(0)) @ (np.linalg.pinv(inside, 1e-8) @ values)
    sizes, found = kinds.sum(0), [pd.DataFrame({"like": np.arange(0), "way": np.zeros(0)})]
    means = kinds.T @ values / sizes[:, None]
    for code in np.flatnonzero(sizes >= 3):
        rows = np.flatnonzero(label == code)
        own = (means[code] * sizes[code] - values[rows]) / (sizes[code] - 1)
        for other in np.setdiff1d(np.flatnonzero(sizes >= 2), code):
            line = means[other] - own
            way = ((values[rows] - own) * line).sum(1) / np.maximum(np.square(line).sum(1), 1e-30)
            found.append(pd.DataFrame({"like": other, "way": way}, rows)[(way > 2 / 3) & _far_out(way)])
    table = pd.concat(found).sort_values("way", ascending=False)
    return table[~table.index.duplicated()]
