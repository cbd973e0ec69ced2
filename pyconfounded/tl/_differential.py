"""Test genes on the raw values, with a design that fits the study."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from natsort import natsorted
from scipy.stats import false_discovery_control

from .._anndata.inputs import Names, check_raw, known_columns, matrix_of, obs_columns
from .._anndata.logs import is_cells, log2_values
from .._data import profile
from .._design.columns import as_names, is_continuous, label, labels
from .._inference.counts import count_tests
from .._inference.design import Contrast, Plan
from .._inference.linear import Tests, moderated_tests
from .._matrix.values import Matrix
from .._runtime.messages import listed, log, require, warn
from .._runtime.spelling import arg

FEWEST_CELLS = 10  # of a sample in a group


def _contrast(condition: pd.Series, asked: Sequence[object] | None) -> Contrast:
    name = str(condition.name)
    if asked is None and is_continuous(condition):
        return Contrast(name, None)
    is_categorical = isinstance(condition.dtype, pd.CategoricalDtype)
    found = condition.cat.remove_unused_categories().cat.categories if is_categorical else natsorted(condition.unique())
    groups = list(map(label, found))
    if asked is None and len(groups) == 2:
        return Contrast(name, (groups[1], groups[0]))
    levels = [label(level) for level in as_names(asked)]
    if len(set(levels)) != 2 or len(levels) != 2:
        raise ValueError(
            f"{name!r} has the groups {listed(groups)}. Name the tested one and its reference with {arg('contrast')}."
        )
    for level in levels:
        require(level, groups, f"group of {name!r} called")
    return Contrast(name, (levels[0], levels[1]))


def _tests(matrix: Matrix, plan: Plan, scale: str, *, cells: bool) -> Tests:
    def summed(values: Matrix) -> np.ndarray:
        sums = plan.summing @ values
        return sums.toarray() if sp.issparse(sums) else sums

    if scale == "counts":
        return count_tests(summed(matrix), plan.design)
    if cells and scale == "log":
        means = summed(matrix.expm1() if sp.issparse(matrix) else np.expm1(matrix)) / plan.summing.sum(axis=1)[:, None]
        return moderated_tests(np.log2(1 + means), plan.design)
    logs = log2_values(matrix, scale)
    counts = summed(~np.isnan(logs))
    return moderated_tests(summed(np.nan_to_num(logs)) / np.where(counts, counts, np.nan), plan.design)


def _table(tests: Tests, genes: pd.Index) -> pd.DataFrame:
    table = pd.DataFrame({"gene": genes, **tests._asdict(), "q_value": np.nan})
    tested = table["p_value"].notna()
    table.loc[tested, "q_value"] = false_discovery_control(table["p_value"][tested])
    return table.sort_values("p_value", kind="stable")


def _statement(plan: Plan, contrast: Contrast, scale: str, sample_key: str | None) -> str:
    model = "a negative binomial model of the counts" if scale == "counts" else "moderated t-tests on the log values"
    unit = plan.replicates or sample_key
    replicates = "samples" if unit is None else f"{'sums' if scale == 'counts' else 'means'} by {unit!r}"
    if plan.replicates is None and sample_key is not None:
        replicates += f" and {contrast.name!r}"
    adjusted = f", adjusted for {listed(plan.blocks, 10)}" if plan.blocks else ""
    return f"Tested {contrast} with {model}{adjusted}. The replicates are {len(plan.design):,} {replicates}."


def differential(
    adata: AnnData,
    condition: str,
    batch_key: Names | None = None,
    covariates: Names = (),
    sample_key: str | None = None,
    groupby: str | None = None,
    layer: str | None = None,
    *,
    contrast: Sequence[object] | None = None,
    subject_key: str | None = None,
    scale: str = "auto",
) -> pd.DataFrame:
    """Test each gene for a difference between conditions, on the raw values.

    The design follows from the data, and the log states it. A batch or subject that holds several conditions is a
    covariate. If each holds one condition, they are the replicates, and their samples are summed or averaged.
    Counts get PyDESeq2's model, and other values limma's moderated t-test.

    Parameters
    ----------
    adata
        Samples or cells x genes, not corrected.
    condition
        The obs column to test: groups, or a continuous covariate.
    batch_key
        The obs column or columns that hold the batch. Samples without one count as one further batch.
    covariates
        Further obs columns to adjust for, such as age, or those from `factors`.
    sample_key
        For cells: the obs column of their donor or sample. A donor with cells in both conditions is paired.
    groupby
        An obs column, such as the cell type, in each of whose groups to test. A sample needs ten cells there.
    layer
        The layer to test, instead of `X`.
    contrast
        The tested group, and its reference. With two groups, the default tests the second against the first.
    subject_key
        The obs column of the subject, where some gave several samples.
    scale
        As for `pp.confounded`. Logs of bulk samples are taken as log2.

    Returns
    -------
    A row per gene, and per group if there are any: `gene`, `log2_fold_change`, `statistic`, `p_value`, and Benjamini
    and Hochberg's `q_value` within the group. A gene with too few values has NaN. `attrs["design"]` states the design.
    """
    matrix = matrix_of(adata, layer)
    check_raw(adata, layer)
    require(scale, profile.SCALES, "scale")
    scale = profile.choose(matrix, scale)
    cells = is_cells(matrix, scale)
    if cells and sample_key is None and subject_key is None:
        raise ValueError(
            f"These look like single cells, which are no replicates. Name their donor with {arg('sample_key')}."
        )
    if scale == "counts" and np.isnan(matrix.sum()):
        raise ValueError("The counts have missing values. Drop those genes, or test their logs.")
    names = [*as_names(batch_key), *as_names(subject_key), *as_names(sample_key)]
    columns = known_columns(adata, list(dict.fromkeys([condition, *names, *as_names(covariates)])), batch_key)
    tested = _contrast(columns[condition], contrast)
    group = pd.Series("", columns.index) if groupby is None else pd.Series(labels(obs_columns(adata, groupby)[groupby]))

    tables, statements, refusals = {}, {}, {}
    for name in natsorted(group.dropna().unique()):
        own = columns[group == name]
        if cells:
            sizes = own.groupby([sample_key or subject_key, condition], observed=True)[condition].transform("size")
            own = own[sizes >= FEWEST_CELLS]
        try:
            if own[condition].nunique() < 2 or not set(tested.levels or ()) <= set(labels(own[condition])):
                raise ValueError(f"A group of {condition!r} has no sample{' with enough cells' * cells}.")
            plan = Plan.of(
                own[condition],
                tested,
                keys=own[list(dict.fromkeys(names))],
                covariates=own[as_names(covariates)],
                sample=sample_key or (subject_key if cells else None),
            )
        except ValueError as refusal:
            refusals[name] = refusal
            continue
        tables[name] = _table(_tests(matrix[own.index.to_numpy()], plan, scale, cells=cells), adata.var_names)
        statements[name] = f"{name}: " * (groupby is not None) + _statement(plan, tested, scale, sample_key)
    if not tables:
        raise next(iter(refusals.values()), ValueError(f"{groupby!r} has no value."))
    if refusals:
        warn(f"{listed(refusals)} can't be tested. {next(iter(refusals.values()))}")
    table = pd.concat(tables, names=["group"]).reset_index("group", drop=groupby is None).reset_index(drop=True)
    table.attrs["design"] = "\n".join(statements.values())
    log.info(table.attrs["design"])
    return table
