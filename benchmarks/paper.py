"""The published tables, with their 10-tree forests and four folds: python benchmarks/paper.py [SET[:STEPS] ...]."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from harness import sets, show
from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

import pyconfounded as pc
from pyconfounded._metrics.scores import mmd

SUBSETS = {"tcga": (906, 100), "tcga_medium": (450, 50), "tcga_small": (200, 25)}


def load(name: str) -> AnnData:
    if name not in SUBSETS:
        return sets.load(name)
    adata, rng = sets.load("tcga_tp53_by_cancertype"), np.random.default_rng(0)
    rows, genes = (
        np.sort(rng.permutation(whole)[:part]) for whole, part in zip(adata.shape, SUBSETS[name], strict=True)
    )
    return adata[rows, genes].copy()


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


for asked in sys.argv[1:] or ["bladder", "mnist", *SUBSETS]:
    name, _, steps = asked.partition(":")
    adata = load(name)
    published = pc.Paper(code_size=1000 if name in SUBSETS else 20, iterations=int(steps or 10_000))
    for seed in range(3 if name == "mnist" else 1):
        suffix = f", seed {seed}" if seed else ""
        network = pc.Confounded(method=published, random_state=seed)
        with warnings.catch_warnings(action="always"):
            adata.layers[f"paper{suffix}"] = network.fit_transform(adata.X, batch=adata.obs["batch"])
        pc.pp.confounded(adata, hide=True, random_state=seed, key_added=f"hide{suffix}")
    for correct in (pc.pp.scale_batches, pc.pp.combat, pc.pp.confounded):
        correct(adata)
    table = pd.DataFrame(
        {key: scored(adata, values) for key, values in {"uncorrected": adata.X, **adata.layers}.items()}
    )
    show(
        table.T.rename_axis(f"{name}, batch chance {adata.obs['batch'].value_counts(normalize=True).max():.2f}"), ".3g"
    )
    print("Loss by tenths:", network.losses_["ae_loss"].reshape(10, -1).mean(1).round(4), flush=True)
    if name == "mnist":
        draw_digits(adata)
