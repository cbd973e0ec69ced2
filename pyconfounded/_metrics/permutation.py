"""A permutation test for a batch effect.

The statistics are the shares of variance that the batch explains, after the strata, in the scaled genes and in their
absolute residuals. The first shows a shift, and the second a change of spread. Each is standardised by its null, and
the larger counts. The null shuffles the batch within strata, so a difference in composition is no effect.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils.extmath import randomized_svd

from .variance import indicators, residuals, scaled

DRAWS = 2000
COMPONENTS = 100  # the test sees this many, which is all of them in a small study
LEVEL = 0.05


@dataclass
class BatchTest:
    p_value: float
    arrangements: int  # distinct ones that were tried; the least possible p is one over this

    @property
    def found(self) -> bool:
        return self.p_value <= LEVEL

    @property
    def can_tell(self) -> bool:
        return self.arrangements * LEVEL >= 1


def _arrangements(batch: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The batch itself, then distinct shuffles of it. Two that only swap the batches' names are one."""
    shuffles = np.tile(batch, (DRAWS, 1))
    for rows in pd.Series(strata).groupby(strata).indices.values():
        shuffles[1:, rows] = rng.permuted(shuffles[1:, rows], axis=1)
    return shuffles[~pd.Series([pd.factorize(row)[0].tobytes() for row in shuffles]).duplicated()]


def batch_test(values: np.ndarray, batch: np.ndarray, strata: np.ndarray, amounts: np.ndarray, seed: int) -> BatchTest:
    """`amounts` has a column for each continuous covariate, whose linear effect is no batch effect either."""
    design = np.hstack([indicators(strata), amounts])
    shift = scaled(values.astype(float), design)
    parts = shift, scaled(np.abs(shift), design)
    shuffles, count = _arrangements(batch, strata, np.random.default_rng(seed)), len(batch)
    members = residuals(indicators(batch), indicators(strata))
    precision = np.linalg.pinv(members.T @ members, 1e-8)  # every shuffle has the same cross-table, and so this

    def explained(points: np.ndarray, codes: np.ndarray) -> np.ndarray:
        sums = sp.csc_array((np.ones(count), codes, np.arange(count + 1))) @ points
        return (sums * (precision @ sums)).sum(0)

    factors = (randomized_svd(part, min(COMPONENTS, *part.shape), random_state=seed) for part in parts)
    points = np.hstack([left * sizes for left, sizes, _ in factors])
    null = np.array([explained(points, codes).reshape(2, -1).sum(1) for codes in shuffles])
    scores = ((null - null.mean(0)) / (null.std(0) + 1e-6 * null.mean(0) + 1e-30)).max(1)
    return BatchTest(float((scores >= scores[0] - 1e-6).mean()), len(shuffles))
