"""R's calls that test genes and find unknown batches."""

from typing import Any

from anndata import AnnData

from .. import tl
from .convert import annotated, frame


def differential(data: dict[str, Any], **options: Any) -> dict[str, Any]:
    table = tl.differential(annotated(data), **options)
    return {"table": table, **table.attrs}


def abundance(columns: dict[str, Any], **options: Any) -> dict[str, Any]:
    table = tl.abundance(AnnData(obs=frame(columns).rename(index=str)), **options)
    return {"table": table, **table.attrs}


def factors(data: dict[str, Any], **options: Any) -> dict[str, Any]:
    adata = annotated(data)
    names = tl.factors(adata, **options)
    return {"scores": adata.obs[names], "follows": adata.uns["factors"]["follows"]}
