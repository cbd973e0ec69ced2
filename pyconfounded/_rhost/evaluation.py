"""R's calls that judge a design or a correction."""

from typing import Any

import pandas as pd
from anndata import AnnData

from .. import tl
from .._anndata.entries import record
from .convert import annotated, frame


def _given(adata: AnnData) -> dict[str, Any]:
    return {"layers": [name for name in adata.layers if name is not None], "embeddings": list(adata.obsm)}


def evaluate(data: dict[str, Any], **options: Any) -> pd.DataFrame:
    adata = annotated(data)
    return tl.evaluate(adata, **_given(adata), **options).reset_index()


def _with_given(data: dict[str, Any], methods: list[str]) -> tuple[AnnData, dict[str, Any]]:
    """Corrections that came from R join the comparison as they are, also under a built-in method's name."""
    adata = annotated(data)
    given = {name: values for name, values in [*adata.layers.items(), *adata.obsm.items()] if name is not None}
    return adata, {name: name for name in methods} | {
        name: lambda _, values=values: values for name, values in given.items()
    }


def compare(data: dict[str, Any], methods: list[str], protect: Any = (), **options: Any) -> pd.DataFrame:
    adata, named = _with_given(data, methods)
    from ..tl._compare import run_and_score

    options.setdefault("label_key", None)
    table, _ = run_and_score(adata, methods=named, protect=protect, layer=None, **options)
    return table.assign(
        seconds=table["seconds"].where([isinstance(named.get(n), str) for n in table.index])
    ).reset_index()


def report(data: dict[str, Any], methods: list[str], **options: Any) -> dict[str, Any]:
    adata = annotated(data)
    given = _given(adata)
    adata.uns.update({name: record({}) for name in given["layers"]})
    table = tl.report(adata, methods=list(dict.fromkeys([*methods, *given["layers"], *given["embeddings"]])), **options)
    return {"table": table.reset_index(), **table.attrs}


def design(columns: dict[str, Any], **keys: Any) -> dict[str, Any]:
    check = tl.check_design(AnnData(obs=frame(columns).rename(index=str)), **keys)
    return vars(check) | {
        "table": check.table.rename_axis(index="batch", columns="label").stack().rename("samples").reset_index()
    }


def points(data: dict[str, Any], kind: str, random_state: int, **keys: Any) -> pd.DataFrame:
    from .._anndata.views import views_of
    from ..pl._maps import SAMPLES, project

    adata = annotated(data)
    views = views_of(adata, **keys, **_given(adata), layer=None, size=SAMPLES, seed=random_state)
    groups = {"batch": views.batch} | ({} if views.label is None else {"label": views.label})
    points = {name: project(kind, view.values, random_state) for name, view in views.by_name.items()}
    return pd.concat(
        pd.DataFrame({"name": name, "x": xy[:, 0], "y": xy[:, 1], "across": across, "up": up, **groups})
        for name, (xy, (across, up)) in points.items()
    )


def transfer(query: dict[str, Any], reference: dict[str, Any], label_key: str, batch_key: list[str]) -> pd.DataFrame:
    """R has compared the spaces."""
    mapped, known = annotated(query), annotated(reference)
    known.uns["confounded"] = record({"batch_key": batch_key})
    tl.transfer_labels(mapped, known, label_key)
    return mapped.obs.iloc[:, -2:]
