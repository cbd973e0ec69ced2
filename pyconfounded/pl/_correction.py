"""Scores, genes and losses of corrections."""

from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.entries import corrections
from .._anndata.inputs import Names, design_of, matrix_of
from .._anndata.views import RAW, views_of
from .._design.columns import as_names
from .._matrix.values import dense_rows
from .._runtime.messages import require
from ._style import PALETTE, colours, grid, in_order, text

_PANELS = {
    "batch_forest": ("Batch accuracy\n(chance is best)", "batch_chance"),
    "forest_leak": ("Batch leak: random forest\n(lower is better)", None),
    "neighbour_leak": ("Batch leak: neighbours\n(lower is better)", None),
    "label_forest": ("Label accuracy\n(higher is better)", "label_chance"),
    "transfer": ("Label transfer\n(higher is better)", None),
    "detail": ("Detail kept\n(higher is better)", None),
}


def comparison(table: pd.DataFrame) -> np.ndarray:
    """Draw the table of `tl.compare` or `tl.evaluate`, with chance as a dashed line. Returns axes."""
    require("forest_leak", table.columns, "column")
    shown = [column for column in _PANELS if table[column].notna().any()]
    axes = grid(1, len(shown), 1.9, 1.2 + 0.3 * len(table), sharey=True)[0]
    for ax, column in zip(axes, shown, strict=True):
        bars = ax.barh(
            range(len(table)), table[column], color=["0.65" if name == RAW else PALETTE[0] for name in table.index]
        )
        ax.bar_label(bars, [f"{value:.2f}" for value in table[column]], padding=2, fontsize="small")
        title, chance = _PANELS[column]
        if chance:
            ax.axvline(table[chance].iloc[0], color="black", linestyle="--", linewidth=1)
        ax.set(xlim=(0, 1.25), xticks=[0, 0.5, 1])
        ax.set_title(title, fontsize="medium")
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].set_yticks(range(len(table)), map(text, table.index))
    axes[0].invert_yaxis()
    return axes


def gene(
    adata: AnnData, name: str, batch_key: Names = "batch", *, layers: Names | None = None, layer: str | None = None
) -> np.ndarray:
    """Draw a gene's distribution in each batch, before and after each correction. Returns axes."""
    require(name, adata.var_names, "gene")
    column = int(np.flatnonzero(adata.var_names == name)[0])
    views = views_of(adata, batch_key, None, layers, (), layer, 3000, 0)
    batches, rng = in_order(views.batch), np.random.default_rng(0)
    axes = grid(1, len(views.by_name), max(2.6, 0.2 * len(batches)), 3.4, sharey=True)[0]
    for ax, (title, view) in zip(axes, views.by_name.items(), strict=True):
        parts = [pd.Series(view.given[views.batch == batch, column]).dropna() for batch in batches]
        for at, (part, colour) in enumerate(zip(parts, colours(len(parts)), strict=True)):
            ax.scatter(at + rng.uniform(-0.25, 0.25, len(part)), part, 8, color=colour, alpha=0.6, linewidths=0)
        ax.boxplot(parts, positions=range(len(parts)), showfliers=False, widths=0.6, medianprops={"color": "black"})
        ax.set_xticks(range(len(parts)), map(text, batches), rotation=90)
        ax.set(title=text(title), xlabel=text(" & ".join(as_names(batch_key))))
    axes[0].set_ylabel(text(name))
    return axes


def drift(
    adata: AnnData,
    name: str,
    order: str = "order",
    batch_key: Names | None = "batch",
    *,
    replicates: str | None = None,
    layers: Names | None = None,
    layer: str | None = None,
) -> np.ndarray:
    """Draw a feature over the run order, before and after each correction. Returns axes.

    Samples are coloured by batch. The commonest specimen in `replicates`, such as a pooled control, is black.
    """
    require(name, adata.var_names, "gene")
    column = np.flatnonzero(adata.var_names == name)[:1]
    design = design_of(adata, batch_key, replicates=replicates, order=order, to_correct=True)
    batch = design.combined()
    subject = design.subjects()
    is_pool = (subject == np.bincount(subject).argmax()) & (replicates is not None)
    palette = np.array(colours(len(batch.categories)))[batch.codes]
    place = adata.obs[order] if pd.api.types.is_datetime64_any_dtype(adata.obs[order]) else design.order[order]
    shown = {RAW: layer} | {own: own for own in (corrections(adata) if layers is None else as_names(layers))}
    axes = grid(len(shown), 1, 7, 2.2, sharex=True, sharey=True)[:, 0]
    for ax, (title, own) in zip(axes, shown.items(), strict=True):
        values = dense_rows(matrix_of(adata, own)[:, column], slice(None))[:, 0]
        ax.scatter(place[~is_pool], values[~is_pool], 8, palette[~is_pool], alpha=0.7, linewidths=0)
        ax.scatter(place[is_pool], values[is_pool], 12, "black", linewidths=0)
        ax.set(title=text(title), ylabel=fill(text(name), 24))
    axes[-1].set_xlabel(text(order))
    return axes


def losses(fitted: Any, key: str = "confounded") -> np.ndarray:
    """Draw the training losses of a `Confounded`, or those in an AnnData's `uns[key]`. Returns axes."""
    if isinstance(fitted, AnnData):
        require(
            key, [name for name, entry in fitted.uns.items() if isinstance(entry, dict) and "losses" in entry], "fit"
        )
    curves = fitted.uns[key]["losses"] if isinstance(fitted, AnnData) else fitted.losses_
    if not (curves := {name: curve for name, curve in curves.items() if len(curve)}):
        raise ValueError("There are no losses, as the bulk model is solved in one step.")
    axes = grid(1, len(curves), 3, 2.8)[0]
    for ax, (name, curve) in zip(axes, curves.items(), strict=True):
        ax.plot(curve, linewidth=0.8)
        ax.set(title=name, xlabel="Step", ylabel="Log likelihood" if name == "objective" else "Loss")
    return axes
