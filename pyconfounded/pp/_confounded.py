"""The main call."""

from typing import Any

import pandas as pd
from anndata import AnnData

from .._anndata.inputs import Names, check_annotated, design_of
from .._core.design import Design, as_names, nested
from .._core.files import PathLike
from .._core.memory import check_memory
from .._core.messages import listed, require, warn
from .._core.spelling import arg
from .._paper.options import Paper


def _warn_of_nested_columns(obs: pd.DataFrame, design: Design) -> None:
    """A column with one value per batch loses its effect along with the batches'."""
    guards = [column for _, column in design.protect.items()]
    lost = [
        name
        for name, column in obs.items()
        if name not in {*design.batch, *design.protect, *design.remove, *design.replicates}
        and 1 < column.astype(str).nunique() <= len(design.combined().categories)
        and any(nested(batch, column.astype(str)) for _, batch in design.batch.items())
        and not any(nested(guard, column.astype(str)) for guard in guards)
    ]
    if lost:
        warn(
            f"Each batch holds one value of {listed(lost)}, so those differences are removed along with the batch "
            f"effect. If they are biology, keep them with {arg('protect')}, which needs several batches per group."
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
    composition: str = "auto",
    replicates: str | None = None,
    zeros: str = "auto",
    skip_genes: Any = None,
    n_comps: int | None = None,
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
        `"counts"` (also salmon's and RSEM's), `"linear"` (TPM), `"log"` (also z-scores) or `"fraction"` (methylation
        betas, proportions). `"auto"` tells them apart by the values, and the log says which it took.
    output
        `"both"`, or `"embedding"` to skip the genes.
    mask_var
        The genes that define the embedding, as a boolean array or the name of such a var column. All are corrected.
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
    composition
        `"same"`: given `protect`, the batches hold the same kinds of sample, so their whole difference goes.
        `"different"`: only what shared states support is moved. `"auto"` takes the first for a bulk experiment and the
        second for cells, and says so.
    replicates
        An obs column. Samples that share a value are the same material: bridges, pooled controls or technical
        replicates. Other samples have a value of their own, or none.
    zeros
        With `"keep"`, no zero is filled and no value becomes zero.
    skip_genes
        Genes that come back exactly as they went in: names, a boolean array, or the name of such a var column.
    n_comps
        The embedding's dimensions. The default is 30, or fewer in a small set.

    Returns
    -------
    `None`, or the copy. `X` is never changed. These are set:

    `layers[key_added]`
        The corrected genes, on the scale of the input, and sparse or lazy in dask if that is.
    `obsm["X_" + key_added]`
        The embedding, for `scanpy.pp.neighbors(use_rep=...)`.
    `uns[key_added]`
        `version`, `params`, `diagnostics` and `losses`, which docs/python.md lists.
    """
    # These import torch, which takes seconds.
    from .._anndata.results import Task
    from .._correction.correction import Correction
    from .._correction.options import Options

    check_annotated(adata)
    task = Task(
        adata, design_of(adata, batch_key, protect, remove, replicates), layer, key_added, output, out, save_model, copy
    )
    if isinstance(mask_var, str):
        require(mask_var, adata.var.columns, "var column")
        mask_var = adata.var[mask_var].to_numpy()
    if isinstance(skip_genes, str) and skip_genes in adata.var:
        skip_genes = adata.var[skip_genes].to_numpy()
    options = Options(
        as_names(batch_key),
        method,
        protect,
        remove,
        reference,
        scale,
        mask_var,
        random_state,
        composition,
        replicates,
        zeros,
        skip_genes,
        n_comps,
    )
    if options.paper and task.genes and out is None:
        check_memory(task.data.matrix, dense=True)
    correction = Correction.fit(task.data, options, device, genes=task.genes or save_model is not None)
    if correction.diagnostics["effect_found"] and not task.design.bridges():
        _warn_of_nested_columns(adata.obs, task.design)
    return task.deliver(correction, device)
