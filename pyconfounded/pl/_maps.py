"""Samples in two dimensions, before and after."""

import warnings
from collections.abc import Callable

import numpy as np
from anndata import AnnData
from sklearn.manifold import TSNE

from .._anndata.inputs import Names
from .._anndata.views import Views, views_of
from .._design.columns import as_names
from .._metrics.scores import leading_components
from ._style import grid, scatter, text

SAMPLES = 2000


def _pca(points: np.ndarray, seed: int) -> np.ndarray:
    return points[:, :2]


def _tsne(points: np.ndarray, seed: int) -> np.ndarray:
    return TSNE(perplexity=min(30, (len(points) - 1) / 3), max_iter=600, random_state=seed).fit_transform(points)


def _umap(points: np.ndarray, seed: int) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # of optional packages, and that a seed means one thread
        from umap import UMAP

        return UMAP(n_neighbors=min(15, len(points) - 1), min_dist=0.5, random_state=seed).fit_transform(points)


def project(kind: str, values: np.ndarray, seed: int) -> tuple[np.ndarray, list[str]]:
    """The points, and the names of their axes."""
    method, name = {"pca": (_pca, "PC"), "tsne": (_tsne, "t-SNE"), "umap": (_umap, "UMAP")}[kind]
    points = method(leading_components(values, seed), seed)
    shares = points.var(0) / max(values.var(0).sum(), 1e-30)
    return points, [f"{name} {at + 1}" + f" ({shares[at]:.0%} of variance)" * (kind == "pca") for at in range(2)]


def draw(kind: str, views: Views, keys: list[str], seed: int) -> np.ndarray:
    axes = grid(len(keys), len(views.by_name), margin=1.2 * -(-len(views.batch.categories) // 12))
    for column, (title, view) in zip(axes.T, views.by_name.items(), strict=True):
        points, names = project(kind, view.values, seed)
        for ax, groups, key in zip(column, (views.batch, views.label), keys, strict=False):
            scatter(ax, points, groups, key if ax in axes[:, -1] else None)
            ax.set(xlabel=names[0], ylabel=names[1])
        column[0].set_title(text(title))
    return axes


def _plot(kind: str, name: str) -> Callable[..., np.ndarray]:
    def plot(
        adata: AnnData,
        batch_key: Names = "batch",
        label_key: str | None = None,
        *,
        layers: Names | None = None,
        embeddings: Names = (),
        layer: str | None = None,
        random_state: int = 0,
    ) -> np.ndarray:
        views = views_of(adata, batch_key, label_key, layers, embeddings, layer, SAMPLES, random_state)
        return draw(kind, views, [" & ".join(as_names(batch_key)), *as_names(label_key)], random_state)

    plot.__name__ = plot.__qualname__ = kind
    plot.__doc__ = f"""Draw the {name} of at most 2,000 samples, before and after each correction.

    The arguments are those of `tl.evaluate`. Returns axes, with a row by batch and one by label.
    """
    return plot


pca, tsne, umap = _plot("pca", "PCA"), _plot("tsne", "t-SNE"), _plot("umap", "UMAP")
