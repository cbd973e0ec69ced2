"""Check a CUDA card in a few minutes: run the GPU tests, then each job on the card and on all the CPU's cores.

It needs no data, and none of scanpy, umap-learn, openpyxl and pooch.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from anndata import AnnData
from harness import run
from simulated import atlas

import pyconfounded as pc

TESTS = Path(__file__).resolve().parents[1] / "tests" / "python" / "test_gpu.py"


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def size(values: Any) -> float:
    return float(np.linalg.norm(values.data if sp.issparse(values) else values))


def compare(name: str, work: Callable[[str], Any], given: Any = 0) -> None:
    """The card's second run counts. The gap between the devices is a share of what the CPU changed."""
    runs = [timed(work, device) for device in ("cuda", "cuda", "cpu")]
    (_, earlier), (on_gpu, result), (on_cpu, expected) = runs
    gap = size(result - expected) / size(expected - given)
    repeats = "yes" if size(result - earlier) == 0 else "no"
    timing = f"{on_gpu:.2f} s, and the CPU {on_cpu / on_gpu:.1f} times that"
    print(f"{name}: {timing}; gap {gap:.1e}; the same twice: {repeats}", flush=True)


def correcting(name: str, adata: AnnData, **options: Any) -> None:
    def work(device: str) -> Any:
        pc.pp.confounded(adata, device=device, **options)
        return adata.layers.pop("confounded")

    compare(name, work, adata.X)


def default() -> None:
    for samples, genes in ((40, 20_000), (2000, 20_000)):
        correcting(f"{samples:,} bulk samples by {genes:,} genes", pc.datasets.simulate(samples, genes))
    for cells in (10_000, 100_000, 1_000_000):
        correcting(f"{cells:,} cells by 2,000 genes", atlas(cells))


def hide() -> None:
    correcting("`hide=True`, 50,000 cells by 2,000 genes", atlas(50_000), hide=True)


def network() -> None:
    name = "The published network, 1,000 steps on 784 features"
    correcting(name, pc.datasets.simulate(2000, 784), method=pc.Paper(iterations=1000))


def grid() -> None:
    rng = np.random.default_rng(0)
    adata = AnnData(rng.standard_normal((1000, 16_000), np.float32))
    adata.obs["label"] = adata.X[:, :5].sum(axis=1) + rng.normal(size=1000) > 1

    def work(device: str) -> np.ndarray:
        options = {"optimizers": "torch", "n_folds": 2, "n_repeats": 1, "n_jobs": 1, "device": device}
        return pc.tl.lasso_study(adata, "label", **options)["aupr_test"].to_numpy()

    compare("The LASSO grid, two splits of 1,000 samples by 16,000 genes", work)


def tests() -> None:
    subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=short", TESTS], check=True)


def start() -> None:
    small = atlas(2000)
    pc.pp.confounded(small, device="cpu", copy=True)  # loads the libraries
    first, again = (timed(lambda: pc.pp.confounded(small, device="cuda", copy=True))[0] for _ in range(2))
    print(f"Starting the card adds {first - again:.1f} s to a process's first job.\n")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch sees no CUDA device.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    run(tests, start, default, hide, network, grid)
