"""Simulated atlases, drawn a block of cells at a time."""

from concurrent.futures import ThreadPoolExecutor

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp

TYPES = 12
BLOCK_VALUES = 2**24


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
