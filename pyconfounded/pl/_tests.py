"""The table of `tl.differential`."""

import numpy as np
import pandas as pd

from .._runtime.messages import require
from ._style import PALETTE, grid, text

LABELLED = 5


def _panels(table: pd.DataFrame) -> tuple[np.ndarray, list[pd.DataFrame]]:
    require("q_value", table.columns, "column")
    groups = dict(list(table.groupby("group", sort=False))) if "group" in table else {"": table}
    columns = min(len(groups), 4)
    axes = grid(-(-len(groups) // columns), columns, margin=0.5).ravel()
    for ax, name in zip(axes, groups, strict=False):
        ax.set_title(text(name))
    for ax in axes[len(groups) :]:
        ax.remove()
    return axes[: len(groups)], [part.dropna(subset="p_value") for part in groups.values()]


def volcano(table: pd.DataFrame, *, fdr: float = 0.05) -> np.ndarray:
    """Draw each gene's p-value against its fold change, with the hits at `fdr` in colour. Returns axes."""
    axes, parts = _panels(table)
    for ax, part in zip(axes, parts, strict=True):
        part = part.assign(height=-np.log10(part["p_value"].clip(1e-300)))
        hits = part[part["q_value"] < fdr]
        ax.scatter(part["log2_fold_change"], part["height"], 6, "0.7", linewidths=0)
        ax.scatter(hits["log2_fold_change"], hits["height"], 8, PALETTE[2], linewidths=0, label=f"{len(hits):,} hits")
        for hit in hits.nlargest(LABELLED, "height").itertuples():
            place = (hit.log2_fold_change, hit.height)
            ax.annotate(text(hit.gene, 15), place, (0, 3), textcoords="offset points", ha="center", fontsize="x-small")
        ax.set(xlabel="log2 fold change", ylabel="-log10 p")
        ax.margins(0.12, 0.08)
        ax.legend(frameon=False, fontsize="small", handletextpad=0)
    return axes


def p_values(table: pd.DataFrame) -> np.ndarray:
    """Draw a histogram of the p-values. A sound test gives a flat one, with a peak at zero for true hits."""
    axes, parts = _panels(table)
    for ax, part in zip(axes, parts, strict=True):
        ax.hist(part["p_value"], bins=20, range=(0, 1), color=PALETTE[0])
        ax.axhline(len(part) / 20, color="black", linestyle="--", linewidth=1)
        ax.set(xlabel="p-value", ylabel="Genes")
    return axes
