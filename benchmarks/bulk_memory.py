"""Peak memory of the command on wide and on tall bulk data, from one h5ad to another."""

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from atlas import correct, in_a_folder, report
from harness import apart, run
from scipy.special import expit

BATCHES = 8


def write(path: Path, samples: int, genes: int, betas: bool) -> None:
    """Logs with five factors and a shift of each batch, or methylation betas with those logits."""
    rng = np.random.default_rng(0)
    batch = np.arange(samples) % BATCHES
    values = rng.standard_normal((samples, genes), np.float32)
    values += rng.standard_normal((samples, 5), np.float32) @ rng.standard_normal((5, genes), np.float32)
    values += rng.standard_normal((BATCHES, genes), np.float32)[batch]
    values *= 0.3
    values += rng.normal(0 if betas else 8, 2, genes).astype(np.float32)
    obs = pd.DataFrame({"batch": pd.Categorical(batch)}).rename(index=str)
    ad.AnnData(expit(values) if betas else values, obs).write_h5ad(path)


def gap(path: Path, layer: str | None) -> float:
    """The variance of the batches' means, in the first thousand genes."""
    adata = ad.read_h5ad(path)[:, :1000]
    return float(adata.to_df(layer).groupby(adata.obs["batch"], observed=True).mean().var().sum())


@in_a_folder
def correction(folder: Path) -> None:
    for samples, genes, betas in ((200, 850_000, True), (10_000, 20_000, False)):
        apart(write, path := folder / "in.h5ad", samples, genes, betas)
        _, peak = apart(correct, path)
        left = gap(folder / "out.h5ad", "confounded") / gap(path, None)
        print(f"{samples:,} x {genes:,}: a peak of {peak:.2f} GiB, with {left:.1%} of the gap left")


@in_a_folder
def its_report(folder: Path) -> None:
    apart(write, path := folder / "in.h5ad", 3000, 20_000, False)
    apart(correct, path)
    print(f"3,000 x 20,000: a peak of {apart(report, folder / 'out.h5ad')[1]:.2f} GiB")


if __name__ == "__main__":
    run(correction, its_report)
