"""How the time and memory of `confounded correct` grow, from file to file. Names of parts run those alone.

`cells` needs 25 GB of disk.
"""

import sys
import tempfile
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from peak import apart
from simulated import atlas

from pyconfounded._cli import main

RUNS = 3


def correct(path: Path, *flags: str) -> None:
    """The whole command, imports included."""
    out = path.with_name("out.h5ad")
    assert main(["correct", str(path), "-o", str(out), *flags]) == 0
    with h5py.File(out) as file:
        assert file["uns/confounded/diagnostics/corrected"][()]


def compare(name: str, larger: tuple, smaller: tuple, runs: int = RUNS) -> None:
    """The two take turns, as what fresh memory and the disk cost depends on what ran before."""
    costs = []
    for path, *flags in [larger, smaller] * runs:
        costs.append(apart(correct, path, *flags))
        path.with_name("out.h5ad").unlink()
    (taken, memory), (less_taken, less_memory) = np.median(np.reshape(costs, (runs, 2, 2)), axis=0)
    print(f"{name}: {taken / less_taken:.2f} times the time, {memory / less_memory:.2f} the memory ({memory:.2f} GiB)")


def stored(adata: ad.AnnData, path: Path, copies: int = 1) -> Path:
    """The copies are appended on disk."""
    adata.write_h5ad(path)
    with h5py.File(path, "r+") as file:
        for _ in range(copies - 1):
            ad.io.sparse_dataset(file["X"]).append(adata.X)
        ad.io.write_elem(file, "obs", pd.concat([adata.obs] * copies, ignore_index=True).rename(index=str))
    return path


def cells(folder: Path) -> None:
    drawn = atlas(100_000, genes=16_000, batches=100, level=-4)
    values = drawn.X
    values.resize(drawn.n_obs, 33_000)
    adata = ad.AnnData(values, drawn.obs)
    larger, smaller = stored(adata, folder / "larger.h5ad", copies=10), stored(adata, folder / "smaller.h5ad")
    name = f"A million cells over 100,000, with {values.nnz // adata.n_obs} of 33,000 genes detected"
    compare(name, (larger,), (smaller,), runs=1)


def batches(folder: Path) -> None:
    larger, smaller = (stored(atlas(200_000, batches=count), folder / f"{count}.h5ad") for count in (500, 10))
    compare("500 batches over 10", (larger,), (smaller,))


def levels(folder: Path) -> None:
    adata = atlas(200_000)
    for name, count in (("many", 1000), ("few", 10)):
        adata.obs[name] = pd.Categorical(
            [f"g{code}" for code in np.random.default_rng(1).integers(count, size=200_000)]
        )
    path = stored(adata, folder / "in.h5ad")
    compare("1,000 protected levels over 10", (path, "--protect", "many"), (path, "--protect", "few"))


if __name__ == "__main__":
    for part in (batches, levels, cells):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))
