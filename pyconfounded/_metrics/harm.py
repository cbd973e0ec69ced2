"""Whether a correction took biology away.

The axes along which samples vary inside batches can't be a batch's effect, so a sample's place on them, before any
correction, stands for its state. After a sound correction its neighbours are still in states near its own. Each score
is the mean squared distance in state to the new neighbours, less two standard errors: 0 if it is as before, and 1 if it
is that of random samples.
"""

import numpy as np
import pandas as pd
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils.extmath import randomized_svd

from .variance import indicators, residuals

AXES = 10
NEIGHBOURS = 15
# Past these, a method over-corrects. Merging counts sooner, as merging a few of the batches already spoils a study.
LIMITS = {"structure_lost": 0.25, "states_merged": 0.15, "labels_lost": 0.25}


def states(values: np.ndarray, batch: np.ndarray, label: np.ndarray, seed: int, *, same: bool) -> np.ndarray:
    """Each sample's place on the leading axes of what varies inside batches, or between labels.

    Gaps between batches among samples of one label are taken out with `same`, or if the labels explain more than those
    gaps do. Otherwise the labels don't describe the biology, and such a gap may be a part of it.
    """
    members, kinds = indicators(batch), indicators(label)
    inside = residuals(members, kinds)
    shifted = values - values.mean(0) - inside @ (np.linalg.pinv(inside, 1e-8) @ values)
    between = shifted - residuals(shifted, kinds)
    rank = min(AXES, max(len(values) // 4, 1), values.shape[1])
    axes = randomized_svd(between + residuals(values, np.hstack([members, kinds])), rank, random_state=seed)[2]
    labelled = np.square(between @ axes.T).sum() > ((values - shifted) @ axes.T).var(0).sum() * len(values)
    return (shifted if same or labelled else values) @ axes.T


def _nearest(points: np.ndarray, allowed: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a sample and one of its nearest others."""
    distances = euclidean_distances(points)
    np.fill_diagonal(distances, np.inf)
    distances = distances if allowed is None else np.where(allowed, distances, np.inf)
    count = int(np.clip(len(points) // 12, 1, NEIGHBOURS))
    nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
    rows, places = np.nonzero(np.isfinite(np.take_along_axis(distances, nearest, 1)))
    return rows, nearest[rows, places]


def _means(pairs: tuple[np.ndarray, np.ndarray], table: np.ndarray) -> pd.Series:
    return pd.Series(table[pairs]).groupby(pairs[0]).mean()


def _surely(changes: pd.Series, unit: float = 1.0) -> float:
    return float(np.clip((changes.mean() - 2 * changes.sem()) / max(unit, 1e-30), 0, 1))


def harms(
    state: np.ndarray, before: np.ndarray, after: np.ndarray, batch: np.ndarray, label: np.ndarray | None
) -> dict[str, float]:
    """The scores of `LIMITS`, from the samples' points before and after a correction.

    `labels_lost` is the largest fall, over the labels, in the share of neighbours that have a sample's label.
    """
    gaps, own = euclidean_distances(state, squared=True), batch[:, None] == batch
    near, inside = (_means(_nearest(points, own), gaps) for points in (before, after))
    anywhere, others, least = _nearest(after), ~np.eye(len(batch), dtype=bool), near.mean() / 2
    falls = [np.nan]
    if label is not None:
        alike = label[:, None] == label
        change = _means(_nearest(before), alike) - _means(anywhere, alike)
        falls = [_surely(part) for _, part in change.groupby(label) if len(part) >= 3] or falls
    return {
        "structure_lost": _surely(inside - near, max(gaps[own & others].mean() - near.mean(), least)),
        "states_merged": _surely(_means(anywhere, gaps) - inside, max(gaps[others].mean() - near.mean(), least)),
        "labels_lost": max(falls),
    }
