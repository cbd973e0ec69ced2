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


def lasso_model(data: dict[str, Any], results: Any, settings: str, new: Any, **options: Any) -> dict[str, Any]:
    table = _results(results)
    table.attrs["settings"] = json.loads(settings)
    model = tl.lasso_model(annotated(data), table, **options)
    return {name: getattr(model, name) for name in ("target", "optimizer", "penalty", "intercept")} | {
        "coefficients": model.coefficients.rename_axis("feature").reset_index(),
        "predictions": None if new is None else model.predict(annotated(new)),
    }


def summary(results: dict[str, Any]) -> pd.DataFrame:
    return tl.lasso_summary(_results(results))
