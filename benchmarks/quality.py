"""Score the default method beside ComBat, Harmony, Scanorama and scVI on the six single-cell sets.

Names of methods as arguments run those alone. scVI takes most of the time.
"""

import sys

import numpy as np
import pandas as pd
from anndata import AnnData
from harness import columns, referee, scores, scvi_model, sets, show
from scib_metrics.benchmark import Benchmarker
from sklearn.decomposition import PCA

import pyconfounded as pc

Result = tuple[np.ndarray, np.ndarray | None]  # genes, and an embedding if the method has its own


def confounded(adata: AnnData, hide: bool = False) -> Result:
    pc.pp.confounded(adata, hide=hide)
    return adata.layers["confounded"], adata.obsm["X_confounded"]


def scanorama(adata: AnnData) -> Result:
    from scanorama import correct

    raw, parts = sets.dense(adata.X), list(adata.obs.groupby("batch", observed=True).indices.values())
    names = [f"{at:06}" for at in range(adata.n_vars)]  # Scanorama sorts genes by name
    points, genes, _ = correct([raw[rows] for rows in parts], [names] * len(parts), return_dimred=True, verbose=0)
    back = np.argsort(np.concatenate(parts))
    # It scales each cell to unit length. Give that back, or its detail would be understated.
    fixed = np.vstack([part.toarray() for part in genes])[back] * np.linalg.norm(raw, axis=1, keepdims=True)
    return fixed, np.vstack(points)[back]


def scvi(adata: AnnData) -> Result:
    model, batches = scvi_model(adata), list(adata.obs["batch"].unique())
    model.train(enable_progress_bar=False)
    genes = model.get_normalized_expression(transform_batch=batches, library_size=1e4, return_numpy=True)
    return np.log1p(genes), model.get_latent_representation()


METHODS = {
    "Uncorrected": lambda adata: (adata.X, None),
    "Confounded": confounded,
    "Hidden": lambda adata: confounded(adata, hide=True),
    "ComBat": lambda adata: (referee.combat(adata), None),
    "Harmony": lambda adata: (referee.harmony(adata), None),
    "Scanorama": scanorama,
    "scVI": scvi,
}


def score(method: str, name: str) -> dict[str, float]:
    adata = sets.load(name)
    blind = adata.copy()
    blind.obs = blind.obs[["batch"]]
    fixed, points = METHODS[method](blind)
    raw, fixed = sets.dense(adata.X), sets.dense(fixed)
    card = scores.card(raw, fixed, *columns(adata))
    before, after = (PCA(30, random_state=0).fit_transform(values) for values in (raw, fixed))
    adata.obsm.update(before=before, after=after if points is None else points)
    scib = Benchmarker(
        adata, "batch", "label", ["after"], pre_integrated_embedding_obsm_key="before", progress_bar=False
    )
    scib.benchmark()
    totals = scib.get_results().loc["after", ["Batch correction", "Bio conservation", "Total"]].astype(float)
    return {key: card[key] for key in ("forest_leak", "neighbour_leak", "transfer", "purity", "detail")} | dict(totals)


table = pd.DataFrame({(m, name): score(m, name) for m in sys.argv[1:] or METHODS for name in sets.CELLS}).T
show(table.groupby(level=0, sort=False).mean())
for figure in ("forest_leak", "Total"):
    print(figure)
    show(table[figure].unstack(sort=False), ".2f")
