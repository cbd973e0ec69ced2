"""The torch grid beside scikit-learn's SGD on KRAS, and the memory of one fold at the study's full size."""

import numpy as np
import pandas as pd
from anndata import AnnData
from harness import apart, run, seconds
from public import zscores

import pyconfounded as pc
from pyconfounded._lasso import fold, targets
from pyconfounded._lasso.features import Samples


def full_fold(optimizer: str, penalties: list[float] | None) -> None:
    rng = np.random.default_rng(0)
    values = rng.standard_normal((9074, 16148), np.float32)
    truth = (values[:, :20].sum(1) + rng.normal(0, 2, len(values)) > 3).astype(float)
    split = next(targets.splits("y", truth, np.zeros(len(truth)), 4, range(1), None))
    samples, settings = (
        Samples(values, pd.DataFrame(index=range(len(truth))), None),
        {"correct": None, "penalties": penalties},
    )
    assert fold.run("y", samples, truth, split, [optimizer], settings, None)[0]["aupr_test"].max() > 0.5


def timed(adata: AnnData, optimizer: str) -> tuple[float, float]:
    found = []
    options = {"stratify_key": "cancer_type", "covariates": "log10_mut", "optimizers": optimizer}
    taken = seconds(lambda: found.append(pc.tl.lasso_study(adata, "KRAS", **options)))
    return taken, pc.tl.lasso_summary(found[0])["aupr_test"].item()


def speed() -> None:
    (ours, our_aupr), (peer, peer_aupr) = (timed(zscores("KRAS"), name) for name in ("torch", "sgd"))
    print(f"scikit-learn over torch: {peer / ours:.1f}. Mean test AUPR: {peer_aupr:.3f} and {our_aupr:.3f}", flush=True)


def memory() -> None:
    print(f"One fold of 9,074 x 16,148, torch grid: {apart(full_fold, 'torch', None)[1]:.2f} GiB")
    print(f"The same, liblinear at one penalty: {apart(full_fold, 'liblinear', [0.01])[1]:.2f} GiB")


if __name__ == "__main__":
    run(speed, memory)
