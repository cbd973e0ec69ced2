"""Batch effects planted in real values, so that the truth is known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from methods import components
from simulated import log_normalised

BULK_EFFECTS = "none", "weak", "strong", "few genes", "main axis", "shift and scale"


@dataclass
class Study:
    values: np.ndarray | sp.csr_matrix
    truth: np.ndarray | sp.csr_matrix
    batch: np.ndarray
    label: np.ndarray


def bulk_study(base: np.ndarray, effect: str, size: int, seed: int) -> Study:
    """Two batches of `size` samples of `base`. Two groups, which differ in a tenth of the genes, split them 2 to 1."""
    rng = np.random.default_rng(seed)
    mean, sd = base.mean(axis=0), base.std(axis=0)
    batch = np.repeat([0, 1], size)
    group = np.tile(np.arange(size) % 3 == 0, 2) != batch
    response = rng.normal(0, sd) * (rng.random(len(sd)) < 0.1)
    truth = base[rng.choice(len(base), 2 * size, replace=False)] + np.outer(group, response)
    shift = rng.normal(0, sd)
    match effect:
        case "none" | "weak" | "strong":
            gap = {"none": 0, "weak": 0.3, "strong": 1.5}[effect] * shift
        case "few genes":
            gap = 4 * shift * (rng.random(len(sd)) < 0.05)
        case "main axis":  # two SDs of the first principal component
            _, lengths, axes = np.linalg.svd(base[:200] - mean, full_matrices=False)
            gap = 2 * lengths[0] / np.sqrt(len(base[:200])) * axes[0]
        case "shift and scale":
            gap = 0.7 * shift + rng.normal(0, 0.3, len(sd)) * (truth - mean)
    return Study(truth + (batch[:, None] - 0.5) * gap, truth, batch, group)


def thinned(counts: sp.csr_matrix, batch: np.ndarray, label: np.ndarray, capture: float, seed: int) -> Study:
    """Each batch catches each gene's molecules at its own rate, whose log has the SD `capture`.

    The truth is the same molecules, caught at the cells' mean rate.
    """
    rng, counts = np.random.default_rng(seed), counts.tocoo()
    log_rates = capture * rng.normal(size=(batch.max() + 1, counts.shape[1]))
    rates = (0.6 * np.exp(log_rates - log_rates.mean(axis=0))).clip(0.1, 1)
    cell, gene = counts.row.repeat(counts.data), counts.col.repeat(counts.data)
    luck = rng.random(len(cell))
    seen, truth = (
        log_normalised(sp.csr_matrix((np.ones(caught.sum()), (cell[caught], gene[caught])), counts.shape))
        for caught in (luck < rates[batch[cell], gene], luck < np.average(rates, 0, np.bincount(batch))[gene])
    )
    return Study(seen, truth, batch, label)


def cell_study(counts: sp.csr_matrix, label: np.ndarray, seed: int) -> Study:
    """3,000 cells in 2 to 12 batches, with a capture SD of 0.1 to 0.6.

    Of every three seeds, two give each batch its own shares of the cell types. The third gives it a window of the
    first principal component, as the days of a time course have.
    """
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(label))[:3000]
    counts, label, batches = counts[rows], label[rows], rng.integers(2, 13)
    if seed % 3:
        kind = pd.factorize(label)[0]
        shares = rng.dirichlet(np.full(batches, rng.uniform(0.5, 5)), kind.max() + 1)
        batch = rng.multinomial(1, shares[kind]).argmax(axis=1)
    else:
        rank = pd.Series(components(log_normalised(counts))[:, 0]).rank(pct=True)
        batch = pd.qcut(rank + rng.uniform(-1, 1, len(rows)) / batches, batches, labels=False).to_numpy()
    return thinned(counts, batch, label, rng.uniform(0.1, 0.6), seed)


def sorted_study(counts: sp.csr_matrix, label: np.ndarray, purity: float) -> Study:
    """One run's four commonest cell types as four sorted samples, with no batch effect."""
    rng, cells = np.random.default_rng(0), pd.Series(label)
    common = cells.value_counts().index[:4]
    rows = cells[cells.isin(common)].groupby(cells).sample(250, random_state=0).index
    batch = common.get_indexer(label[rows])
    strays = rng.random(len(rows)) > purity
    batch[strays] = rng.permutation(batch[strays])
    values = log_normalised(counts[rows])
    return Study(values, values, batch, label[rows])
