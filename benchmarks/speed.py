"""Small jobs, each timed beside a peer."""

import subprocess
import sys
import tempfile
from functools import partial

import methods
import numpy as np
import pandas as pd
import public
from harness import run, seconds

COMMANDS = (
    [sys.executable, "-m", "pyconfounded", "correct", "counts.csv", "--samples", "sheet.csv"],
    [
        "Rscript",
        "-e",
        'x <- as.matrix(read.csv("counts.csv", row.names = 1)); batch <- read.csv("sheet.csv")$batch;'
        'write.csv(sva::ComBat_seq(x, batch), "peer.csv")',
    ],
)


def default() -> None:
    """Kang's 12,000 cells. Both methods get their imports and warm-up for free."""
    adata, pair = public.planted_donors(), (methods.confounded, methods.harmony)
    for each in pair:
        methods.correct(each, adata[::10])
    ours, peer = np.median([[seconds(methods.correct, each, adata) for each in pair] for _ in range(5)], axis=0)
    print(f"Over PCA and harmonypy: {ours / peer:.1f} (medians of five)\n")


def hide() -> None:
    adata, pair = public.planted_donors(), (methods.hidden, methods.confounded)
    methods.correct(methods.hidden, adata[::10])
    hidden, plain = np.median([[seconds(methods.correct, each, adata) for each in pair] for _ in range(3)], axis=0)
    print(f"Over the default: {hidden / plain:.1f} (medians of three)\n")


def shell() -> None:
    """12 samples by 20,000 counts, start-up included. Needs R with sva."""
    rng, batch = np.random.default_rng(0), np.arange(12) % 2
    means = np.exp(rng.normal(4, 2, (20_000, 1)) + rng.normal(0, 0.4, (20_000, 2))[:, batch])
    counts = pd.DataFrame(rng.poisson(means * rng.gamma(10, 0.1, means.shape))).rename("g{}".format).add_prefix("s")
    with tempfile.TemporaryDirectory() as folder:
        counts.rename_axis("gene").to_csv(f"{folder}/counts.csv")
        pd.DataFrame({"sample": counts.columns, "batch": batch}).to_csv(f"{folder}/sheet.csv", index=False)
        command = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        ours, peer = np.median([[seconds(command, words) for words in COMMANDS] for _ in range(5)], 0)
    print(f"Over Rscript with ComBat-seq: {ours / peer:.2f} (medians of five)\n")


if __name__ == "__main__":
    run(default, hide, shell)
