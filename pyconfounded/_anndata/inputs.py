"""Take checked inputs out of an AnnData."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._design.columns import as_columns, as_names, labels
from .._design.design import NO_KEY, UNKNOWN, Design, is_missing, one_batch, with_unknown_batches
from .._design.formula import columns_of, terms_of
from .._io import stores
from .._matrix.lazy import Lazy, as_matrix, is_dask, is_lazy
from .._matrix.memory import loaded
from .._matrix.values import Matrix, check_finite, dense_rows
from .._numerics import blocks
from .._runtime.messages import require
from .._runtime.spelling import arg, phrase
from .entries import corrections

Names = str | Sequence[str]


def check_annotated(adata: object) -> None:
    if isinstance(modalities := getattr(adata, "mod", None), Mapping):
        name = "rna" if "rna" in modalities else next(iter(modalities), "rna")
        raise TypeError(
            f"A MuData holds several AnnDatas. Give one, as in pc.pp.confounded(mdata[{name!r}], ...), with the batch "
            "in its obs."
        )
    if not isinstance(adata, AnnData):
        raise TypeError(
            f"Expected an AnnData, not a {type(adata).__name__}. To correct arrays, use pyconfounded.Confounded."
        )


def source_of(adata: AnnData) -> dict[str, str]:
    """What the container that it was read from holds: a `name`, and any `kind` and `scale`."""
    return adata.uns.get(stores.SOURCE, {})


def matrix_of(adata: AnnData, layer: str | None, *, lazy: bool = False) -> Matrix:
    """With `lazy`, a matrix on disk or in dask stays there."""
    check_annotated(adata)
    if layer is not None:
        require(layer, adata.layers, "layer")
    elif adata.X is None and adata.raw is not None:
        raise ValueError("The AnnData has its values in .raw alone. Take them out first: adata = adata.raw.to_adata().")
    elif adata.X is None:
        raise ValueError(f"The AnnData has no X. Name a layer with {arg('layer')}.")
    matrix = as_matrix(adata.X if layer is None else adata.layers[layer])
    check_finite(matrix)
    return matrix if lazy else loaded(matrix)


def embedding_of(adata: AnnData, name: str) -> np.ndarray:
    require(name, adata.obsm, "embedding")
    points = dense_rows(loaded(as_matrix(adata.obsm[name])), slice(None))
    if not np.isfinite(points).all():
        raise ValueError(
            f"The embedding {name!r} has missing or infinite values. Drop those samples, or compute it again."
        )
    return points


def rows_of(adata: AnnData, rows: np.ndarray) -> AnnData:
    """A copy in memory of some samples, wherever the matrices are."""

    def part(matrix: Any) -> Any:
        if isinstance(matrix, pd.DataFrame):
            return matrix.iloc[rows]
        return (Lazy(matrix, checked=False) if is_lazy(matrix) else matrix)[rows]

    layers, obsm = ({k: part(v) for k, v in parts.items() if k is not None} for parts in (adata.layers, adata.obsm))
    with warnings.catch_warnings(action="ignore"):  # of names that repeat
        obs, values = adata.obs.iloc[rows].copy(), None if adata.X is None else part(adata.X)
        return AnnData(values, obs, adata.var.copy(), dict(adata.uns), obsm=obsm, layers=layers)


def obs_columns(adata: AnnData, names: Names | None) -> pd.DataFrame:
    for name in as_names(names):
        require(name, adata.obs.columns, phrase("obs column", cli="column", r="column"))
    return as_columns(adata.obs[as_names(names)], "obs", adata.n_obs)


def design_of(
    adata: AnnData,
    batch_key: Names | None,
    protect: Names = (),
    remove: Names = (),
    replicates: Names | None = None,
    order: Names | None = None,
    size_factors: Names | None = None,
    labels: Names | None = None,
    *,
    to_correct: bool = False,
) -> Design:
    """`to_correct` allows samples without a batch, and no batch key at all."""
    batch = obs_columns(adata, [name for name in as_names(batch_key) if name != NO_KEY])
    if to_correct:
        batch = with_unknown_batches(batch) if batch.shape[1] else one_batch(adata.n_obs)
    if not batch.shape[1]:
        raise ValueError(f"{arg('batch_key')} must name at least one column.")
    terms, removed_terms = (terms_of(given, adata.obs.columns) for given in (protect, remove))
    return Design(
        batch=batch,
        protect=obs_columns(adata, columns_of(terms)),
        remove=obs_columns(adata, columns_of(removed_terms)),
        replicates=obs_columns(adata, replicates),
        order=obs_columns(adata, order),
        size_factors=obs_columns(adata, size_factors),
        labels=obs_columns(adata, labels),
        terms=[str(term) for term in terms],
        removed_terms=[str(term) for term in removed_terms],
    )


def known_columns(adata: AnnData, names: list[str], batch_key: Names | None, rows: Any = slice(None)) -> pd.DataFrame:
    """Columns without missing values. Samples without a batch share a further one."""
    columns = obs_columns(adata, list(dict.fromkeys(names))).iloc[rows].copy()
    for name in as_names(batch_key):
        columns[name] = np.where(is_missing(columns[name]), UNKNOWN, np.asarray(labels(columns[name]), object))
    return Design(columns.reset_index(drop=True)).batch.set_axis(columns.index)


def check_raw(adata: AnnData, layer: str | None) -> None:
    """Refuse corrected values, also where they were copied to `X` or to another layer."""
    given = matrix_of(adata, layer)
    for name in corrections(adata):
        moved = adata.uns[name].get("diagnostics", {}).get("moved", 1)
        if name == layer or (moved and _are_equal(given, matrix_of(adata, name))):
            raise ValueError(
                f"These are the corrected values of {name!r}. A test would take the batch effect as known, and give "
                f"too many hits. Give the raw values, with {arg('batch_key')}."
            )


def _are_equal(first: Matrix, second: Matrix) -> bool:
    return all(
        np.array_equal(dense_rows(first, rows), dense_rows(second, rows), equal_nan=True)
        for rows in blocks.row_blocks(first.shape)
    )


def files_of(adata: AnnData) -> list[Path]:
    """The files in which any part of `adata` lies."""
    parts = [*(getattr(adata, part).values() for part in ("layers", "obsm", "varm", "obsp", "varp"))]
    matrices = [adata.X, None if adata.raw is None else adata.raw.X, *chain(*parts)]
    return [*filter(None, [adata.filename]), *chain(*map(stores.source_files, matrices))]


def copy_of(adata: AnnData) -> AnnData:
    """A copy whose matrices are in memory, or lazy in dask where they were."""
    on_disk = [matrix for matrix in (adata.X, *adata.layers.values()) if is_lazy(matrix) and not is_dask(matrix)]
    return adata.to_memory(copy=True) if adata.isbacked or on_disk else adata.copy()


def feature_kinds(adata: AnnData) -> list[int] | None:
    """A code for each feature, where 10x's column names several kinds, such as genes and antibodies."""
    if "feature_types" not in adata.var or adata.var["feature_types"].nunique() < 2:
        return None
    return pd.factorize(adata.var["feature_types"])[0].tolist()
