"""Rerun the published tables: python benchmarks/paper.py [SET ...]. Flags change the network's settings."""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from anndata import AnnData
from common import sets, show
from matplotlib.figure import Figure

import pyconfounded as pc

SUBSETS = {"tcga": (906, 100), "tcga_medium": (450, 50), "tcga_small": (200, 25)}
COLUMNS = ["mse", "mmd", "batch_bayes", "batch_forest", "batch_chance", "label_bayes", "label_forest", "forest_leak"]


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
    figure = Figure(figsize=(8, 3), layout="constrained")
    shown = {"Input": adata.X} | {name: adata.layers[name] for name in ("combat", "paper", "confounded")}
    for ax, (name, values) in zip(figure.subplots(4), shown.items(), strict=True):
        ax.imshow(np.hstack(values[rows].reshape(-1, 28, 28)).clip(0, 1) ** 0.5, cmap="gray", vmin=0, vmax=1)
        ax.set(xticks=[], yticks=[])
        ax.set_ylabel(name, rotation=0, ha="right", va="center")
    figure.axes[0].set_title("Batch A on the left, batch B on the right")
    figure.savefig(Path(__file__).parents[1] / "docs" / "digits.png", dpi=90)


parser = ArgumentParser(description=__doc__)
parser.add_argument("sets", nargs="*", default=["bladder", "mnist", *SUBSETS])
for setting, default in vars(pc.Paper()).items():
    parser.add_argument(
        f"--{setting.replace('_', '-')}", type=int if default is None else type(default), default=default
    )
args = parser.parse_args()
for name in args.sets:
    adata = load(name)
    paper = pc.Paper(**{setting: value for setting, value in vars(args).items() if setting != "sets"})
    methods = ["scale_batches", "combat", paper, "confounded"]
    show(pc.tl.compare(adata, "batch", "label", methods=methods)[COLUMNS].rename_axis(name), ".3g")
    if name == "mnist":
        draw_digits(adata)
