"""Test genes, and the numbers of cells, on the raw values."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import natsorted

from .._anndata.described import description_of
from .._anndata.inputs import Names, check_raw, matrix_of, obs_columns, source_of
from .._anndata.tested import factors_of, log2_of, roles_of
from .._design.columns import labels
from .._inference.abundance import abundance_tests
from .._inference.design import Plan, Roles
from .._inference.tests import tests_of
from .._runtime.messages import listed, log, warn
from .._runtime.spelling import arg

FEWEST_CELLS = 10  # of a sample in a group


def _with_enough_cells(obs: pd.DataFrame, roles: Roles) -> pd.DataFrame:
    specimen = roles.specimens(obs, roles.donors[0])
    kept = obs[np.bincount(specimen)[specimen] >= FEWEST_CELLS]
    if not len(kept):
        raise ValueError(f"No value of {roles.donors[0]!r} has {FEWEST_CELLS} cells in one condition.")
    return kept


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
    kind: str = "auto",
    size_factors: str | None = None,
) -> pd.DataFrame:
    """Test each gene for a difference between conditions, on the raw values.

    One mixed model serves any design: subjects, specimens that were run more than once, and batches are random
    effects. Counts get precision weights, as in voom. With one variance, the statistics are limma's.

    Parameters
    ----------
    adata
        Samples or cells x genes, not corrected.
    condition
        The obs column to test: groups, or a continuous covariate. Three or more groups get one F-test, and
        `"group:sex"` tests an interaction. A row without a value is left out, as is "NA" or "unknown" unless
        `contrast` names it.
    batch_key
        The obs column or columns that hold the batch. Samples without one count as one further batch.
    covariates
        Further obs columns to adjust for, such as age, or those from `factors`; or a formula: `"~ age * sex"`.
    sample_key
        For cells: the obs column of their donor or sample. A donor with cells in both conditions is paired.
    groupby
        An obs column, such as the cell type, in each of whose groups to test. A sample needs ten cells there.
    layer
        The layer to test, instead of `X`.
    contrast
        The tested group, and its reference. With two groups, the default tests the second against the first.
        Other groups help to estimate the batches, and have a variance of their own.
    subject_key
        The obs column of the subject, where some gave several samples.
    scale, kind, size_factors
        As for `pp.confounded`. Give size factors, as from spike-ins, where most genes change.

    Returns
    -------
    A row per gene, and per `group` if there are any, in the order of `p_value`. A gene with too few values has NaN.
    `attrs["design"]` states the design.

    `log2_fold_change`, `standard_error`
        Of the tested group over its reference, or per unit. In an F-test, of the largest change from the first group.
    `statistic`, `p_value`, `q_value`
        The moderated t or F, its p-value, and Benjamini and Hochberg's within the group.
    `mean_expression`
        The mean log2 value, of counts at the usual depth.
    `n_tested`, `n_reference`
        The subjects with a value in each group, or the samples if no subject is named.
    """
    matrix = matrix_of(adata, layer)
    check_raw(adata, layer)
    description = description_of(adata, layer, kind=kind, scale=scale)
    if sample_key is None:
        description.check_certain()
    if description.is_cells and sample_key is None and subject_key is None:
        raise ValueError(
            f"These look like single cells, which are no replicates. Name their donor with {arg('sample_key')}, or "
            f"give {arg('kind', 'bulk')} if they aren't."
        )
    factors = factors_of(adata, size_factors, description)
    donors = sample_key, subject_key
    obs, roles = roles_of(adata, condition, contrast, batch_key=batch_key, covariates=covariates, donors=donors)
    weights = matrix_of(adata, "weights") if "weights" in source_of(adata) else None
    group = np.full(len(obs), "") if groupby is None else labels(obs_columns(adata, groupby)[groupby])[obs.index]
    tables, statements, refusals = {}, {}, {}
    for name in natsorted(pd.Series(group).dropna().unique()):
        try:
            own = _with_enough_cells(obs[group == name], roles) if description.is_cells else obs[group == name]
            plan = Plan.of(own, roles, are_cells=description.is_cells)
        except ValueError as refusal:
            refusals[name] = refusal
            continue
        rows = own.index.to_numpy()
        sizes = None if factors is None else factors[rows]
        if description.is_cells:
            table = tests_of(description.scale.log2_of_sums(matrix[rows], plan.summing, sizes), plan, are_sums=True)
        else:
            logs = log2_of(matrix[rows], adata.obs_names[rows], description, sizes)
            table = tests_of(logs, plan, None if weights is None else weights[rows])
        tables[name] = table.set_axis(adata.var_names).sort_values("p_value", kind="stable")
        statements[name] = f"{name}: " * (groupby is not None) + plan.statement
    if not tables:
        raise next(iter(refusals.values()), ValueError(f"{groupby or condition!r} has no value."))
    if refusals:
        warn(f"{listed(refusals)} can't be tested. {next(iter(refusals.values()))}")
    table = pd.concat(tables, names=["group", "gene"]).reset_index().drop(columns=["group"] * (groupby is None))
    table.attrs["design"] = "\n".join([str(description), *statements.values()])
    log.info(table.attrs["design"])
    is_one_sided = (table["n_tested"] > 0) != (table["n_reference"] > 0)
    if description.scale.zero_is_missing and len(off := table["gene"][is_one_sided & table["p_value"].isna()]):
        warn(
            f"{listed(off)} can't be tested, as one group has only zeros, which are taken as not measured. They may be "
            "switched off there. If a zero means that no read was counted, test the counts."
        )
    if description.is_cells and description.scale.is_centred:
        warn("The values are centred, so the fold changes are in their own unit. For log2, test the counts or logs.")
    return table


def abundance(
    adata: AnnData,
    condition: str,
    groupby: str,
    *,
    sample_key: str,
    batch_key: Names | None = None,
    covariates: Names = (),
    subject_key: str | None = None,
    contrast: Sequence[object] | None = None,
) -> pd.DataFrame:
    """Test each cell type for a change in number, by the model of `differential`.

    Counts of cells show only shares, so most types are taken to be unchanged, and each is compared with those. One
    type's rise then makes no other a hit.

    Parameters
    ----------
    adata
        Cells. Only `obs` is read.
    groupby
        The obs column of the cell type. A cell without one is left out.
    condition, sample_key, batch_key, covariates, subject_key, contrast
        As for `differential`.

    Returns
    -------
    A row for each type, named in `group`, with the columns of `differential`. It has the type's `mean_share` of the
    cells in place of an expression.
    """
    donors = sample_key, subject_key
    obs, roles = roles_of(adata, condition, contrast, batch_key=batch_key, covariates=covariates, donors=donors)
    types = pd.Series(labels(obs_columns(adata, groupby)[groupby]))
    obs = _with_enough_cells(obs[types.notna()[obs.index]], roles)
    members = pd.get_dummies(types[obs.index].cat.remove_unused_categories())
    if not 2 <= members.shape[1] <= len(obs) / 2:
        raise ValueError(f"{groupby!r} has {members.shape[1]:,} values. Name a column of several cell types.")
    plan = Plan.of(obs, roles, are_cells=True)
    table = abundance_tests(plan.summing @ members.to_numpy(np.float32), plan)
    table.insert(0, "group", members.columns.astype(str))
    table = table.sort_values("p_value", kind="stable").reset_index(drop=True)
    table.attrs["design"] = plan.statement
    log.info(plan.statement)
    return table
