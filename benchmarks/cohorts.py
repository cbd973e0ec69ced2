"""Real cohorts of cells with all their genes: cell types kept, mixing and time, beside ComBat, Harmony and scVI.

The peers get the 2,000 variable genes, as their users would give them. scVI takes most of an hour.
"""

import time
from collections.abc import Callable

import methods
import numpy as np
import pandas as pd
import public
import scores
from anndata import AnnData
from harness import run, show
from sklearn.preprocessing import scale


def scaled_components(values: object) -> np.ndarray:
    """As in scanpy's tutorials."""
    return methods.components(scale(methods.dense(values)).clip(max=10))


def variable(adata: AnnData) -> AnnData:
    return adata[:, adata.var["highly_variable"]].copy()


def uncorrected(adata: AnnData) -> np.ndarray:
    return scaled_components(variable(adata).X)


def combat(adata: AnnData) -> np.ndarray:
    return scaled_components(methods.combat(variable(adata)).genes)


def harmony(adata: AnnData) -> np.ndarray:
    return methods.harmony_on(uncorrected(adata), adata.obs)


def embedding(adata: AnnData) -> np.ndarray:
    """The whole default call, which corrects all genes too."""
    return methods.confounded(adata, mask_var="highly_variable").embedding


def genes(adata: AnnData) -> np.ndarray:
    fixed = methods.confounded(adata, mask_var="highly_variable").genes
    return scaled_components(fixed[:, adata.var["highly_variable"].to_numpy()])


def use_rep(adata: AnnData) -> np.ndarray:
    adata.obsm["X_pca"] = uncorrected(adata)
    return methods.confounded(adata, use_rep="X_pca").embedding


def latent(adata: AnnData) -> np.ndarray:
    return methods.scvi(variable(adata)).embedding


def scored(method: Callable[[AnnData], np.ndarray], adata: AnnData) -> dict[str, float]:
    """Leukaemic cells differ between patients, so mixing is judged among the normal ones."""
    blind = methods.blinded(adata)
    start = time.perf_counter()
    points = method(blind)
    taken = time.perf_counter() - start
    normal = adata.obs["malignant"].to_numpy() == "normal" if "malignant" in adata.obs else slice(None)
    return {
        "purity": scores.purity(points, adata.obs["label"]).mean(),
        "mixing": scores.mixing(points[normal], adata.obs["batch"][normal], adata.obs["label"][normal]),
        "time over Harmony's": taken,
    }


def compare(*chosen: Callable[[AnnData], np.ndarray]) -> None:
    warm_up = public.cohort("islets_2species")[::4]
    for method in (harmony, embedding):
        method(warm_up.copy())
    for name in public.COHORTS:
        adata = public.cohort(name)
        table = pd.DataFrame({method.__name__: scored(method, adata) for method in (harmony, *chosen)}).T
        table["time over Harmony's"] /= table.loc["harmony", "time over Harmony's"]
        show(table.rename_axis(name), ".2f")


def zeros_alone(adata: AnnData) -> pd.DataFrame:
    """The zeros stay, and each other value becomes its gene's mean in the cell's type: no batch is left in those."""
    values = pd.DataFrame(methods.dense(adata.X))
    return values.where(values == 0, values[values != 0].groupby(adata.obs["label"].to_numpy()).transform("mean"))


def twelve() -> None:
    """At most 6,000 cells of each, with their variable genes."""
    rows = {}
    for name in public.TWELVE:
        adata = public.quick(name)
        ours, hidden = (methods.correct(method, adata) for method in (methods.confounded, methods.hidden))
        of_genes = {"ComBat": methods.correct(methods.combat, adata).genes, "default": ours.genes}
        of_genes |= {"zeros alone": zeros_alone(adata).to_numpy(), "hide": hidden.genes}
        views = {"Harmony": methods.harmony_on(scaled_components(adata.X), adata.obs), "embedding": ours.embedding}
        views |= {view: scaled_components(values) for view, values in of_genes.items()}
        rows[name] = {
            f"{view} {score}": value
            for view, points in views.items()
            for score, value in (
                ("purity", scores.purity(points, adata.obs["label"]).mean()),
                ("mixing", min(scores.mixing(points, adata.obs["batch"], adata.obs["label"]), 1)),
            )
        }
    table = pd.DataFrame(rows)
    show(table.assign(mean=table.mean(axis=1)).T, ".2f")


def quick() -> None:
    compare(uncorrected, combat, embedding, genes, use_rep)


def scvi() -> None:
    compare(latent)


if __name__ == "__main__":
    run(twelve, quick, scvi)
