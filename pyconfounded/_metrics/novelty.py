"""How far mapped samples are unlike their counterparts in a reference."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

NEIGHBOURS = 15


def neighbours(points: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
    """The positions of each point's nearest ones in `among`, or among the other points."""
    count = min(NEIGHBOURS, len(points) - 1 if among is None else len(among))
    index = NearestNeighbors(n_neighbors=count).fit(points if among is None else among)
    return index.kneighbors(None if among is None else points, return_distance=False)


def mean_of(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each row of `places`, the mean of those rows of `values`."""
    return sum((values[column] for column in places.T), np.zeros((), values.dtype)) / places.shape[1]


def own_space(values: np.ndarray) -> PCA:
    """Axes of the samples' own, on which a state that the reference lacks still stands apart."""
    return PCA(max(1, min(30, len(values) // 4, values.shape[1])), random_state=0).fit(values)


def familiarity(residuals: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """From 0 to 1, given each sample's genes less its counterparts', and its neighbours among the samples.

    In a known state the residuals are noise. In a new one, neighbours have them in common. A quarter of the samples
    are taken to be known, and set the level.
    """
    common = (mean_of(residuals, alike) * residuals).sum(1) / np.maximum(np.square(residuals).sum(1), 1e-30)
    common = np.maximum(mean_of(common, alike), 1e-3)
    return np.minimum(1, np.quantile(common, 0.25) / common)
