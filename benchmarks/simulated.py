"""Simulated studies, whose truth is known."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp

TYPES = 12
BLOCK_VALUES = 2**24


def log_normalised(counts: Any) -> sp.csr_matrix:
    """The log1p of counts per 10,000."""
    counts = sp.csr_matrix(counts, dtype=np.float32)
    return counts.multiply(1e4 / np.maximum(counts.sum(axis=1), 1)).tocsr().log1p().astype(np.float32)


def bulk_logs(samples: int, genes: int, rng: np.random.Generator) -> np.ndarray:
    """Ten factors, heavy tails, and more noise in low genes. There are no batches."""
    level = rng.normal(7, 2, genes)
    factors = rng.normal(size=(samples, 10)) / np.arange(1, 11) @ rng.normal(0, 0.4, (10, genes))
    return level + factors + rng.standard_t(5, factors.shape) * (0.15 + 2 / level.clip(2))


def time_course(cells: int, capture: float, seed: int) -> tuple[sp.csr_matrix, np.ndarray, np.ndarray]:
    """Logs, batch and time of one trajectory. Each of five batches sees a third of it, and overlaps the next by half.

    `capture` is the SD of each gene's log capture rate between batches.
    """
    rng, genes = np.random.default_rng(seed), 800
    batch = rng.integers(5, size=cells)
    time = (batch + 2 * rng.random(cells)) / 6
    level, height, peak = rng.normal(-0.5, 1, genes), rng.normal(0, 1, genes), rng.uniform(-0.3, 1.3, genes)
    log_rates = level + height * np.exp(-np.square((time[:, None] - peak) / 0.5))
    return log_normalised(rng.poisson(np.exp(log_rates + rng.normal(0, capture, (5, genes))[batch]))), batch, time


def atlas(cells: int, genes: int = 2000, batches: int = 10, level: float = -3.15) -> ad.AnnData:
    """Log-normalised counts, with a gain per batch and gene. Batches are shuffled.

    `level` is the genes' mean log rate. With the default, a tenth of the values are non-zero.
    """
    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(level, 1.2, genes) + rng.normal(0, 0.8, (TYPES, genes))).astype(np.float32)
    gains = np.exp(rng.normal(0, 0.4, (batches, genes))).astype(np.float32)
    kind = rng.integers(TYPES, size=cells)
    batch = rng.integers(batches, size=cells)

    def block(rows: np.ndarray, rng: np.random.Generator) -> sp.csr_matrix:
        means = rates[kind[rows]] * gains[batch[rows]]
        at = np.flatnonzero(rng.standard_exponential(means.shape, np.float32) < means)
        starts = np.searchsorted(at, np.arange(len(rows) + 1) * genes)
        counts = 1 + rng.poisson(means.ravel()[at] / 2)
        depth = np.add.reduceat(counts, starts[:-1]).repeat(np.diff(starts))
        return sp.csr_matrix((np.log1p(counts / depth * 1e3, dtype=np.float32), at % genes, starts), means.shape)

    parts = np.array_split(np.arange(cells), cells * genes // BLOCK_VALUES + 1)
    with ThreadPoolExecutor() as threads:
        blocks = list(threads.map(block, parts, rng.spawn(len(parts))))
    obs = pd.DataFrame({"batch": pd.Categorical(batch.astype(str))}).rename(index=str)
    return ad.AnnData(sp.vstack(blocks, "csr"), obs)
