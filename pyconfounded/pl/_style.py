"""What all plots share."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

MARKERS = "o^sDvP"


def text(name: object, most: int = 40) -> str:
    """A name from the data, which matplotlib must neither read as maths nor hide for a leading underscore."""
    name = str(name) if len(str(name)) <= most else f"{str(name)[: most - 1]}…"
    return (" " if name.startswith("_") else "") + name.replace("$", r"\$")


def grid(rows: int, columns: int, width: float = 3.2, height: float = 3.0, **options: Any) -> np.ndarray:
    size = (columns * width + 1.5, rows * height)
    return plt.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained", **options)[1]


def in_order(groups: pd.Categorical) -> list[str]:
    from natsort import natsorted

    return natsorted(groups.categories)


def colours(count: int) -> list[Any]:
    palette = plt.get_cmap("tab10" if count <= 10 else "tab20")
    return [palette(at % palette.N) for at in range(count)]


def scatter(ax: Axes, points: np.ndarray, groups: pd.Categorical, legend: str | None) -> None:
    """Points in a mixed order, so that no group hides another. Past 20 groups the markers differ too."""
    names = in_order(groups)
    codes, palette = groups.reorder_categories(names).codes, np.array(colours(len(names)))
    order, size = np.random.default_rng(0).permutation(len(points)), float(np.clip(6000 / len(points), 4, 30))
    for shape in range(-(-len(names) // 20)):
        rows = order[codes[order] // 20 == shape]
        across, up = points[rows].T
        ax.scatter(across, up, size, palette[codes[rows]], marker=MARKERS[shape % 6], linewidths=0, alpha=0.85)
    ax.set(xticks=[], yticks=[])
    if legend is not None:
        for at, name in enumerate(names[:60]):
            ax.plot([], [], MARKERS[at // 20], color=palette[at], label=text(name, 24))
        options: dict[str, Any] = {"frameon": False, "fontsize": "small", "handletextpad": 0, "columnspacing": 0.6}
        columns = -(-min(len(names), 60) // 12)
        ax.legend(title=text(legend), loc="upper left", bbox_to_anchor=(1, 1), ncols=columns, **options)
