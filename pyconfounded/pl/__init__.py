"""Plots. Each returns matplotlib axes."""

from ._correction import comparison, gene, losses
from ._maps import pca, tsne, umap

__all__ = ["comparison", "gene", "losses", "pca", "tsne", "umap"]
