"""Find unknown batches."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import stats

from .._anndata.described import description_of
from .._anndata.entries import entry_of, record
from .._anndata.inputs import Names, known_columns, matrix_of
from .._anndata.tested import factors_of, log2_of
from .._design.checks import check_grouping
from .._design.coding import coded_terms
from .._design.columns import as_names, is_continuous
from .._design.design import is_missing
from .._design.formula import columns_of, terms_of
from .._inference.design import independent
from .._inference.factors import find_factors
from .._matrix.memory import check_memory
from .._options.options import gene_mask
from .._runtime.messages import listed, log
from .._runtime.spelling import arg

KEY = "factors"
LEAST_MEAN_COUNT = 5


def _with_intercept(columns: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(columns)), columns])


def _follows(scores: pd.DataFrame, obs: pd.DataFrame) -> pd.DataFrame:
    """The adjusted R² of each factor on each column that it follows beyond chance."""
    rows = []
    for name, column in obs.items():
        known = ~is_missing(column).to_numpy()
        if column.nunique() < 2 or not (is_continuous(column) or column.nunique() <= known.sum() / 2):
            continue
        design = independent(_with_intercept(coded_terms(["x"], column[known].to_frame("x"))))
        terms, dof = design.shape[1] - 1, known.sum() - design.shape[1]
        if not terms or dof < terms:
            continue
        own = scores[known] - scores[known].mean()
        left = np.square(own - design @ np.linalg.lstsq(design, own, rcond=None)[0]).sum() / np.square(own).sum()
        p_values = stats.f.sf((1 - left) / terms / (left / dof + 1e-30), terms, dof)
        shares = 1 - left * (dof + terms) / dof
        rows += [(factor, str(name), shares[factor]) for factor in scores.columns[p_values < 0.01 / obs.shape[1]]]
    table = pd.DataFrame(rows, columns=["factor", "column", "r_squared"]).astype({"r_squared": float})
    return table.sort_values("r_squared", ascending=False).reset_index(drop=True).rename(index=str)


def _statement(names: list[str], follows: pd.DataFrame) -> str:
    if not names:
        return "Found no unknown batch: what the design leaves looks like noise."
    lines = [f"Found {len(names)} factor{'s' * (len(names) > 1)}. One may be biology that you didn't protect."]
    for name in names:
        own = follows[follows["factor"] == name].head(3)
        if len(own):
            shares = (f"{column!r} ({share:.0%} of its variance)" for column, share in own.iloc[:, 1:].to_numpy())
            lines.append(f"{name} follows {', '.join(shares)}.")
    return "\n".join(lines)


def factors(
    adata: AnnData,
    protect: Names = (),
    batch_key: Names | None = None,
    n: int | None = None,
    control_genes: Any = None,
    layer: str | None = None,
    *,
    scale: str = "auto",
    kind: str = "auto",
    size_factors: str | None = None,
) -> list[str]:
    """Find unknown batches in bulk samples, beyond the known ones.

    Parameters
    ----------
    adata
        Samples x genes.
    protect
        obs columns, or a formula, whose effect is no batch. Name all that you will test.
    batch_key
        The obs column or columns of known batches. Samples without one count as one further batch.
    n
        How many factors. The default takes those that stand out from noise, which may be none.
    control_genes
        Genes that the protected columns don't affect, such as housekeeping genes: names, a boolean array, or the name
        of such a var column. Without them, most genes are taken to be unaffected.
    layer, scale, kind, size_factors
        As for `pp.confounded`.

    Returns
    -------
    The names of the new obs columns, `factor_1` and so on, for `remove` in `pp.confounded` or `covariates` in
    `differential`. They replace those of an earlier call. `uns["factors"]["follows"]` has the other columns of `obs`
    that each one follows.
    """
    matrix = matrix_of(adata, layer)
    check_memory(matrix, dense=True)
    if n is not None and not (isinstance(n, int | np.integer) and n >= 0):
        raise ValueError(f"{arg('n')} must be a whole number from 0.")
    description = description_of(adata, layer, kind=kind, scale=scale)
    description.check_certain()
    if description.is_cells:
        raise ValueError(
            "These look like single cells, whose factors are cell types. Sum each sample's cells first, or give "
            f"{arg('kind', 'bulk')} if they aren't."
        )
    terms = terms_of(protect, adata.obs.columns)
    design = known_columns(adata, [*as_names(batch_key), *columns_of(terms)], batch_key)
    for _, column in design.items():
        check_grouping(column)
    if isinstance(control_genes, str) and control_genes in adata.var:
        control_genes = adata.var[control_genes].to_numpy()
    controls = gene_mask(control_genes, adata.n_vars, adata.var_names, "control_genes")
    logs, _ = log2_of(matrix, adata.obs_names, description, factors_of(adata, size_factors, description))
    used = (~np.isnan(logs)).mean(axis=0) >= 0.5
    if description.scale.keeps_totals:  # the noise of low counts follows the depth, which is no batch
        means = np.asarray(matrix.mean(axis=0)).ravel()
        used &= ~(means < min(LEAST_MEAN_COUNT, np.nanmedian(means)))
    scores = find_factors(
        logs[:, used],
        known=_with_intercept(coded_terms(as_names(batch_key), design)),
        protected=coded_terms(terms, design),
        count=n,
        controls=None if controls is None else np.array(controls)[used],
    )

    names = [f"factor_{at + 1}" for at in range(scores.shape[1])]
    entry = entry_of(adata, KEY)
    obs = adata.obs.drop(columns=[] if entry is None else list(entry["names"]), errors="ignore")
    if taken := [*obs.columns.intersection(names), *([KEY] if KEY in adata.uns and entry is None else [])]:
        raise ValueError(f"The data has its own {listed(taken)}, which the factors would replace. Rename that first.")
    found = pd.DataFrame(scores, obs.index, names)
    follows = _follows(found, obs)
    params = {"protect": as_names(protect), "batch_key": as_names(batch_key), "n": n, "layer": layer}
    params |= {"scale": description.scale.name, "size_factors": size_factors}
    adata.obs = obs.assign(**{name: column.to_numpy() for name, column in found.items()})
    adata.uns[KEY] = record(params, names=names, follows=follows)
    log.info(f"{description}\n{_statement(names, follows)}")
    return names
