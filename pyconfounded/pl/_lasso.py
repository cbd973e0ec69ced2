"""The figures of the LASSO study."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..tl._lasso import lasso_summary, of_target
from ._style import colours, grid, text


def _curve(ax: Axes, rows: pd.DataFrame, column: str, name: str, colour: object) -> None:
    """The mean over the splits, in a band of their range."""
    steps = rows.groupby("step")
    penalty = steps["penalty"].median()
    ax.plot(penalty, steps[column].mean(), ".-", color=colour, label=name)
    ax.fill_between(penalty, steps[column].min(), steps[column].max(), color=colour, alpha=0.15, linewidth=0)
    ax.set(xscale="log", xlabel="penalty")


def lasso_aupr(results: pd.DataFrame, target: str | None = None) -> np.ndarray:
    """AUPR on training, holdout and test rows against the penalty, with axes for each optimizer and schedule."""
    rows = of_target(results, target)
    count = rows["optimizer"].nunique()
    axes = grid(-(-count // 4), min(count, 4), sharey=True, sharex=True).ravel()
    for ax, (name, own) in zip(axes, rows.groupby("optimizer"), strict=False):
        for part, colour in zip(("train", "holdout", "test"), colours(3), strict=True):
            _curve(ax, own, f"aupr_{part}", part, colour)
        ax.axhline(own["aupr_chance"].mean(), color="grey", linestyle=":", label="chance")
        ax.set(title=name)
    for ax in axes[count:]:
        ax.remove()
    axes[0].set_ylabel(f"AUPR for {text(rows['target'].iloc[0])}")
    axes[0].legend(frameon=False)
    return axes[:count]


def lasso_size(results: pd.DataFrame, target: str | None = None) -> np.ndarray:
    """The non-zero coefficients, their summed size, the log-loss and the L1 term against the penalty."""
    rows, axes = of_target(results, target), grid(1, 4).ravel()
    titles = {
        "n_nonzero": "non-zero coefficients",
        "l1_norm": "summed size",
        "log_loss": "log-loss",
        "l1_term": "L1 term",
    }
    for ax, (column, title) in zip(axes, titles.items(), strict=True):
        for (name, own), colour in zip(rows.groupby("optimizer"), colours(10), strict=False):
            _curve(ax, own, column, str(name), colour)
        ax.set_yscale("symlog", linthresh=1 if column == "n_nonzero" else 1e-3)
        ax.set(title=title, ylim=(0, None))
    axes[-1].legend(title=text(rows["target"].iloc[0]), frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return axes


def lasso_gaps(results: pd.DataFrame) -> np.ndarray:
    """For each target: the best model's gap between optimizers, and the best minus the least regularised."""
    summary, axes = lasso_summary(results), grid(1, 2, 4).ravel()
    names = list(summary["optimizer"].unique())
    base = "liblinear" if "liblinear" in names else names[0]
    titles = {"gap": f"best test AUPR, minus {base}'s", "overfit": "best minus least regularised"}
    for ax, (column, title) in zip(axes, titles.items(), strict=True):
        for at, (name, colour) in enumerate(zip(names, colours(len(names)), strict=True)):
            values = summary.loc[summary["optimizer"] == name, column]
            ax.scatter(values, at + np.linspace(-0.25, 0.25, len(values) + 2)[1:-1], 14, color=colour)
        ax.axvline(0, color="grey", linestyle=":")
        ax.set(title=title, xlabel="AUPR, a dot per target", yticks=range(len(names)), yticklabels=names)
    return axes
