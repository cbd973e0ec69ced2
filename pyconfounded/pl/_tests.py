"""Tests of genes, and of the numbers of cells."""

from functools import reduce

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from .._anndata.inputs import obs_columns
from .._anndata.tested import conditions_of
from .._design.columns import is_continuous, labels
from .._runtime.messages import require
from ._style import PALETTE, colours, grid, in_order, text

LABELLED = 5


def _titled(titles: list[str], **sizes: float) -> np.ndarray:
    columns = min(len(titles), 4)
    axes = grid(-(-len(titles) // columns), columns, margin=0.5, **sizes).ravel()
    for ax, title in zip(axes, titles, strict=False):
        ax.set_title(text(title))
    for ax in axes[len(titles) :]:
        ax.remove()
    return axes[: len(titles)]


def _panels(table: pd.DataFrame) -> tuple[np.ndarray, list[pd.DataFrame]]:
    require("q_value", table.columns, "column")
    groups = dict(list(table.groupby("group", sort=False))) if "group" in table else {"": table}
    return _titled(list(groups)), [part.dropna(subset="p_value") for part in groups.values()]


def _by_group(ax: Axes, shares: pd.Series, names: list[str]) -> None:
    for at, (name, colour) in enumerate(zip(names, colours(len(names)), strict=True)):
        own = shares.loc[name]
        ax.scatter(at + np.linspace(-0.2, 0.2, len(own) + 2)[1:-1], own, 16, colour, linewidths=0, clip_on=False)
        ax.hlines(own.median(), at - 0.3, at + 0.3, "black", linewidth=1)
    ax.set_xticks(range(len(names)), [text(name, 12) for name in names])
    ax.set_xlim(-0.6, len(names) - 0.4)


def abundance(adata: AnnData, condition: str, groupby: str, *, sample_key: str) -> np.ndarray:
    """Draw each sample's share of each cell type, by group with the median, or against a dose. Returns axes."""
    conditions = conditions_of(adata, condition)
    obs = pd.concat([conditions, obs_columns(adata, [sample_key, groupby])], axis=1).dropna()
    *keys, samples, types = (labels(column) for _, column in obs.items())
    is_dose = len(keys) == 1 and is_continuous(obs.iloc[:, 0])
    groups = labels(reduce(lambda first, second: first + ", " + second, (pd.Series(key, dtype=object) for key in keys)))
    shares = 100 * pd.crosstab([groups, samples], types, normalize="index")
    names = [] if is_dose else in_order(groups)
    axes = _titled(in_order(types), width=max(2.4, 0.6 * len(keys) * len(names)), height=2.2)
    for ax, kind in zip(axes, in_order(types), strict=True):
        if is_dose:
            ax.scatter(shares.index.get_level_values(0).astype(float), shares[kind], 16, PALETTE[0], linewidths=0)
            ax.set_xlabel(text(condition))
        else:
            _by_group(ax, shares[kind], names)
        ax.set(ylabel="% of a sample's cells", ylim=(0, 1.1 * shares[kind].max()))
    return axes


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
