"""R's calls that correct, and that fit and use a model."""

from dataclasses import replace
from typing import Any

from anndata import AnnData

from .. import datasets, pp
from .._anndata.inputs import design_of
from .._anndata.results import Task
from .._correction.correction import Correction
from .._design.design import OPTIONS
from .._options.options import Options
from .._options.paper import Paper
from .._runtime.messages import require
from .._store.file import is_lasso
from ..tl import LassoModel
from .convert import annotated, for_r
from .study import saved


def _method(method: str, paper: dict[str, Any] | list[Any]) -> str | Paper:
    settings = {name.replace(".", "_"): value for name, value in dict(paper).items()}
    make = Paper.supplement if settings.pop("supplement", False) else Paper
    for name in settings:
        require(
            name.replace("_", "."), [known.replace("_", ".") for known in vars(Paper())], "setting in `paper` called"
        )
    if paper and method != "paper":
        raise ValueError('`paper` holds settings of the published network. Choose it with method = "paper".')
    settings |= {name: int(v) for name, v in settings.items() if isinstance(v, float) and v.is_integer()}
    return make(**settings) if method == "paper" else method


def simulate(**options: Any) -> dict[str, Any]:
    adata = datasets.simulate(**options)
    return {"values": for_r(adata.X), "samples": adata.obs}


def _result(adata: AnnData, given: Any) -> dict[str, Any]:
    genes = for_r(adata.layers["confounded"]) if "confounded" in adata.layers else None
    columns = {"samples": adata.obs.drop(columns=list(given)), "genes": adata.var if genes is not None else None}
    return {
        "values": genes,
        "embedding": adata.obsm["X_confounded"].astype(float),
        "record": adata.uns["confounded"],
        **columns,
    }


def correct(data: dict[str, Any], method: str, paper: Any, **options: Any) -> dict[str, Any]:
    pp.confounded(adata := annotated(data), method=_method(method, paper), **options)
    return _result(adata, data["columns"])


def _saved(correction: Correction, path: str) -> dict[str, Any]:
    """Save it, and give the facts that R keeps beside the file's bytes."""
    correction.save(path)
    model = correction.model
    facts = {"genes": len(model.skipped), "scale": model.scale.name, "diagnostics": correction.diagnostics}
    return facts | {"columns": {role: names or None for role, names in model.columns.items()}, "losses": model.losses()}


def _task(data: dict[str, Any], **design: Any) -> Task:
    adata = annotated(data)
    task = Task(adata, design_of(adata, **design, to_correct=True))
    task.data = task.data if data["genes"] else replace(task.data, genes=None)
    return task


def fit(
    data: dict[str, Any], path: str, device: str | None, method: str, paper: Any, save_labels: str | None, **given: Any
) -> dict[str, Any]:
    options = Options(method=_method(method, paper), keep_model=True, **given)
    task = _task(data, **{name: given[name] for name in OPTIONS.values()})
    correction = Correction.fit(task.data, options, device)
    if save_labels is not None:
        correction = correction.with_labels(task.data, task.adata.obs[save_labels], device)
    return _saved(correction, path)


def load(path: str, copy_to: str) -> dict[str, Any]:
    return saved(LassoModel.load(path), copy_to) if is_lasso(path) else _saved(Correction.load(path), copy_to)


def predict(data: dict[str, Any], path: str, device: str | None, **design: Any) -> dict[str, Any]:
    task, correction = _task(data, **design), Correction.load(path)
    correction.check_known(task.design)
    task.deliver(task.mapped(correction, device), device)
    return _result(task.adata, data["columns"])


def adapt(data: dict[str, Any], path: str, device: str | None, **design: Any) -> dict[str, Any]:
    return _saved(Correction.load(path).adapted(_task(data, **design).data, device), path)
