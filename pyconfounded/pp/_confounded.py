"""The main call."""

import os
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from anndata import AnnData

from .._anndata.inputs import Names, check_annotated, design_of, feature_kinds, obs_columns
from .._design.checks import lost_columns
from .._design.columns import as_names
from .._design.design import OPTIONS
from .._matrix.memory import check_memory
from .._options.declared import Declared
from .._options.paper import Paper
from .._runtime.files import PathLike
from .._runtime.messages import require, warn
from .._runtime.spelling import arg


def confounded(
    adata: AnnData,
    batch_key: Names | None = "batch",
    *,
    method: str | Paper = "residual",
    layer: str | None = None,
    key_added: str = "confounded",
    protect: Names = (),
    remove: Names = (),
    reference: object = None,
    scale: str = "auto",
    output: str = "both",
    mask_var: Any = ...,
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
    use_rep: str | None = None,
    model: Any = None,
    hide: bool = False,
    strength: float = 1.0,
    save_labels: str | None = None,
    order: str | None = None,
    kind: str = "auto",
    size_factors: str | None = None,
    labels: str | None = None,
) -> AnnData | None:
    """Remove batch effects from the genes, and compute a batch-free embedding.

    Whatever differs between batches is removed, biology too, unless it is protected. To find genes that differ, give
    the raw values to `tl.differential`.

    Parameters
    ----------
    adata
        Samples x genes, dense or sparse; in memory, on disk or in dask. NaN is a missing value.
    batch_key
        The obs column that holds the batch, or several, coarsest first. Up to 1,000 samples without one are mapped
        onto the others. With `None`, only `remove` and `order` are taken out.
    method
        `"residual"`, or the published network: `"paper"`, or a `Paper` with its settings.
    layer
        The layer to correct, instead of `X`.
    key_added
        The name to store the results under.
    protect
        obs columns whose effect must stay, or a formula such as `"~ sex * treatment + bs(age, df=4)"`. Numbers are
        continuous covariates, so make coded groups categorical. If each batch lies in one group, the genes are aligned
        within the groups, and the embedding of cells across them.
    remove
        obs columns of continuous confounders, whose linear effect is taken out, or a formula of them. One batch is then
        enough.
    reference
        A batch, of the first key, that stays as it is. The others move to it. It is refused if the protected
        groups hold whole batches.
    scale
        `"counts"` (also salmon's and RSEM's), `"linear"` (TPM), `"fraction"` (methylation betas, proportions) or
        `"log"` (also z-scores); `"log2"`, `"log10"` and `"log1p"` name the base too. `"auto"` goes by what `adata`
        says, and then by the values. The log says which it took.
    output
        `"both"`, or `"embedding"` to skip the genes.
    mask_var
        The genes that define the embedding, as a boolean array or the name of such a var column. All are corrected.
        The default is `var["highly_variable"]` where it exists. `None` takes all genes.
    save_model
        A file to save the model to, for `Confounded.load`.
    out
        An `.h5ad` or `.zarr` path. A copy of `adata` with the results is streamed there, and `adata` stays as it is.
    device
        A torch device. `None` takes a GPU if there is one, and the job is large enough to gain.
    random_state
        The seed.
    copy
        Return a copy with the results, and leave `adata` as it is.
    composition
        `"same"`: given `protect`, the batches hold the same mix of samples, so their whole difference is removed.
        `"different"`: only the cell types that batches share count as evidence. `"auto"` takes the second for cells.
        For bulk samples it takes the first, unless they fall into types that the batches hold in different shares.
    replicates
        An obs column. Samples that share a value are the same specimen: bridge samples, pooled controls or
        technical replicates. Other samples have a value of their own, or none.
    zeros
        With `"keep"`, no count is rounded down to zero, and `hide` fills no zero and makes none.
    skip_genes
        Genes that come back exactly as they went in: names, a boolean array, or the name of such a var column.
    n_comps
        The embedding's dimensions. The default is 30, or fewer in a small set.
    use_rep
        A key of `obsm`: correct that embedding, in all its dimensions. It needs no `X`, and writes no layer.
    model
        A saved model's path, or a fitted `Confounded`, to map `adata` onto. Batches that it doesn't know are learnt,
        and the embedding lies in its space. Genes match by name. The file or the estimator stays as it is.
        It takes `composition`, `strength` and `labels`, which are matched with the model's by name.
    hide
        Go on until a classifier can hardly tell the batch from the genes. Each value gets less exact, and zeros may be
        filled. The log says how well it went.
    strength
        How readily a gap between batches of cells counts as technical. Near 0 little moves, and a large one nears
        `composition="same"`.
    save_labels
        An obs column of labels, such as cell types, that the saved model is to give to the samples mapped onto it.
    order
        An obs column with the run order or time of bulk samples. Drift along it is removed inside each batch; one is
        enough. Name pooled controls with `replicates`.
    kind
        What a row is: `"cells"` (also nuclei or spots) or `"bulk"`. `"auto"` goes by the other arguments, by what
        `adata` says, and then by the values. Where both fit, it asks.
    size_factors
        An obs column of each sample's depth, in place of its total. It is for counts and linear values.
    labels
        An obs column of cell types, which guide the alignment. It may be partly empty, partly wrong, and finer in one
        batch than in another. Each cell gets a predicted label, and so do those that are mapped onto the model. Words
        such as "unknown" and "unassigned" count as empty.

    Returns
    -------
    `None`, or the copy. `X` is never changed. These are set:

    `layers[key_added]`
        The corrected genes, on the scale of the input, and sparse or lazy in dask if that is.
    `obsm["X_" + key_added]`
        The embedding, for `scanpy.pp.neighbors(use_rep=...)`.
    `obs[key_added + "_support"]`
        From 0 to 1: how many similar samples the other batches have. With `model`, how far the sample resembles the
        reference.
    `obs[labels + "_predicted"]`, `obs[labels + "_confidence"]`
        With `labels`, or a `model` that was saved with some. The confidence is the chance that it is right.
    `var[key_added + "_change"]`, `var[key_added + "_skipped"]`
        The root mean square of a gene's change on the log scale, and whether the gene was left as it is.
    `uns[key_added]`
        `version`, `params`, `diagnostics` and `losses`, which the manual lists under "Using it from Python".
    """
    given = {name: value for name, value in locals().items() if name in {each.name for each in fields(Declared)}}
    # These import torch, which takes seconds.
    from .._anndata.described import variable_genes
    from .._anndata.mapping import correction_from, design_for
    from .._anndata.results import Task
    from .._correction.correction import Correction
    from .._options.options import OF_A_MAPPING, OF_AN_EMBEDDING, Options, refuse

    check_annotated(adata)
    is_default = isinstance(remove, tuple) and not remove  # an empty list is what `tl.factors` gives if it finds none
    if not as_names(batch_key) and is_default and order is None and model is None:
        raise ValueError(f"{arg('batch_key')} must name at least one column, unless you give {arg('remove')}.")
    given |= {"batch_key": as_names(batch_key), "mask_var": None if mask_var is ... else mask_var}
    if isinstance(mask_var, str):
        require(mask_var, adata.var.columns, "var column")
        given["mask_var"] = adata.var[mask_var].to_numpy()
    if isinstance(skip_genes, str) and skip_genes in adata.var:
        given["skip_genes"] = adata.var[skip_genes].to_numpy()
    options = Options(**given, output=output, use_rep=use_rep, keep_model=save_model is not None)
    others = {"layer": layer, "model": model, "save_model": save_model, "save_labels": save_labels}
    named = [*options.given(), *(name for name, value in others.items() if value is not None)]
    places: dict[str, Any] = {"layer": layer, "key": key_added, "out": out, "save_model": save_model}
    task_for: Any = partial(Task, adata, output=output, copy=copy, use_rep=use_rep, **places)
    if use_rep is not None:
        refuse(f"{arg('use_rep')} is given", [name for name in named if name not in OF_AN_EMBEDDING])
    if model is not None:
        refuse(f"{arg('model')} is given", [name for name in named if name not in (*OF_A_MAPPING, *places, "model")])
        correction, device = correction_from(model, device, [out, save_model])
        task = task_for(design_for(correction, adata, options))
        source = Path(model).name if isinstance(model, str | os.PathLike) else "an estimator"
        return task.deliver(task.mapped(correction, device, options), device, model=source)
    if use_rep is None and not options.paper:
        options.feature_kinds = feature_kinds(adata)
        options.mask_var = variable_genes(adata) if mask_var is ... else options.mask_var
    task = task_for(design_of(adata, **{name: given[name] for name in OPTIONS.values()}, to_correct=True))
    if options.paper and task.genes and out is None:
        check_memory(task.data.matrix, dense=True)
    saved = None if save_labels is None else obs_columns(adata, save_labels).iloc[:, 0]
    refuse(f"{arg('labels')} is saved too", ["save_labels"] if labels and save_labels not in (None, labels) else [])
    if saved is not None and save_model is None:
        raise ValueError(f"{arg('save_labels')} goes into the model's file. Name that with {arg('save_model')}.")
    correction = Correction.fit(task.data, options, device)
    if saved is not None:
        correction = correction.with_labels(task.data, saved, device)
    if correction.diagnostics["effect_found"] and (message := lost_columns(adata.obs, task.design)):
        warn(message)
    return task.deliver(correction, device)
