"""What the R package calls. Only arrays, lists and scalars cross, and matrices are genes x samples on R's side."""

import json
import logging
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from . import __version__, _rbridge, datasets, pp, tl
from ._annotated import design_of, matrix_of
from ._design import Design
from ._estimator import Confounded
from ._matrix import check_memory
from ._messages import log, require
from ._model import Model
from ._paper.options import Paper

use_host = _rbridge.use_host


def _matrix(given: Any) -> Any:
    if not isinstance(given, dict):
        return given.T
    return sp.csr_matrix((given["x"], given["i"], given["p"]), tuple(given["dim"][::-1]))


def _column(given: Any) -> Any:
    return pd.Categorical.from_codes(given["codes"], given["levels"]) if isinstance(given, dict) else np.array(given)


def _frame(columns: dict[str, Any] | list[Any]) -> pd.DataFrame:
    return pd.DataFrame({name: _column(column) for name, column in dict(columns).items()})


def _annotated(data: dict[str, Any]) -> AnnData:
    matrix = _matrix(data["values"])
    obs = _frame(data["columns"]).reindex(range(matrix.shape[0])).rename(index=str)
    var = pd.DataFrame(index=data["genes"] or map(str, range(matrix.shape[1])))
    layers = {name: _matrix(layer) for name, layer in dict(data["corrected"]).items()}
    with warnings.catch_warnings(action="ignore"):  # of names that repeat
        return AnnData(matrix, obs, var, layers=layers, obsm=dict(data["embeddings"]))


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return {"frame": {str(name): _plain(column) for name, column in value.items()}}
    if isinstance(value, pd.Series):
        return (
            value.to_numpy(float if value.dtype.kind != "b" else bool)
            if value.dtype.kind in "biuf"
            else list(map(str, value))
        )
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return value.item() if isinstance(value, np.generic) else value


def _for_r(matrix: Any) -> Any:
    if not sp.issparse(matrix):
        return matrix.T.astype(np.int32 if matrix.dtype == np.int32 else float, copy=False)
    matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
    return {
        "x": matrix.data.astype(float, copy=False),
        "i": matrix.indices.astype(np.int32, copy=False),
        "p": matrix.indptr.astype(np.int32),
    }


def _method(method: str, paper: dict[str, Any] | list[Any]) -> str | Paper:
    settings = {name.replace(".", "_"): value for name, value in dict(paper).items()}
    for name in settings:
        require(
            name.replace("_", "."), [known.replace("_", ".") for known in vars(Paper())], "setting in `paper` called"
        )
    if settings and method != "paper":
        raise ValueError('`paper` holds settings of the published network. Choose it with method = "paper".')
    settings |= {name: int(v) for name, v in settings.items() if isinstance(v, float) and v.is_integer()}
    return Paper(**settings) if method == "paper" else method


def _correct(data: dict[str, Any], method: str, paper: Any, **options: Any) -> dict[str, Any]:
    pp.confounded(adata := _annotated(data), method=_method(method, paper), **options)
    genes = _for_r(adata.layers["confounded"]) if "confounded" in adata.layers else None
    return {"values": genes, "embedding": adata.obsm["X_confounded"].astype(float), "record": adata.uns["confounded"]}


def _describe(model: Confounded) -> dict[str, Any]:
    names: list[Any] = [None] * 3
    if isinstance(fitted := model._model, Model):
        names = [fitted.batch_names, *([c.name for c in part] or None for part in (fitted.protected, fitted.removed))]
    facts = {"genes": model.n_features_in_, "scale": model.scale_, "diagnostics": model.diagnostics_}
    return facts | {"columns": dict(zip(("batch", "protect", "remove"), names, strict=True)), "losses": model.losses_}


def _inputs(data: dict[str, Any], batch_key: Any, protect: Any, remove: Any) -> tuple[Any, pd.Index | None, Design]:
    adata = _annotated(data)
    return (
        matrix_of(adata, None),
        adata.var_names if data["genes"] else None,
        design_of(adata, batch_key, protect, remove),
    )


def _fit(data: dict[str, Any], path: str, method: str, paper: Any, **options: Any) -> dict[str, Any]:
    model = Confounded(method=_method(method, paper), **options)
    model._fit(*_inputs(data, model.batch_key, model.protect, model.remove)).save(path)
    return _describe(model)


def _load(path: str, copy_to: str) -> dict[str, Any]:
    (model := Confounded.load(path, device="cpu")).save(copy_to)
    return _describe(model)


def _predict(data: dict[str, Any], path: str, device: str | None, **design: Any) -> dict[str, Any]:
    model, (matrix, genes, columns) = Confounded.load(path, device=device), _inputs(data, **design)
    check_memory(matrix)
    fixed, state = model._transform(matrix, model._gene_order(matrix, genes), columns)
    return {"values": _for_r(fixed), "embedding": state.astype(float)}


def _adapt(data: dict[str, Any], path: str, device: str | None, **design: Any) -> dict[str, Any]:
    model, (matrix, genes, columns) = Confounded.load(path, device=device), _inputs(data, **design)
    model._adapt(model._in_fitted_order(matrix, genes), columns).save(path)
    return _describe(model)


def _given(adata: AnnData) -> dict[str, Any]:
    return {"layers": [name for name in adata.layers if name is not None], "embeddings": list(adata.obsm)}


def _evaluate(data: dict[str, Any], **options: Any) -> pd.DataFrame:
    adata = _annotated(data)
    return tl.evaluate(adata, **_given(adata), **options).reset_index()


def _with_given(data: dict[str, Any], methods: list[str]) -> tuple[AnnData, dict[str, Any]]:
    """Corrections that came from R join the comparison as they are, also under a built-in method's name."""
    adata = _annotated(data)
    given = {name: values for name, values in [*adata.layers.items(), *adata.obsm.items()] if name is not None}
    return adata, {name: name for name in methods} | {
        name: lambda _, values=values: values for name, values in given.items()
    }


def _compare(data: dict[str, Any], methods: list[str], **options: Any) -> pd.DataFrame:
    adata, named = _with_given(data, methods)
    table = tl.compare(adata, methods=named, **options)
    return table.assign(
        seconds=table["seconds"].where([isinstance(named.get(n), str) for n in table.index])
    ).reset_index()


def _report(data: dict[str, Any], methods: list[str], **options: Any) -> dict[str, Any]:
    adata, named = _with_given(data, methods)
    table = tl.report(adata, methods=named, **options)
    return {"table": table.reset_index(), "verdict": table.attrs["verdict"]}


def _design(columns: dict[str, Any], **keys: Any) -> dict[str, Any]:
    check = tl.check_design(AnnData(obs=_frame(columns).rename(index=str)), **keys)
    return vars(check) | {
        "table": check.table.rename_axis(index="batch", columns="label").stack().rename("samples").reset_index()
    }


def _points(data: dict[str, Any], kind: str, random_state: int, **keys: Any) -> pd.DataFrame:
    from ._views import views_of
    from .pl._maps import SAMPLES, project

    adata = _annotated(data)
    views = views_of(adata, **keys, **_given(adata), layer=None, size=SAMPLES, seed=random_state)
    groups = {"batch": views.batch} | ({} if views.label is None else {"label": views.label})
    points = {name: project(kind, view.values, random_state) for name, view in views.by_name.items()}
    return pd.concat(
        [pd.DataFrame({"name": name, "x": xy[:, 0], "y": xy[:, 1], **groups}) for name, xy in points.items()]
    )


def _study(data: dict[str, Any], **options: Any) -> dict[str, Any]:
    results = tl.lasso_study(_annotated(data), n_jobs=1, **options)  # the R that hosts glmnet is this process
    return {"table": results, "settings": json.dumps(results.attrs["settings"])}


def _results(columns: dict[str, Any]) -> pd.DataFrame:
    table = _frame(columns)
    texts = table.select_dtypes("category").columns
    return table.astype(dict.fromkeys(texts, str) | {"step": int}).assign(
        chosen=table["chosen"].astype(str) == "TRUE", converged=table["converged"].astype(str) == "TRUE"
    )


def _lasso_model(data: dict[str, Any], results: Any, settings: str, new: Any, **options: Any) -> dict[str, Any]:
    table = _results(results)
    table.attrs["settings"] = json.loads(settings)
    model = tl.lasso_model(_annotated(data), table, **options)
    return {name: getattr(model, name) for name in ("target", "optimizer", "penalty", "intercept")} | {
        "coefficients": model.coefficients.rename_axis("feature").reset_index(),
        "predictions": None if new is None else model.predict(_annotated(new)),
    }


def _simulate(**options: Any) -> dict[str, Any]:
    adata = datasets.simulate(**options)
    return {"values": _for_r(adata.X), "samples": adata.obs}


_CALLS: dict[str, Callable[..., Any]] = {
    "version": lambda: __version__,
    "summary": lambda results: tl.lasso_summary(_results(results)),
    **{f.__name__[1:]: f for f in (_correct, _fit, _load, _predict, _adapt, _evaluate, _compare, _report, _design)},
    **{f.__name__[1:]: f for f in (_points, _study, _lasso_model, _simulate)},
}


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage())


def call(name: str, arguments: dict[str, Any] | list[Any]) -> dict[str, Any]:
    """The value or the error, with the messages and warnings, for R to raise as its own conditions."""
    collector, handlers = _Collector(), log.handlers
    log.handlers, result = [collector], dict[str, Any]()
    try:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            result["value"] = _plain(_CALLS[name](**dict(arguments)))
    except (ValueError, TypeError, OSError, MemoryError, ImportError) as error:
        result["error"] = str(error)
    finally:
        log.handlers = handlers
    ours = [str(note.message) for note in caught if note.category is UserWarning]
    return result | {"messages": collector.lines, "warnings": list(dict.fromkeys(ours))}
