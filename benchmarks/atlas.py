"""Correct simulated atlases from file to file, beside anndata reading and rewriting them.

Names of parts as arguments run those alone. `gpu` needs a CUDA device, and is left out where there is none.
"""

import sys
import tempfile
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
from harness import seconds
from peak import apart

import pyconfounded as pc
from pyconfounded._cli import main

TYPES, BLOCK_VALUES, RUNS = 12, 2**24, 3


def atlas(cells: int, genes: int = 2000, batches: int = 10) -> ad.AnnData:
    """Log-normalised counts, a tenth of them non-zero, with a gain per batch and gene. Batches are shuffled."""
    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(-3.15, 1.2, genes) + rng.normal(0, 0.8, (TYPES, genes))).astype(np.float32)
    gains = np.exp(rng.normal(0, 0.4, (batches, genes))).astype(np.float32)
    kind, batch, blocks = rng.integers(TYPES, size=cells), rng.integers(batches, size=cells), []
    for rows in np.array_split(np.arange(cells), cells * genes // BLOCK_VALUES + 1):
        means = rates[kind[rows]] * gains[batch[rows]]
        at = np.flatnonzero(rng.standard_exponential(means.shape, np.float32) < means)
        starts = np.searchsorted(at, np.arange(len(rows) + 1) * genes)
        counts = 1 + rng.poisson(means.ravel()[at] / 2)
        depth = np.add.reduceat(counts, starts[:-1]).repeat(np.diff(starts))
        blocks.append(
            sp.csr_matrix((np.log1p(counts / depth * 1e3, dtype=np.float32), at % genes, starts), means.shape)
        )
    obs = pd.DataFrame({"batch": pd.Categorical(batch.astype(str))}).rename(index=str)
    return ad.AnnData(sp.vstack(blocks, "csr"), obs)


def ours(path: Path) -> None:
    """The whole command, imports included."""
    assert main(["correct", str(path), "-o", str(path.with_name("out.h5ad"))]) == 0
    assert pc.read(path.with_name("out.h5ad"), backed=True).uns["confounded"]["diagnostics"]["corrected"]


def peer(path: Path, compression: str | None) -> None:
    ad.read_h5ad(path).write_h5ad(path.with_name("out.h5ad"), compression=compression)


def medians(*jobs: tuple) -> np.ndarray:
    """Jobs x (seconds, GiB). They take turns, as what fresh memory and the disk cost depends on what ran before."""
    runs = []
    for work, path, *rest in jobs * RUNS:
        runs.append(apart(work, path, *rest))
        path.with_name("out.h5ad").unlink()
    table = np.reshape(runs, (RUNS, len(jobs), 2))
    print("Each run's ratio of times:", (table[:, 0, 0] / table[:, 1, 0]).round(2), flush=True)
    return np.median(table, 0)


def stored(adata: ad.AnnData, path: Path, compression: str | None = None) -> Path:
    adata.write_h5ad(path, compression=compression)
    shape = f"{adata.n_obs:,} x {adata.n_vars:,}, {adata.X.nnz / np.prod(adata.shape):.1%} non-zero"
    print(f"{shape}, {adata.obs['batch'].nunique()} batches, {compression or 'uncompressed'}")
    return path


def beside_anndata(adata: ad.AnnData, compression: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = stored(adata, Path(folder) / "in.h5ad", compression)
        (taken, memory), (theirs, _) = medians((ours, path), (peer, path, compression))
    print(f"{taken / theirs:.2f} times anndata, in {memory:.2f} GiB", flush=True)


def beside_ourselves(larger: ad.AnnData, smaller: ad.AnnData) -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = stored(larger, Path(folder) / "larger.h5ad"), stored(smaller, Path(folder) / "smaller.h5ad")
        (taken, memory), (less_taken, less_memory) = medians(*((ours, path) for path in paths))
    print(
        f"{taken / less_taken:.2f} times the time, {memory / less_memory:.2f} the memory ({memory:.2f} GiB)", flush=True
    )


if __name__ == "__main__":
    parts = sys.argv[1:] or ["gzip", "plain", "growth", "genes", "batches", "gpu"]
    million = atlas(10**6) if {"gzip", "plain", "gpu"} & set(parts) else None
    for part, compression in (("gzip", "gzip"), ("plain", None)):
        if part in parts:
            beside_anndata(million, compression)
    if "growth" in parts:
        beside_ourselves(atlas(500_000), atlas(50_000))
    if "genes" in parts:
        beside_anndata(atlas(50_000, genes=20_000), "gzip")
    if "batches" in parts:
        beside_ourselves(atlas(200_000, batches=500), atlas(200_000))
    if "gpu" in parts:
        import torch

        if torch.cuda.is_available():
            print(f"{torch.cuda.get_device_name()}: {seconds(lambda: pc.pp.confounded(million, device='cuda')):.1f} s")
