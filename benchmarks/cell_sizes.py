"""Sweep the effect's size, the cells per batch and the number of genes, on real counts that are thinned by batch."""

from importlib import import_module

import numpy as np
import pandas as pd
import scipy.sparse as sp
from harness import show

drawn = import_module("drawn")
BATCHES = 4
USUAL = {"effect": 0.3, "cells": 400, "genes": 1500}
SWEEPS = {
    "effect": (0, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.5, 0.8),
    "cells": (30, 50, 75, 100, 150, 250, 400, 700),
    "genes": (100, 200, 300, 500, 750, 1000, 1500),
}


def thinned(base: str, *, effect: float, cells: int, genes: int) -> tuple[sp.csr_matrix, sp.csr_matrix, np.ndarray]:
    """What the batches catch of the same molecules, the truth at their mean rate, and the batch."""
    counts, _ = drawn.base(base)
    rng = np.random.default_rng(0)
    log_rates = effect * rng.normal(size=(BATCHES, counts.shape[1]))[:, :genes]
    rates = (0.6 * np.exp(log_rates - log_rates.mean(axis=0))).clip(0.1, 1)
    columns = rng.permutation(counts.shape[1])[:genes]
    counts = counts[rng.permutation(counts.shape[0])[: BATCHES * cells]][:, columns].tocoo()
    batch = np.arange(counts.shape[0]) % BATCHES
    cell = counts.row.repeat(counts.data)
    gene = counts.col.repeat(counts.data)
    luck = rng.random(len(cell))
    seen, truth = (
        drawn.logged(sp.csr_matrix((np.ones(caught.sum()), (cell[caught], gene[caught])), counts.shape))
        for caught in (luck < rates[batch[cell], gene], luck < rates.mean(axis=0)[gene])
    )
    return seen, truth, batch


def score(base: str, **sizes: float) -> dict[str, float]:
    seen, truth, batch = thinned(base, **sizes)
    embedding, fixed = drawn.ours(seen, batch)
    before, after, ideal = (
        (batch[drawn.neighbours(points)] == batch[:, None]).mean()
        for points in (drawn.pca(seen)[0], embedding, drawn.pca(truth)[0])
    )
    raw, left = (
        pd.DataFrame(np.expm1(drawn.dense(values)) - np.expm1(drawn.dense(truth))).groupby(batch).mean().var().sum()
        for values in (seen, fixed)
    )
    return {
        "unmixed before": (before - ideal) / (1 - ideal),
        "unmixed after": (after - ideal) / (1 - ideal),
        "profiles' error left": (left + 1e-6) / (raw + 1e-6),
    }


for name, sizes in SWEEPS.items():
    means = {size: pd.DataFrame(score(base, **USUAL | {name: size}) for base in drawn.BASES).mean() for size in sizes}
    show(pd.DataFrame(means).rename_axis(name), ".2f")
