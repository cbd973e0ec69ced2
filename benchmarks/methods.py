"""Confounded and its peers, each with its defaults.

Each takes an AnnData with the obs column `batch`, and perhaps a `group` to protect. `correct` hides all other columns.
"""

import logging
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from sklearn.decomposition import PCA

import pyconfounded as pc

COMPONENTS = 30


def dense(values: Any) -> np.ndarray:
    return np.asarray(values.toarray() if sp.issparse(values) else values)


def components(values: Any) -> np.ndarray:
    return PCA(min(COMPONENTS, values.shape[0] // 4, values.shape[1]), random_state=0).fit_transform(dense(values))


@dataclass
class Result:
    genes: Any = None
    embedding: np.ndarray | None = None

    @property
    def points(self) -> np.ndarray:
        """What a user would cluster."""
        return components(self.genes) if self.embedding is None else self.embedding


Method = Callable[[AnnData], Result]


def annotated(values: Any, **columns: Any) -> AnnData:
    obs = pd.DataFrame({name: pd.Categorical(np.asarray(column, str)) for name, column in columns.items()})
    return AnnData(values.astype(np.float32), obs.rename(index=str))


def blinded(adata: AnnData) -> AnnData:
    blind = adata.copy()
    blind.obs = blind.obs.filter(["batch", "group"])
    return blind


def correct(method: Method, adata: AnnData) -> Result:
    return method(blinded(adata))


def uncorrected(adata: AnnData) -> Result:
    return Result(adata.X)


def confounded(adata: AnnData, **options: Any) -> Result:
    pc.pp.confounded(adata, protect=list(adata.obs.filter(["group"])), **options)
    return Result(adata.layers.get("confounded"), adata.obsm.get("X_confounded"))


def hidden(adata: AnnData) -> Result:
    return confounded(adata, hide=True)


def combat(adata: AnnData) -> Result:
    """scanpy's, which needs no R. A gene that it can't fit stays as it was."""
    import scanpy as sc

    groups = pd.get_dummies(adata.obs["group"], drop_first=True, dtype=float) if "group" in adata.obs else None
    data = AnnData(dense(adata.X).copy(), pd.concat([adata.obs[["batch"]], groups], axis=1))
    with redirect_stdout(StringIO()):
        sc.pp.combat(data, "batch", covariates=list(data.obs)[1:] or None)
    return Result(np.where(np.isfinite(data.X), data.X, dense(adata.X)))


def limma(adata: AnnData) -> Result:
    """The least squares of removeBatchEffect."""
    design = pd.get_dummies(adata.obs, drop_first=True, dtype=float)
    design -= design.mean()
    effects = pd.DataFrame(np.linalg.pinv(design) @ adata.X, design.columns).filter(regex="^batch", axis=0)
    return Result(adata.X - design[effects.index].to_numpy() @ effects.to_numpy())


def harmony_on(points: np.ndarray, obs: pd.DataFrame) -> np.ndarray:
    from harmonypy import run_harmony

    return np.asarray(run_harmony(points, obs, "batch", verbose=False).Z_corr)


def harmony(adata: AnnData) -> Result:
    """It corrects principal components alone."""
    return Result(embedding=harmony_on(components(adata.X), adata.obs))


def scanorama(adata: AnnData) -> Result:
    import scanorama

    raw, parts = dense(adata.X), list(adata.obs.groupby("batch", observed=True).indices.values())
    names = [[f"{at:06}" for at in range(adata.n_vars)]] * len(parts)  # Scanorama sorts genes by name
    points, genes, _ = scanorama.correct([raw[rows] for rows in parts], names, return_dimred=True, verbose=0)
    back = np.argsort(np.concatenate(parts))
    # It scales each cell to unit length. Give that back, or its detail would be understated.
    fixed = np.vstack([part.toarray() for part in genes])[back] * np.linalg.norm(raw, axis=1, keepdims=True)
    return Result(fixed, np.vstack(points)[back])


def scvi(adata: AnnData) -> Result:
    """Its genes are the normalised expression. A set that is stored as logs gets them undone, for want of counts."""
    import scvi
    import torch

    scvi.settings.seed, scvi.settings.verbosity = 0, logging.ERROR
    counts = dense(adata.layers["counts"]) if "counts" in adata.layers else np.expm1(dense(adata.X)).round()
    data = AnnData(counts.astype(np.float32), adata.obs)
    scvi.model.SCVI.setup_anndata(data, batch_key="batch")
    model = scvi.model.SCVI(data)
    torch.set_flush_denormal(True)  # or its training slows down severalfold on a CPU
    model.train(enable_progress_bar=False)
    torch.set_flush_denormal(False)
    batches = list(adata.obs["batch"].unique())
    genes = model.get_normalized_expression(transform_batch=batches, library_size=1e4, return_numpy=True)
    return Result(np.log1p(genes), model.get_latent_representation())
