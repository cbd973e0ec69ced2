"""Moderated t-tests of a linear model for each gene (Smyth 2004), as limma's `lmFit` and `eBayes` give them."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from .._stats.moderation import VariancePrior


class Tests(NamedTuple):
    """Each has a value per gene, and NaN for one that can't be tested."""

    log2_fold_change: np.ndarray
    statistic: np.ndarray
    p_value: np.ndarray


def _least_squares(logs: np.ndarray, design: np.ndarray) -> np.ndarray:
    """(The last column's slope, its unscaled variance, the residual variance, its degrees of freedom) x genes."""
    others = design[:, :-1]
    both = np.column_stack([design[:, -1], logs])
    slopes, _, rank, _ = np.linalg.lstsq(others, both, rcond=1e-9)
    tested, residuals = np.hsplit(both - others @ slopes, [1])
    size = float(np.square(tested).sum())
    dof = len(design) - rank - 1
    if dof < 1 or size <= 1e-12 * np.square(design[:, -1]).sum():
        return np.full((4, logs.shape[1]), np.nan)
    slope = tested[:, 0] @ residuals / size
    variance = np.square(residuals - tested * slope).sum(axis=0) / dof
    return np.stack(np.broadcast_arrays(slope, 1 / size, variance, dof))


def moderated_tests(logs: np.ndarray, design: np.ndarray) -> Tests:
    """Of the design's last column. `logs` is samples x genes, and may have missing values."""
    fits = np.full((4, logs.shape[1]), np.nan)
    patterns, pattern = np.unique(~np.isnan(logs), axis=1, return_inverse=True)
    for code, rows in enumerate(patterns.T):
        genes = pattern.ravel() == code
        if rows.any():
            fits[:, genes] = _least_squares(logs[np.ix_(rows, genes)], design[rows])
    fits[:, np.fmax.reduce(logs) == np.fmin.reduce(logs)] = np.nan
    slope, unscaled, variance, dof = fits
    known = ~np.isnan(slope)
    prior = VariancePrior.fit(variance[known], dof[known])
    statistic = slope / np.sqrt(unscaled * prior(variance, dof))
    return Tests(slope, statistic, 2 * stats.t.sf(np.abs(statistic), np.minimum(dof + prior.dof, dof[known].sum())))
