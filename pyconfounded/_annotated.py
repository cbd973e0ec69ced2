"""Take checked inputs out of an AnnData, and put results in."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from . import __version__
from ._design import Design, as_columns, as_names
from ._matrix import Lazy, Matrix, as_matrix, check_finite, is_lazy, loaded
from ._messages import require

Names = str | Sequence[str]
UNS_VERSION = 1


def matrix_of(adata: AnnData, layer: str | None, *, lazy: bool = False) -> Matrix:
    """With `lazy`, a matrix on disk or in dask stays there."""
    if not isinstance(adata, AnnData):
        raise TypeError(f"Expected an AnnData, not a {type(adata).__name__}. For arrays, use pyconfounded.Confounded.")
    if layer is not None:
        require(layer, adata.layers, "layer")
    elif adata.X is None:
        raise ValueError("The AnnData has no X. Name a layer with `layer=`.")
    matrix = as_matrix(adata.X if layer is None else adata.layers[layer])
    check_finite(matrix)
    return matrix if lazy else loaded(matrix)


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
        require(name, adata.obs.columns, "obs column")
    return as_columns(adata.obs[as_names(names)], "obs", adata.n_obs)


def design_of(adata: AnnData, batch_key: Names, protect: Names = (), remove: Names = ()) -> Design:
    if not as_names(batch_key):
        raise ValueError("`batch_key` must name at least one obs column.")
    return Design(*(obs_columns(adata, names) for names in (batch_key, protect, remove)))


def check_key(key: str, layer: str | None) -> None:
    if not key or "/" in key or key == layer:
        raise ValueError("`key_added` must be a name without a slash, and not that of the input layer.")


def record(params: dict[str, Any], **results: Any) -> dict[str, Any]:
    """An `uns` entry. Older anndata can't store None, so settings that were not given are left out."""
    given = {name: value for name, value in params.items() if value is not None}
    return {"version": UNS_VERSION, "package_version": __version__, "params": given, **results}


def corrections(adata: AnnData) -> list[str]:
    """The layers that this package wrote."""
    entries = {name: entry for name, entry in adata.uns.items() if isinstance(entry, dict)}
    return [name for name, entry in entries.items() if name in adata.layers and "package_version" in entry]
