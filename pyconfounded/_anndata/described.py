"""What an AnnData says of its data, and the description that follows."""

import math
from typing import Any

from anndata import AnnData

from .._data.description import BASES, SAID, Claim, Description, describe, telling_rows
from .._options.options import check_choices
from .inputs import matrix_of, source_of


def claims_of(adata: AnnData, layer: str | None) -> list[Claim]:
    source = source_of(adata)
    claims = [Claim(f"the data is {source['name']}", source.get("kind", "auto"), is_of_class=True)] if source else []
    if layer is not None:
        return [*claims, Claim("the layer is called so", scale="counts")] if layer == "counts" else claims
    if isinstance(logged := adata.uns.get("log1p"), dict):
        names = {base: name for name, base in BASES.items()}
        claims.append(Claim('uns["log1p"] says so', scale=names.get(logged.get("base") or math.e, "log")))
    return [*claims, Claim(f"the data is {source['name']}", scale=source["scale"])] if source else claims


def description_of(adata: AnnData, layer: str | None, *, kind: str = "auto", scale: str = "auto") -> Description:
    """For those who test or judge the data."""
    check_choices(kind=kind, scale=scale)
    matrix = matrix_of(adata, layer, lazy=True)
    claims = [Claim(SAID, kind, scale), *claims_of(adata, layer)]
    return describe(matrix[telling_rows(matrix.shape)], claims, rows=adata.n_obs, genes=adata.var_names)


def variable_genes(adata: AnnData) -> Any:
    """The mask that scanpy's `pca` would take."""
    mask = adata.var.get("highly_variable")
    return mask.to_numpy() if mask is not None and mask.dtype == bool and mask.any() else None
