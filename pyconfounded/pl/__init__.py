"""Plots. Each returns matplotlib axes."""

from ._correction import comparison, gene, losses
from ._lasso import lasso_aupr, lasso_gaps, lasso_size
from ._maps import pca, tsne, umap

__all__ = ["comparison", "gene", "lasso_aupr", "lasso_gaps", "lasso_size", "losses", "pca", "tsne", "umap"]
