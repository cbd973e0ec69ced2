"""The published tables, with their 10-tree forests and four folds, and the supplement's sweeps."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import public
from anndata import AnnData
from digits import mnist
from harness import run, show
from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

import pyconfounded as pc
from pyconfounded._metrics.scores import mmd

SWEEPS = {"ae_layers": 1}, {"ae_layers": 4}, {"disc_layers": 2}, {"disc_layers": 10}, {"scaling": "sigmoid"}


def draw_digits(adata: AnnData) -> None:
    chosen = adata.obs.reset_index(drop=True).groupby(["batch", "label"], observed=True).head(1)
    rows = chosen[chosen["label"].astype(int) < 6].sort_values(["batch", "label"]).index
    figure = Figure(figsize=(8.5, 3.4), layout="constrained")
    layers = {"ComBat": "combat", "Published network": "paper", "Default": "confounded", "hide=True": "hide"}
    shown = {"Input": adata.X} | {name: adata.layers[layer] for name, layer in layers.items()}
    for ax, (name, values) in zip(figure.subplots(len(shown)), shown.items(), strict=True):
        ax.imshow(np.hstack(values[rows].reshape(-1, 28, 28)).clip(0, 1) ** 0.5, cmap="gray", vmin=0, vmax=1)
        ax.set(xticks=[], yticks=[])
        ax.set_ylabel(name, rotation=0, ha="right", va="center")
    figure.axes[0].set_title("Batch A on the left, batch B on the right")
    figure.savefig(Path(__file__).parents[1] / "docs" / "digits.png", dpi=90)


def scored(adata: AnnData, values: np.ndarray) -> dict[str, float]:
    batch, forest = adata.obs["batch"].cat.codes.to_numpy(), RandomForestClassifier(10, random_state=0)
    folds = StratifiedKFold(4, shuffle=True, random_state=0)
    accuracies = {
        f"{key} accuracy": cross_val_score(forest, values, adata.obs[key], cv=folds).mean()
        for key in ("batch", "label")
    }
    return {"MSE": np.mean(np.square(values - adata.X)), "MMD": mmd(values, batch), **accuracies}


def published(adata: AnnData, seed: int = 0, **settings: object) -> np.ndarray:
    with warnings.catch_warnings(action="always"):
        network = pc.Confounded(method=pc.Paper(**settings), random_state=seed)
        return network.fit_transform(adata.X, batch=adata.obs["batch"])


def table(adata: AnnData, seeds: int = 1, **settings: object) -> None:
    for correct in (pc.pp.scale_batches, pc.pp.combat, pc.pp.confounded):
        correct(adata)
    for seed in range(seeds):
        suffix = f", seed {seed}" if seed else ""
        pc.pp.confounded(adata, hide=True, random_state=seed, key_added=f"hide{suffix}")
        adata.layers[f"paper{suffix}"] = published(adata, seed, **settings)
    rows = {key: scored(adata, values) for key, values in {"uncorrected": adata.X, **adata.layers}.items()}
    chance = adata.obs["batch"].value_counts(normalize=True).max()
    show(pd.DataFrame(rows).T.rename_axis(f"{adata.n_obs} x {adata.n_vars}, batch chance {chance:.2f}"), ".3g")


def digits() -> None:
    table(adata := mnist(), seeds=3)
    draw_digits(adata)


def sweeps() -> None:
    adata = mnist()
    rows, forest, found = (
        np.random.default_rng(0).permutation(adata.n_obs),
        RandomForestClassifier(10, random_state=0),
        {},
    )
    for change in ({}, *SWEEPS):
        fixed = published(adata, **change)
        found[str(change)] = {"MSE": np.mean(np.square(fixed - adata.X))} | {
            key: cross_val_score(forest, fixed[rows], column.iloc[rows], cv=4).mean()
            for key, column in adata.obs.items()
        }
    show(pd.DataFrame(found).T)


def tcga() -> None:
    whole = public.stored("tcga_tp53_by_cancertype")
    rows, genes = map(np.random.default_rng(0).permutation, whole.shape)
    for height, width in (whole.shape, (450, 50), (200, 25)):
        table(whole[np.sort(rows[:height]), np.sort(genes[:width])].copy(), code_size=1000)


def bladder() -> None:
    table(public.stored("bladder"))


if __name__ == "__main__":
    run(digits, sweeps, tcga, bladder)
