"""Choose the bounded sample that a model is fitted on."""

import numpy as np

from .design import Design
from .matrix import Matrix

FIT_ROWS = 16_000
ADAPT_ROWS = 4_000  # the 1,500 anchors that they are compared with bound the precision anyway
FIT_ROWS_PER_BATCH = 80
FIT_VALUES = 2**27


def covering_sample(groups: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Sorted positions of about `size` rows. Small groups are taken whole, and large ones share the rest equally."""
    if len(groups) <= size:
        return np.arange(len(groups))
    sizes = np.bincount(groups)
    ordered = np.sort(sizes)
    fair_shares = (size - (ordered.cumsum() - ordered)) // np.arange(len(ordered), 0, -1)
    cap = max(fair_shares[np.argmax(ordered > fair_shares)], 2)
    order = np.lexsort((rng.random(len(groups)), groups))
    place = np.arange(len(groups)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return np.sort(order[place < cap])


def sample_rows(matrix: Matrix, design: Design, seed: int, size: int | None = None) -> np.ndarray:
    """A bounded sample that covers every batch."""
    batch = design.combined()
    size = min(
        max(size or FIT_ROWS, FIT_ROWS_PER_BATCH * len(batch.categories)), max(FIT_VALUES // matrix.shape[1], 1000)
    )
    return covering_sample(batch.codes.astype(int), size, np.random.default_rng(seed))


def fit_rows(matrix: Matrix, design: Design, seed: int) -> np.ndarray:
    """That sample, without empty rows where their batch has others."""
    batch, rows = design.combined(), sample_rows(matrix, design, seed)
    filled = np.asarray((abs(matrix[rows]) > 0).sum(1)).ravel() > 0
    return rows[filled | ~np.isin(batch.codes[rows], batch.codes[rows[filled]])]
