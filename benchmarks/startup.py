"""Correct 12 samples by 20,000 counts from the shell, start-up included, beside Rscript with ComBat-seq."""

import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import pandas as pd
from harness import seconds

COMMANDS = (
    [sys.executable, "-m", "pyconfounded", "correct", "counts.csv", "--samples", "sheet.csv"],
    [
        "Rscript",
        "-e",
        'x <- as.matrix(read.csv("counts.csv", row.names = 1)); batch <- read.csv("sheet.csv")$batch;'
        'write.csv(sva::ComBat_seq(x, batch), "peer.csv")',
    ],
)
rng, batch = np.random.default_rng(0), np.arange(12) % 2
means = np.exp(rng.normal(4, 2, (20_000, 1)) + rng.normal(0, 0.4, (20_000, 2))[:, batch])
counts = pd.DataFrame(rng.poisson(means * rng.gamma(10, 0.1, means.shape))).rename("g{}".format).add_prefix("s")
with tempfile.TemporaryDirectory() as folder:
    counts.rename_axis("gene").to_csv(f"{folder}/counts.csv")
    pd.DataFrame({"sample": counts.columns, "batch": batch}).to_csv(f"{folder}/sheet.csv", index=False)
    run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
    ours, peer = np.median([[seconds(partial(run, command)) for command in COMMANDS] for _ in range(5)], 0)
print(f"Over Rscript with ComBat-seq: {ours / peer:.2f} ({ours:.1f} s and {peer:.1f} s)")
