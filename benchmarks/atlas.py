"""The time and memory of `confounded correct`, from file to file. `cells` needs 25 GB of disk."""

import tempfile
from collections.abc import Callable
from functools import wraps
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from harness import apart, run
from methods import harmony_on
from simulated import atlas

from pyconfounded._cli import main

RUNS = 3


def in_a_folder(part: Callable[[Path], None]) -> Callable[[], None]:
    @wraps(part)
    def whole() -> None:
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))

    return whole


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


def wide_atlas() -> ad.AnnData:
    """100,000 cells by 33,000 genes in 100 batches. Half of the genes are never detected."""
    drawn = atlas(100_000, genes=16_000, batches=100, level=-4)
    values = drawn.X
    values.resize(drawn.n_obs, 33_000)
    return ad.AnnData(values, drawn.obs)


def with_harmony(path: Path) -> None:
    import scanpy as sc

    adata = ad.read_h5ad(path)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000)
    sc.pp.pca(adata, 30, svd_solver="covariance_eigh")
    adata.obsm["X_harmony"] = harmony_on(adata.obsm["X_pca"], adata.obs)
    adata.write_h5ad(path.with_name("peer.h5ad"))


def report(path: Path) -> None:
    assert main(["report", str(path), "-o", str(path.with_name("report.html"))]) == 0


@in_a_folder
def harmony(folder: Path) -> None:
    path, model = stored(wide_atlas(), folder / "in.h5ad"), folder / "model"
    (taken, memory), (peer, _) = apart(correct, path, "--save-model", str(model)), apart(with_harmony, path)
    print(f"Over scanpy and Harmony: {taken / peer:.2f}, in {memory:.2f} GiB")
    print(f"Its model: {model.stat().st_size / 1e6:.0f} MB")
    print(f"Its report: {apart(report, folder / 'out.h5ad')[1]:.2f} GiB")


@in_a_folder
def cells(folder: Path) -> None:
    adata = wide_atlas()
    larger, smaller = stored(adata, folder / "larger.h5ad", copies=10), stored(adata, folder / "smaller.h5ad")
    name = f"A million cells over 100,000, with {adata.X.nnz // adata.n_obs} of 33,000 genes detected"
    compare(name, (larger,), (smaller,), runs=1)


@in_a_folder
def batches(folder: Path) -> None:
    larger, smaller = (stored(atlas(200_000, batches=count), folder / f"{count}.h5ad") for count in (500, 10))
    compare("500 batches over 10", (larger,), (smaller,))


@in_a_folder
def levels(folder: Path) -> None:
    adata = atlas(200_000)
    for name, count in (("many", 1000), ("few", 10)):
        adata.obs[name] = pd.Categorical(
            [f"g{code}" for code in np.random.default_rng(1).integers(count, size=200_000)]
        )
    path = stored(adata, folder / "in.h5ad")
    compare("1,000 protected levels over 10", (path, "--protect", "many"), (path, "--protect", "few"))


if __name__ == "__main__":
    run(harmony, batches, levels, cells)
