"""Plots. Each returns matplotlib axes."""

from ._correction import comparison, drift, gene, losses
from ._lasso import lasso_aupr, lasso_gaps, lasso_size
from ._maps import pca, tsne, umap
from ._tests import abundance, p_values, volcano

__all__ = [
    "abundance",
    "comparison",
    "drift",
    "gene",
    "lasso_aupr",
    "lasso_gaps",
    "lasso_size",
    "losses",
    "p_values",
    "pca",
    "tsne",
    "umap",
    "volcano",
]
