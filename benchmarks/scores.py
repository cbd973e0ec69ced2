"""Scores against a known truth, and the package's own scores on plain arrays."""

from typing import Any

import numpy as np
import pandas as pd
from methods import dense
from scipy.stats import spearmanr
from sklearn.neighbors import NearestNeighbors

from pyconfounded._metrics import scores
from pyconfounded._metrics.mixing import FEWEST_CELLS, NEIGHBOURS, by_type


def codes(column: Any) -> np.ndarray:
    return pd.factorize(np.asarray(column, str))[0]


def neighbours(points: np.ndarray) -> np.ndarray:
    return NearestNeighbors(n_neighbors=NEIGHBOURS).fit(points).kneighbors(return_distance=False)


def error(values: Any, truth: Any) -> float:
    """The variance of their difference over that of the truth, each summed over genes."""
    return float(np.var(dense(values) - dense(truth), axis=0).sum() / np.var(dense(truth), axis=0).sum())


def profile_error(values: Any, truth: Any, batch: Any, label: Any) -> float:
    """The same variance for the pseudobulk logs of each cell type in each batch, as a mean over genes."""
    parts = [pd.DataFrame(np.expm1(dense(logs).clip(0))).groupby([batch, label]) for logs in (values, truth)]
    sums = (part.sum()[part.size() >= FEWEST_CELLS] for part in parts)
    seen, true = (np.log1p(1e4 * own.div(own.sum(axis=1), axis=0)) for own in sums)
    return float((seen - true).var(ddof=0).mean())


def purity(points: np.ndarray, label: Any) -> pd.Series:
    """For each cell type."""
    return by_type(points, np.zeros(len(points)), pd.Categorical(label))["purity"]


def mixing(points: np.ndarray, batch: Any, label: Any) -> float:
    """As a mean over cells."""
    table = by_type(points, codes(batch), pd.Categorical(label)).dropna()
    return float(np.average(table["mixing"], weights=table["cells"])) if len(table) else np.nan


def own_batch(points: np.ndarray, batch: np.ndarray) -> float:
    """The share of neighbours that come from a cell's own batch."""
    return float((batch[neighbours(points)] == batch[:, None]).mean())


def order_kept(points: np.ndarray, time: np.ndarray) -> float:
    """The rank correlation of the cells' distances with their gaps in time, in pairs drawn at random."""
    one, other = np.random.default_rng(0).integers(len(time), size=(2, 20_000))
    return float(spearmanr(np.linalg.norm(points[one] - points[other], axis=1), np.abs(time[one] - time[other]))[0])


def neighbour_leak(points: np.ndarray, batch: Any, label: Any) -> float:
    return scores.neighbourhoods(points, codes(batch), codes(label))[0]


def detected_everywhere(values: Any, batch: Any) -> np.ndarray:
    """A gene that one batch lacks gives that batch away, and no method should fill it in."""
    return pd.DataFrame(dense(values) != 0).groupby(codes(batch)).any().all().to_numpy()


def stray_markers(before: Any, after: Any, label: Any) -> float:
    """The largest rise of a marker in a cell type with under a third of its level, as a share of that level.

    The markers are each type's five genes with the largest lead over the other types' median.
    """
    members = pd.get_dummies(np.asarray(label), dtype=np.float32).loc[:, lambda table: table.sum() >= 50]
    was, now = ((members / members.sum()).to_numpy().T @ values for values in (before, after))
    markers = np.unique(np.argsort(was - np.median(was, axis=0))[:, -5:])
    level = was[:, markers].max(axis=0)
    was, now = was[:, markers] / level, now[:, markers] / level
    return float(np.max(now - was, where=was < 1 / 3, initial=0))
