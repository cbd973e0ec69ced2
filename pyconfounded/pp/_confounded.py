"""The main call."""

from contextlib import ExitStack
from typing import Any

import pandas as pd
from anndata import AnnData

from .. import _dask
from .._annotated import Names, check_key, design_of, matrix_of, record
from .._design import Design, as_names, label, nested
from .._files import PathLike, atomic, check_apart
from .._io.stores import check_store_name, source_file, write_result
from .._matrix import check_memory, is_dask, same_format
from .._messages import listed, require, warn
from .._paper.options import Paper


def _warn_of_nested_columns(obs: pd.DataFrame, design: Design) -> None:
    """A column with one value per batch loses its effect along with the batches'."""
    guards = [column for _, column in design.protect.items()]
    lost = [
        name
        for name, column in obs.items()
        if name not in {*design.batch, *design.protect, *design.remove}
        and 1 < column.astype(str).nunique() <= len(design.combined().categories)
        and any(nested(batch, column.astype(str)) for _, batch in design.batch.items())
        and not any(nested(guard, column.astype(str)) for guard in guards)
    ]
    if lost:
        warn(
            f"Each batch holds one value of {listed(lost)}, so those differences are removed along with the batch "
            "effect. If they are biology, keep them with `protect=`, which needs several batches per group."
        )


def confounded(
    adata: AnnData,
    batch_key: Names = "batch",
    *,
    method: str | Paper = "residual",
    layer: str | None = None,
    key_added: str = "confounded",
    protect: Names = (),
    remove: Names = (),
    reference: object = None,
    scale: str = "auto",
    output: str = "both",
    mask_var: Any = None,
    save_model: PathLike | None = None,
    out: PathLike | None = None,
    device: str | None = None,
    random_state: int | None = 0,
    copy: bool = False,
) -> AnnData | None:
    """Remove batch effects from the genes, and compute a batch-free embedding.

    Whatever differs between batches is removed, biology too, unless it is protected. Test differential expression on
    the raw values, with the batch in the model.

    Parameters
    ----------
    adata
        Samples x genes, dense or sparse; in memory, on disk or in dask. NaN is a missing value.
    batch_key
        The obs column that holds the batch, or several, coarsest first.
    method
        `"residual"`, or the published network: `"paper"`, or a `Paper` with its settings.
    layer
        The layer to correct, instead of `X`.
    key_added
        The name to store the results under.
    protect
        obs columns whose effect must stay. Numbers are taken as amounts, and anything else as groups.
    remove
        obs columns of continuous confounders, whose linear effect is taken out.
    reference
        A batch, of the first key, that stays as it is. The others move to it.
    scale
        `"counts"`, `"linear"` (TPM, fractional counts) or `"log"` (also z-scores). `"auto"` takes log if any value is
        negative, else counts if all are whole, else linear if any is over 50, else log.
    output
        `"both"`, or `"embedding"` to skip the genes.
    mask_var
        The genes that define the state, as a boolean array or the name of such a var column. Every gene is corrected.
    save_model
        A file to save the model to, for `Confounded.load`.
    out
        An `.h5ad` or `.zarr` path. A copy of `adata` with the results is streamed there, and `adata` stays as it is.
    device
        A torch device. `None` takes a GPU if there is one.
    random_state
        The seed.
    copy
        Return a copy with the results, and leave `adata` as it is.

    Returns
    -------
    `None`, or the copy. `X` is never changed. These are set:

    `layers[key_added]`
        The corrected genes, on the scale of the input, and sparse or lazy in dask if that is.
    `obsm["X_" + key_added]`
        The state, for `scanpy.pp.neighbors(use_rep=...)`.
    `uns[key_added]`
        `version`, `params`, `diagnostics` and `losses`, which docs/python.md lists.
    """
    from .._estimator import Confounded  # torch takes seconds to import

    matrix, design = matrix_of(adata, layer, lazy=True), design_of(adata, batch_key, protect, remove)
    require(output, ("both", "embedding"), "output")
    check_key(key_added, layer)
    if isinstance(mask_var, str):
        require(mask_var, adata.var.columns, "var column")
        mask_var = adata.var[mask_var].to_numpy()
    given = adata.X if layer is None else adata.layers[layer]
    check_apart([out, save_model], [source_file(given)])
    if out is not None:
        check_store_name(out)
    elif output == "both" and not is_dask(given):
        check_memory(matrix, dense=method != "residual")

    columns = {"batch_key": list(design.batch), "protect": as_names(protect), "remove": as_names(remove)}
    options: dict[str, Any] = {"method": method, "reference": reference, "scale": scale, "mask_var": mask_var}
    model = Confounded(device=device, random_state=random_state, **options).set_params(**columns)
    model._fit(matrix, adata.var_names, design, state_only=output == "embedding" and save_model is None)
    if model.diagnostics_["corrected"]:
        _warn_of_nested_columns(adata.obs, design)

    params = columns | options | {"scale": model.scale_, "output": output, "random_state": model._model.seed}
    params |= {"layer": layer, "reference": None if reference is None else label(reference)}
    if method != "residual":
        params |= {"method": "paper"} | vars(method if isinstance(method, Paper) else Paper())
    entry = record(params, diagnostics=model.diagnostics_, losses=model.losses_)
    with ExitStack() as files:
        if save_model is not None:
            model.save(files.enter_context(atomic(save_model)))
        if out is not None:
            blocks = model._stream(matrix, None, design) if output == "both" else model._embed(matrix, design)
            write_result(files.enter_context(atomic(out)), adata, layer, key_added, entry, blocks)
            return None
        if output == "both" and not is_dask(given):
            fixed, state = model._transform(matrix, None, design)
        else:
            state = model._embed(matrix, design)
            fixed = _dask.transform(model, given, design) if output == "both" else None
    adata = (adata.to_memory(copy=True) if adata.isbacked else adata.copy()) if copy else adata
    if fixed is not None:
        adata.layers[key_added] = same_format(fixed, given)
    adata.obsm[f"X_{key_added}"], adata.uns[key_added] = state, entry
    return adata if copy else None
