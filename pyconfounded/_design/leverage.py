"""Find the rows that would own a coefficient.

Any coefficient is a weighted sum of the rows. A row with the leverage h can make up h of its variance, so that the
coefficient follows that person's profile at a correlation of sqrt(h). Such a row has no part in any fit.

    h = g + (1 - g) a

g is the leverage that the batches and groups give. It is 1 for a row that is alone in one, or is the only link between
two. a is the share of the rest that the amounts take: a spline's columns, a dose, a factor, or the place in the run.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy import linalg, special

MOST = 0.5  # for a; each of two samples has this much of their mean
LUCK = 0.001  # the chance that normal amounts give a small study a row past its bound
CURVE_COSINES = 3  # of a drift curve; these hold four fifths of its prior variance
Run = tuple[np.ndarray, np.ndarray]  # a batch's rows, and their order


def bounded_rows(
    groups: np.ndarray, amounts: np.ndarray, *, runs: Sequence[Run] = (), is_bridge: Any = False
) -> np.ndarray:
    """Marks the rows whose leverage is within the bound.

    `groups` has a column of codes for each batch key and grouping. A bridge may be the only link, as the
    difference between its two runs is no one's profile.
    """
    groups = groups.astype(int)
    is_shared = np.ones(len(groups), bool)
    for codes in groups.T:
        is_shared &= np.bincount(codes)[codes] > 1
    if not is_shared.all() or not groups.size:
        return is_shared
    of_groups, inside = _within_groups(groups, amounts)
    is_link = of_groups > 1 - 1e-6
    is_bounded = ~_exceeds(inside, 1 - of_groups) & (~is_link | is_bridge)
    for rows, order in runs:
        waves = np.cos(np.pi * np.outer((order - order.min()) / (np.ptp(order) or 1), range(1, CURVE_COSINES + 1)))
        is_bounded[rows] &= ~_exceeds(waves - waves.mean(axis=0), np.full(len(rows), 1 - 1 / len(rows)))
    return is_bounded


def _within_groups(groups: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """g, and the amounts less what the groups explain."""
    cell = np.zeros(len(groups), int)
    for codes in groups.T:
        _, first, cell = np.unique(cell * (codes.max() + 1) + codes, return_index=True, return_inverse=True)
    sizes = np.bincount(cell)
    if not amounts.shape[1] and sizes.min() > 1:  # then g is a half at most, which is all that matters
        return 1 / sizes[cell], amounts
    cells = sp.hstack([sp.eye_array(codes.max() + 1, format="csr")[codes[first]] for codes in groups.T], format="csr")
    solver = cells @ linalg.pinvh((cells.T @ (cells * sizes[:, None])).toarray(), rtol=1e-11)
    indicators = cells[cell]
    return (cells * solver).sum(axis=1)[cell], amounts - (solver @ (indicators.T @ amounts))[cell]


def _exceeds(columns: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Whether a is over a half, and over what luck gives: for normal amounts it has a beta distribution."""
    basis, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    basis = basis[:, sizes > 1e-6 * len(columns) ** 0.5]
    rank = basis.shape[1]
    dof = round(free.sum()) - rank
    if not rank or dof < 1:
        return np.zeros(len(columns), bool)
    bound = max(MOST, special.betainccinv(rank / 2, dof / 2, LUCK / len(columns)))
    return np.square(basis).sum(axis=1) > bound * free + 1e-6
