"""What all plots share."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

MARKERS = "o^sDvP"
# Petroff's ten colours (2021), which stay apart under the common kinds of colour blindness.
PALETTE = ["#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6", "#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd"]


def text(name: object, most: int = 40) -> str:
    """A name from the data, which matplotlib must neither read as maths nor hide for a leading underscore."""
    name = str(name) if len(str(name)) <= most else f"{str(name)[: most - 1]}…"
    return (" " if name.startswith("_") else "") + name.replace("$", r"\$")


def grid(
    rows: int, columns: int, width: float = 3.2, height: float = 3.0, margin: float = 1.5, **options: Any
) -> np.ndarray:
    size = (columns * width + margin, rows * height)
    return plt.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained", **options)[1]


def in_order(groups: pd.Categorical) -> list[str]:
    from natsort import natsorted

    return natsorted(groups.categories)


def colours(count: int) -> list[Any]:
    return [PALETTE[at % len(PALETTE)] for at in range(count)]


def scatter(ax: Axes, points: np.ndarray, groups: pd.Categorical, legend: str | None) -> None:
    """Points in a mixed order, so that no group hides another. Past ten groups the markers differ too."""
    names = in_order(groups)
    codes, palette = groups.reorder_categories(names).codes, np.array(colours(len(names)))
    order, size = np.random.default_rng(0).permutation(len(points)), float(np.clip(6000 / len(points), 4, 30))
    for shape in range(-(-len(names) // len(PALETTE))):
        rows = order[codes[order] // len(PALETTE) == shape]
        across, up = points[rows].T
        ax.scatter(across, up, size, palette[codes[rows]], marker=MARKERS[shape % 6], linewidths=0, alpha=0.85)
    ax.set(xticks=[], yticks=[])
    if legend is not None:
        for at, name in enumerate(names[:60]):
            ax.plot([], [], MARKERS[at // len(PALETTE)], color=palette[at], label=text(name, 24))
        options: dict[str, Any] = {"frameon": False, "fontsize": "small", "handletextpad": 0, "columnspacing": 0.6}
        columns = -(-min(len(names), 60) // 12)
        ax.legend(title=text(legend), loc="upper left", bbox_to_anchor=(1, 1), ncols=columns, **options)
