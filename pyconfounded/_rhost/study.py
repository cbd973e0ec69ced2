"""R's calls for the LASSO study."""

import json
from typing import Any

import pandas as pd

from .. import tl
from .._design.formula import columns_of
from .convert import annotated, frame


def study(data: dict[str, Any], **options: Any) -> dict[str, Any]:
    results = tl.lasso_study(annotated(data), n_jobs=1, **options)  # the R that hosts glmnet is this process
    return {"table": results, "settings": json.dumps(results.attrs["settings"])}


def columns(terms: list[str]) -> list[str]:
    return columns_of(terms)


def _results(columns: dict[str, Any]) -> pd.DataFrame:
    table = frame(columns)
    texts = table.select_dtypes("category").columns
    return table.astype(dict.fromkeys(texts, str) | {"step": int}).assign(
        chosen=table["chosen"].astype(str) == "TRUE", converged=table["converged"].astype(str) == "TRUE"
    )


def saved(model: tl.LassoModel, path: str) -> dict[str, Any]:
    """Save it, and give the facts that R keeps beside the file's bytes."""
    model.save(path)
    facts = {name: getattr(model, name) for name in ("target", "positive", "optimizer", "penalty", "intercept")}
    return facts | {"coefficients": model.coefficients.rename_axis("feature").reset_index(), "needs": model.columns}


def lasso_model(data: dict[str, Any], results: Any, settings: str, path: str, **options: Any) -> dict[str, Any]:
    table = _results(results)
    table.attrs["settings"] = json.loads(settings)
    return saved(tl.lasso_model(annotated(data), table, **options), path)


def chances(data: dict[str, Any], path: str) -> pd.Series:
    model = tl.LassoModel.load(path)
    model._columns["layer"] = []  # R has chosen the assay
    return model.predict(annotated(data))


def summary(results: dict[str, Any]) -> pd.DataFrame:
    return tl.lasso_summary(_results(results))
