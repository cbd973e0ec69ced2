"""Take checked inputs out of an AnnData."""

from collections.abc import Sequence

import pandas as pd
from anndata import AnnData

from ._design import Design, as_columns, as_names
from ._matrix import Matrix, as_matrix, check_finite
from ._messages import require

Names = str | Sequence[str]


def matrix_of(adata: AnnData, layer: str | None) -> Matrix:
    if not isinstance(adata, AnnData):
        raise TypeError(f"Expected an AnnData, not a {type(adata).__name__}. For arrays, use pyconfounded.Confounded.")
    if layer is not None:
        require(layer, adata.layers, "layer")
    elif adata.X is None:
        raise ValueError("The AnnData has no X. Name a layer with `layer=`.")
    matrix = as_matrix(adata.X if layer is None else adata.layers[layer])
    check_finite(matrix)
    return matrix


def obs_columns(adata: AnnData, names: Names | None) -> pd.DataFrame:
    for name in as_names(names):
        require(name, adata.obs.columns, "obs column")
    return as_columns(adata.obs[as_names(names)], "obs", adata.n_obs)


def design_of(adata: AnnData, batch_key: Names, protect: Names = (), remove: Names = ()) -> Design:
    if not as_names(batch_key):
        raise ValueError("`batch_key` must name at least one obs column.")
    return Design(*(obs_columns(adata, names) for names in (batch_key, protect, remove)))
