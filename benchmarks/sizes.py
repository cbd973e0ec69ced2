"""Bulk data from 3 to 1,000 samples a batch: the error against the truth, over the better of ComBat's and limma's."""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd
from harness import SHARED, sets, show, truth

SIZES = 3, 4, 6, 10, 20, 50, 149, 151, 499, 501, 1000  # samples a batch
GENES = 500
SAMPLES_PER_FIGURE = 60  # small studies are drawn several times, and their errors averaged


def simulated(rng: np.random.Generator) -> np.ndarray:
    """Logs with ten factors, heavy tails, and more noise in low genes."""
    level = rng.normal(7, 2, GENES)
    factors = rng.normal(size=(3000, 10)) / np.arange(1, 11) @ rng.normal(0, 0.4, (10, GENES))
    return level + factors + rng.standard_t(5, factors.shape) * (0.15 + 2 / level.clip(2))


def bases(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Samples x genes, with no batches."""
    tumours = pd.read_csv(SHARED / "data" / "tcga" / "expression_zscores.tsv.gz", sep="\t", index_col=0)
    lines = pd.read_csv(SHARED / "data" / "depmap" / "CCLE_expression.hvg.csv.gz", index_col=0).to_numpy()
    return {
        "simulated": simulated(rng),
        "tumours": tumours.clip(-4, 4).to_numpy()[:, :GENES],
        "cell lines": lines - lines.mean(),
        "bladder": sets.dense(sets.load("bladder").X)[:, ::40],
    }


def effects(base: np.ndarray, rng: np.random.Generator) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """Each takes samples to the difference between the two batches."""
    sd = base.std(axis=0)
    mean = base.mean(axis=0)
    _, lengths, axes = np.linalg.svd(base[:500] - mean, full_matrices=False)
    main_axis = 2 * lengths[0] / np.sqrt(len(base[:500])) * axes[0]  # two SDs of the first component
    own = rng.normal(0, sd)
    is_hit = rng.random(len(sd)) < 0.05
    gain = rng.normal(0, 0.3, len(sd))
    return {
        "none": lambda _: 0 * sd,
        "each gene, weak": lambda _: 0.3 * own,
        "each gene, strong": lambda _: 1.5 * own,
        "few genes": lambda _: 4 * own * is_hit,
        "main axis": lambda _: main_axis,
        "shift and scale": lambda values: 0.7 * own + gain * (values - mean),
    }


def errors(base: np.ndarray, effect: Callable[[np.ndarray], np.ndarray], size: int, seed: int) -> pd.Series:
    rng = np.random.default_rng(seed)
    true = base[rng.permutation(len(base))[: 2 * size]].astype(float)
    batch = np.arange(2 * size) % 2
    values = true + (batch[:, None] - 0.5) * effect(true)
    methods = {"ComBat": truth.combat, "limma": truth.limma, "Confounded": truth.ours}
    return pd.Series({name: truth.error(true, truth.correct(f, values, batch)[0]) for name, f in methods.items()})


def main(seed: int) -> None:
    rng = np.random.default_rng(seed)
    ratios = {}
    for name, base in bases(rng).items():
        for kind, effect in effects(base, rng).items():
            for size in (size for size in SIZES if 2 * size <= len(base)):
                seeds = rng.integers(2**31, size=max(SAMPLES_PER_FIGURE // size, 3))
                mean = sum(errors(base, effect, size, each) for each in seeds)
                ratios[kind, name, size] = mean["Confounded"] / mean[["ComBat", "limma"]].min()
    table = pd.Series(ratios).unstack()
    show(table, ".2f")
    show(table.groupby(level=0).max(), ".2f")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
