"""Moderated tests of a mixed model for each gene. With one variance they are limma's, and for counts voom's."""

import numpy as np
import pandas as pd
from scipy import stats

from .._data.log2 import Log2
from .._stats.mixed import MixedModel, Solution
from .._stats.moderation import VariancePrior
from .design import UNKNOWN_SHARE, Plan

TREND_GENES = 50  # the fewest that each point of the variance's trend rests on
LUCK = 0.01  # the chance that a study has a gene whose variance is taken for an outlier's, though it isn't


def tests_of(logs: Log2, plan: Plan, weights: np.ndarray | None = None, *, are_sums: bool = False) -> pd.DataFrame:
    """A row for each gene, with NaN for one that can't be tested. `weights` are precisions, as `logs.values` lie."""
    is_known = ~np.isnan(logs.values)
    n_tested, n_reference = ((subjects @ is_known > 0).sum(axis=0) for subjects in plan.compared)
    genes = np.flatnonzero(np.fmax.reduce(logs.values) > np.fmin.reduce(logs.values))
    means = np.nansum(logs.values, axis=0) / np.where(is_known.any(axis=0), is_known.sum(axis=0), np.nan)
    table = pd.DataFrame(np.nan, range(len(means)), ["log2_fold_change", "standard_error", "statistic", "p_value"])
    if len(genes):
        values = logs.values.T[genes]
        np.nan_to_num(np.subtract(values, means[genes, None], out=values), copy=False)
        weights = (is_known * (np.float32(1) if weights is None else weights)).T[genes]
        found = _fit(plan.model, values, weights)
        if logs.sizes is not None:
            found = _fit(plan.model, values, weights * _precisions(found, means[genes], logs.sizes, are_sums=are_sums))
        is_tested = (found.unknown.max(axis=1) < UNKNOWN_SHARE) & (found.free.sum(axis=1) > 0.5)
        if is_tested.any():
            table.iloc[genes[is_tested]] = _moderated(Solution(*(entry[is_tested] for entry in found)))
    table[["log2_fold_change", "standard_error"]] /= plan.unit
    tested = table["p_value"].dropna()
    table["q_value"] = pd.Series(stats.false_discovery_control(tested), tested.index, float)
    table = table.assign(standard_error=table.pop("standard_error"), mean_expression=means)
    return table.assign(n_tested=n_tested, n_reference=n_reference)


def _fit(model: MixedModel, values: np.ndarray, weights: np.ndarray) -> Solution:
    return model.with_ratios(values, weights).solve(values, weights)


def _precisions(found: Solution, means: np.ndarray, sizes: np.ndarray, *, are_sums: bool) -> np.ndarray | float:
    """Genes x samples, from the trend of the residuals' root SD over the genes' levels (Law 2014).

    Sums of cells differ vastly in depth, and a deep one is no better a witness of its group. So between sums, only the
    part of a gene's variance that counting gives differs.
    """
    from statsmodels.nonparametric.smoothers_lowess import lowess

    is_known = found.free[:, 0] > UNKNOWN_SHARE
    if is_known.sum() < TREND_GENES:
        return 1.0
    roots = (found.squares[is_known, 0] / found.free[is_known, 0]) ** 0.25
    share = max(0.5, TREND_GENES / len(roots))
    levels, trend = lowess(roots, means[is_known], share, delta=np.ptp(means[is_known]) / 100).T
    expected = found.fitted + means[:, None] + sizes.T
    variances = np.interp(expected, levels, trend).clip(np.median(roots) / 10 + 1e-9) ** 4
    if not are_sums:
        return 1 / variances
    counting = 1 / (np.exp2(expected) + 1) / np.log(2) ** 2
    usual, usual_counting = variances.mean(axis=1, keepdims=True), counting.mean(axis=1, keepdims=True)
    own = np.maximum.reduce([found.squares[:, :1] / found.free[:, :1].clip(UNKNOWN_SHARE), usual, usual_counting])
    return 1 / (usual * (1 + (counting - usual_counting) / own))


def _moderated(found: Solution) -> np.ndarray:
    """Genes x (the largest effect, its standard error, t or F, p).

    A variance that is far too large for the prior, as one outlying value makes it, isn't shrunk.
    """
    genes, columns = found.effects.shape
    prior = VariancePrior.fit(found.variance, found.dof)
    chance = stats.f.sf(found.variance / (prior.variance + 1e-300), found.dof, max(prior.dof, 1e-3))
    prior_dof = np.where(chance * genes < LUCK, 0, prior.dof)
    variance = (prior_dof * prior.variance + found.dof * found.variance) / (prior_dof + found.dof) + 1e-300
    dof = np.minimum(found.dof + prior_dof, found.dof.sum())
    largest = np.abs(found.effects).argmax(axis=1)
    effect = found.effects[range(genes), largest]
    error = np.sqrt(found.covariance[range(genes), largest, largest] * variance)
    squares = (found.effects[:, None] @ np.linalg.solve(found.covariance, found.effects[..., None]))[:, 0, 0]
    ratio = squares / columns / variance
    return np.column_stack([effect, error, effect / error if columns == 1 else ratio, stats.f.sf(ratio, columns, dof)])
