import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import NearestNeighbors

import pyconfounded as pc


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)


def log_normalised(counts):
    counts = sp.csr_matrix(counts)
    return sp.csr_matrix(sp.diags(1e4 / counts.sum(1).A1) @ counts).log1p().astype(np.float32)


def corrected(adata, *args, **options):
    return dense(pc.pp.confounded(adata, *args, copy=True, **options).layers[options.get("key_added", "confounded")])


def error(values, truth):
    """The share of the truth's variance that no straight line per gene from `values` recovers."""
    a, b = (dense(x) - dense(x).mean(0) for x in (truth, values))
    return 1 - ((a * b).sum(0) ** 2 / np.maximum((b * b).sum(0), 1e-12)).sum() / (a * a).sum()


def difference(values, rows):
    values, rows = dense(values), np.asarray(rows)
    return values[rows].mean(0) - values[~rows].mean(0)


def slope(after, before):
    return after @ before / (before @ before)


def forest_auc(values, is_batch):
    forest = RandomForestClassifier(60, min_samples_leaf=2, random_state=0)
    return cross_val_score(forest, dense(values), np.asarray(is_batch), cv=3, scoring="roc_auc").mean()


def annotated(values, batch, **columns):
    obs = pd.DataFrame({"batch": np.asarray(batch).astype(str), **columns}).rename(index="s{}".format)
    return AnnData(values, obs, pd.DataFrame(index=[f"g{at}" for at in range(values.shape[1])]))


def loss(values, truth):
    """Squared error as a share of the truth's variance. Moving a gene by a constant costs nothing."""
    return np.nanvar(dense(values) - dense(truth), 0).sum() / dense(truth).var(0).sum()


def correlated(samples, seed, genes=400):
    """Log values whose genes differ in level and spread, and share three factors. Also gives a generator."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(samples, genes)) + rng.normal(size=(samples, 3)) @ rng.normal(0, 0.5, (3, genes))
    return rng.normal(8, 1.5, genes) + noise * rng.lognormal(-1, 0.3, genes), rng


def sequenced(log_rates, batch, spread, rng):
    """Cells whose batches catch each gene at a rate of their own."""
    genes = log_rates.shape[1]
    rates = np.exp(rng.normal(-0.7, 1, genes) + log_rates + rng.normal(0, spread, (batch.max() + 1, genes))[batch])
    return annotated(log_normalised(rng.poisson(rates * rng.lognormal(0, 0.2, (len(batch), 1)))), batch)


def types(label, rng, genes=500):
    return (rng.normal(0, 1.5, (label.max() + 1, genes)) * (rng.random((label.max() + 1, genes)) < 0.15))[label]


def nearby(points, values):
    return values[NearestNeighbors(n_neighbors=10).fit(points).kneighbors(return_distance=False)].mean(1)


def profile_gap(values, rows):
    """The distance between the summed profiles of `rows` and of the rest, in logs. `values` are log-normalised."""
    linear, rows = np.expm1(dense(values)), np.asarray(rows)
    return np.linalg.norm(np.log1p(linear[rows].mean(0)) - np.log1p(linear[~rows].mean(0)))
