"""The genes that follow the batch most, before and after."""

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage

from .._anndata.views import RAW, Views
from .._metrics.variance import indicators, residuals
from ._style import in_order, text

GENES = 100


def draw(axes: np.ndarray, views: Views, biology: np.ndarray, batch_key: str) -> None:
    """One view in each of `axes`, less what the design `biology` explains. Each gene keeps its uncorrected scale."""
    names = in_order(views.batch)
    batch = views.batch.reorder_categories(names).codes
    raw = residuals(views.by_name[RAW].values, biology)
    spread = raw.std(0) + 1e-3 * raw.std() + 1e-30
    genes = np.argsort(-(raw - residuals(raw, indicators(batch))).std(0) / spread)[:GENES]
    genes = genes[leaves_list(linkage((raw / spread)[:, genes].T, "ward"))] if len(genes) > 1 else genes
    ends = np.bincount(batch).cumsum()
    for ax, (title, view) in zip(axes, views.by_name.items(), strict=True):
        values = (residuals(view.values[:, genes], biology) / spread[genes])[np.argsort(batch, kind="stable")]
        image = ax.imshow(values.T, cmap="RdBu_r", vmin=-2.5, vmax=2.5, aspect="auto", interpolation="nearest")
        ax.vlines(ends[:-1] - 0.5, -0.5, len(genes) - 0.5, "black", linewidth=1 if len(names) <= 10 else 0.3)
        step = -(-len(names) // 14)
        turned = 90 * (sum(map(len, names[::step])) > 24)
        ax.set_xticks(
            (ends - np.bincount(batch) / 2 - 0.5)[::step], [text(n, 12) for n in names[::step]], rotation=turned
        )
        ax.set(title=text(title), yticks=[], xlabel=f"Samples, by {text(batch_key)}")
    axes[0].set_ylabel(f"The {len(genes)} genes most\ntied to the batch")
    axes[0].figure.colorbar(image, ax=axes[-1], label="SDs from the group mean", shrink=0.7)
