"""The established methods, under the conventions of `pp.confounded`."""

from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from io import StringIO

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from .. import _rbridge
from .._anndata.entries import announce_losses, check_key, record
from .._anndata.inputs import Names, copy_of, design_of, matrix_of
from .._baselines import methods as baselines
from .._design.checks import check
from .._matrix.memory import check_memory
from .._runtime.messages import warn
from .._runtime.spelling import arg

Method = Callable[[np.ndarray, np.ndarray, np.ndarray | None], np.ndarray]
_SHARED = """

    Parameters
    ----------
    adata
        Samples x genes. The values are corrected as they are, so put them on the scale that the method expects.
    batch_key
        The obs column that holds the batch. With several, each combination is a batch.
    protect
        obs columns whose effect must stay.
    layer
        The layer to correct, instead of `X`.
    key_added
        The result goes into `layers[key_added]`, and its settings into `uns[key_added]`.
    copy
        Return a copy with the result, and leave `adata` as it is.
    """


def run(
    method: Method,
    name: str,
    engine: str,
    adata: AnnData,
    batch_key: Names,
    protect: Names,
    layer: str | None,
    key_added: str,
    copy: bool,
) -> AnnData | None:
    matrix, design = matrix_of(adata, layer), design_of(adata, batch_key, protect)
    check_key(key_added, layer)
    check_memory(matrix, dense=True)
    check(design)
    values = (matrix.toarray() if sp.issparse(matrix) else matrix).astype(float)
    if counts := name == "combat_seq":
        _check_counts(values)
    if (varies := np.fmax.reduce(values) > np.fmin.reduce(values)).any():
        fixed = method(values[:, varies], design.combined().codes.astype(int), baselines.covariates_of(design))
        values[:, varies] = np.where(np.isnan(fixed), values[:, varies], fixed)
    values = values.astype(
        np.result_type(matrix.dtype, np.int32 if counts and matrix.dtype.kind != "f" else np.float32)
    )
    adata = copy_of(adata) if copy else adata
    announce_losses(adata, key_added, [("layers", key_added), ("uns", key_added)])
    adata.layers[key_added] = type(matrix)(values) if counts and sp.issparse(matrix) else values
    columns = {"batch_key": list(design.batch), "protect": design.terms}
    adata.uns[key_added] = record({"method": name, "engine": engine, "layer": layer} | columns)
    return adata if copy else None


def _check_counts(values: np.ndarray) -> None:
    if not ((values >= 0) & (values == np.floor(values))).all():
        raise ValueError(
            f"ComBat-seq needs counts, with none missing. Name their layer with {arg('layer')}, or use ComBat."
        )


def _scanpy_combat(values: np.ndarray, batch: np.ndarray, covariates: np.ndarray | None) -> np.ndarray:
    import scanpy as sc

    baselines.check_separable(batch, covariates)
    if np.isnan(values).any() or np.bincount(batch).min() < 2:
        raise ValueError("scanpy's ComBat takes no missing values or one-sample batches. Install R and sva for those.")
    obs = pd.DataFrame(covariates, index=range(len(batch))).add_prefix("covariate").rename(index=str)
    data = AnnData(values.copy(), obs=obs.assign(batch=pd.Categorical(batch.astype(str))))
    with redirect_stdout(StringIO()), np.errstate(all="ignore"):
        sc.pp.combat(data, "batch", covariates=list(obs) or None)
    return data.X


def combat(
    adata: AnnData,
    batch_key: Names = "batch",
    *,
    protect: Names = (),
    layer: str | None = None,
    key_added: str = "combat",
    copy: bool = False,
) -> AnnData | None:
    """Correct log-scale values with `sva::ComBat`, or with scanpy's ComBat where R is missing. The result is dense."""
    method: Method = partial(baselines.in_r, "combat")
    if missing := _rbridge.why_missing("combat"):
        warn(f"Using scanpy's ComBat in place of sva::ComBat. {missing}")
        method = _scanpy_combat
    return run(method, "combat", "scanpy" if missing else "R", adata, batch_key, protect, layer, key_added, copy)


def combat_seq(
    adata: AnnData,
    batch_key: Names = "batch",
    *,
    protect: Names = (),
    layer: str | None = None,
    key_added: str = "combat_seq",
    copy: bool = False,
) -> AnnData | None:
    """Correct counts with `sva::ComBat_seq`. The result is counts, and sparse if the input is."""
    method = partial(baselines.in_r, "combat_seq")
    return run(method, "combat_seq", "R", adata, batch_key, protect, layer, key_added, copy)


def limma(
    adata: AnnData,
    batch_key: Names = "batch",
    *,
    protect: Names = (),
    layer: str | None = None,
    key_added: str = "limma",
    copy: bool = False,
) -> AnnData | None:
    """Correct log-scale values with `limma::removeBatchEffect`. The result is dense."""
    return run(partial(baselines.in_r, "limma"), "limma", "R", adata, batch_key, protect, layer, key_added, copy)


def sva(
    adata: AnnData,
    batch_key: Names = "batch",
    *,
    protect: Names = (),
    layer: str | None = None,
    key_added: str = "sva",
    random_state: int = 0,
    copy: bool = False,
) -> AnnData | None:
    """Regress the surrogate variables of `sva::sva` out of log-scale values. The result is dense.

    SVA doesn't read the batch. It removes every strong source of variation that is not protected.
    """

    def method(values: np.ndarray, _: np.ndarray, covariates: np.ndarray | None) -> np.ndarray:
        if covariates is None:
            warn(f"With nothing protected, SVA removes the strongest biology too. Name it with {arg('protect')}.")
        return baselines.sva(values, covariates, random_state)

    return run(method, "sva", "R", adata, batch_key, protect, layer, key_added, copy)


def scale_batches(
    adata: AnnData,
    batch_key: Names = "batch",
    *,
    protect: Names = (),
    layer: str | None = None,
    key_added: str = "scale_batches",
    copy: bool = False,
) -> AnnData | None:
    """Map each batch's range of each gene onto the overall range. A batch without a range keeps its values."""
    return run(baselines.scale_batches, "scale_batches", "Python", adata, batch_key, protect, layer, key_added, copy)


for _function in (combat, combat_seq, limma, sva, scale_batches):
    _function.__doc__ = (_function.__doc__ or "").rstrip() + _SHARED
