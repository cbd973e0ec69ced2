"""Values on their way from R and back."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from .._io.stores import SOURCE


def _matrix(given: Any) -> Any:
    if not isinstance(given, dict):
        return given.T
    return sp.csr_matrix((given["x"], given["i"], given["p"]), tuple(given["dim"][::-1]))


def _column(given: Any) -> Any:
    return pd.Categorical.from_codes(given["codes"], given["levels"]) if isinstance(given, dict) else np.array(given)


def frame(columns: dict[str, Any] | list[Any]) -> pd.DataFrame:
    return pd.DataFrame({name: _column(column) for name, column in dict(columns).items()})


def annotated(data: dict[str, Any]) -> AnnData:
    matrix = _matrix(data["values"])
    obs = frame(data["columns"]).reindex(range(matrix.shape[0])).rename(index=str)
    obs = obs.set_axis(data["samples"]) if data["samples"] else obs
    var = pd.DataFrame(index=data["genes"] or map(str, range(matrix.shape[1])))
    layers = {name: _matrix(layer) for name, layer in dict(data["corrected"]).items()}
    uns = {SOURCE: data["source"]} if data["source"] else {}
    with warnings.catch_warnings(action="ignore"):  # of names that repeat
        return AnnData(matrix, obs, var, uns, layers=layers, obsm=dict(data["embeddings"]))


def plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return {"frame": {str(name): plain(column) for name, column in value.items()}}
    if isinstance(value, pd.Series):
        return (
            value.to_numpy(float if value.dtype.kind != "b" else bool)
            if value.dtype.kind in "biuf"
            else list(map(str, value))
        )
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    return value.item() if isinstance(value, np.generic) else value


def for_r(matrix: Any) -> Any:
    if not sp.issparse(matrix):
        return matrix.T.astype(np.int32 if matrix.dtype == np.int32 else float, copy=False)
    matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
    return {
        "x": matrix.data.astype(float, copy=False),
        "i": matrix.indices.astype(np.int32, copy=False),
        "p": matrix.indptr.astype(np.int32),
    }
