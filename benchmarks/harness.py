"""What the benchmarks share: the real data and its scores, which lie beside the checkout, and the peers."""

import logging
import sys
import time
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

import pyconfounded as pc

SHARED = Path(__file__).resolve().parents[2] / "shared"
if not SHARED.is_dir():
    sys.exit("The benchmarks need the real data sets and the referee in ../shared.")
sys.dont_write_bytecode = True
sys.path.append(str(SHARED / "referee"))
sets, scores, referee, studies, truth = map(import_module, ("sets", "scores", "run", "studies", "truth"))
logging.getLogger("pyconfounded").setLevel(logging.WARNING)
warnings.simplefilter("ignore")


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def show(table: pd.DataFrame, style: str = ".3f") -> None:
    print(table.to_markdown(floatfmt=style).replace(" nan ", "     "), end="\n\n", flush=True)


def columns(adata: AnnData) -> tuple[np.ndarray, np.ndarray]:
    return referee.column(adata, "batch"), referee.column(adata, "label")


def planted_donors() -> AnnData:
    """kang_8donors, whose donors shared one run, with a gain per donor and gene so that there is work to do."""
    adata = sets.load("kang_8donors")
    gains = np.exp(np.random.default_rng(0).normal(0, 0.3, (8, adata.n_vars)))[adata.obs["batch"].cat.codes]
    adata.X = sp.csr_matrix(adata.X.multiply(gains), dtype=np.float32)
    return adata


def scvi_model(adata: AnnData) -> Any:
    """An untrained default scVI. A set that is stored as logs gets them undone, for want of counts."""
    import scvi

    scvi.settings.seed, scvi.settings.verbosity = 0, logging.ERROR
    counts = adata.layers["counts"] if "counts" in adata.layers else np.expm1(sets.dense(adata.X)).round()
    data = AnnData(counts.astype(np.float32), obs=adata.obs[["batch"]].copy())
    scvi.model.SCVI.setup_anndata(data, batch_key="batch")
    return scvi.model.SCVI(data)


def tcga(targets: str | None, **files: str) -> AnnData:
    """With the hypermutated samples dropped."""
    files["burden"] = "mutation_burden_freeze.tsv"
    return pc.datasets.tcga(targets, **{key: SHARED / "data" / "tcga" / f"{name}.gz" for key, name in files.items()})


def zscores(targets: str | None) -> AnnData:
    """The z-score table, with point mutations."""
    return tcga(targets, expression="expression_zscores.tsv", mutations="mutations.tsv", samples="sample_freeze.tsv")
