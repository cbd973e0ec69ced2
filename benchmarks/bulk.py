"""Bulk data with a known truth, beside ComBat and limma."""

import methods
import numpy as np
import pandas as pd
import public
from anndata import AnnData
from harness import data_folder, run, show
from planted import BULK_EFFECTS, bulk_study
from scipy.spatial.distance import cdist, pdist
from scores import error
from simulated import bulk_logs, log_normalised

import pyconfounded as pc

METHODS = {
    "Uncorrected": methods.uncorrected,
    "ComBat": methods.combat,
    "limma": methods.limma,
    "Confounded": methods.confounded,
}
SIZES = 3, 6, 12, 24, 100, 500  # samples a batch
GENES = 500


def errors(adata: AnnData, truth: np.ndarray) -> dict[str, float]:
    return {name: error(methods.correct(method, adata).genes, truth) for name, method in METHODS.items()}


def planted_in(bases: dict[str, np.ndarray]) -> None:
    """The mean error up to 24 samples a batch; then ours over the better peer's, in the worst base."""
    rows = {}
    for name, base in bases.items():
        for effect in BULK_EFFECTS:
            for size in (size for size in SIZES if 2 * size <= len(base)):
                for seed in range(max(36 // size, 3)):
                    study = bulk_study(base, effect, size, 1000 * size + seed)
                    adata = methods.annotated(study.values, batch=study.batch, group=study.label)
                    rows[effect, size, name, seed] = errors(adata, study.truth)
    table = pd.DataFrame(rows).T.groupby(level=[0, 1, 2], sort=False).mean()
    show(table[table.index.get_level_values(1) <= 24].groupby(level=0, sort=False).mean())
    ratios = table["Confounded"] / table[["ComBat", "limma"]].min(axis=1)
    show(ratios.groupby(level=[0, 1], sort=False).max().unstack(sort=False), ".2f")


def planted() -> None:
    bladder = pc.datasets.bladder().X.astype(float)
    planted_in({"simulated": bulk_logs(1000, GENES, np.random.default_rng(0)), "bladder": bladder[:, ::3]})


def planted_in_cancers() -> None:
    tumours = pd.read_table(data_folder() / "tcga" / "expression_zscores.tsv.gz", index_col=0).clip(-4, 4).to_numpy()
    lines = pd.read_csv(data_folder() / "depmap" / "CCLE_expression.hvg.csv.gz", index_col=0).to_numpy()
    planted_in({"tumours": tumours[:, :GENES], "cell lines": lines - lines.mean()})


def twins() -> None:
    """Subjects that were run twice. Each is taken from one of its runs, and its truth is the mean of both."""
    rows = {}
    for name, subject in (("two_arrays", "replicate"), ("mirna_paired", "tumour")):
        runs = public.twins(name, subject)
        for seed in range(8):
            chosen = np.random.default_rng(seed).permutation(runs.shape[1])[: 12 if seed % 2 else None]
            batch = np.arange(len(chosen)) % 2
            rows[name, seed] = errors(methods.annotated(runs[batch, chosen], batch=batch), runs.mean(axis=0)[chosen])
    show(pd.DataFrame(rows).T.groupby(level=0).mean())


def bridged(seed: int) -> dict[str, float]:
    """32 subjects on each platform, six of them on both, and a group effect on the second's other 26."""
    rng, runs = np.random.default_rng(seed), public.twins("two_arrays", "replicate")
    order = rng.permutation(58)
    subject, batch, group = np.r_[order[:32], order[:6], order[32:]], np.repeat([0, 1], 32), np.arange(64) >= 38
    plain = runs.mean(axis=0)[subject]
    effect = rng.normal(0, 1.5, 1500) * (rng.random(1500) < 0.1) * plain.std(axis=0)
    values, truth = (part + np.outer(group, effect) for part in (runs[batch, subject], plain))
    adata = methods.annotated(values, batch=batch, subject=subject)
    pc.pp.confounded(adata, replicates="subject")
    by_mean = values - np.outer(batch, (values[32:38] - values[:6]).mean(axis=0))
    left = adata.layers["confounded"] - plain
    return {
        "error after the bridges' mean difference": error(by_mean, truth),
        "our error": error(adata.layers["confounded"], truth),
        "effect kept": (left[group].mean(axis=0) - left[~group].mean(axis=0)) @ effect / (effect @ effect),
    }


def bridges() -> None:
    show(pd.DataFrame(map(bridged, range(5))).mean().to_frame("mean of five"))


def pools() -> None:
    """The squared distance between a serum's repeats. The methods know of the pooled control alone."""
    adata = public.stored("serum_replicates")
    serum, raw = adata.obs["replicate"].astype(str), adata.to_df()
    pooled = serum == serum.value_counts().index[0]
    adata.obs["pool"] = serum.where(pooled)
    pc.pp.confounded(adata, replicates="pool")
    pc.pp.combat(adata)
    divided = raw - raw[pooled].groupby(adata.obs["batch"]).mean().loc[adata.obs["batch"]].to_numpy()
    same = pdist(pd.factorize(serum[~pooled])[0][:, None]) == 0
    results = {"uncorrected": raw, "divided by the pool": divided} | {key: adata.to_df(key) for key in adata.layers}
    for name, values in results.items():
        print(f"{name}: {pdist((values - values.mean()).fillna(0)[~pooled], 'sqeuclidean')[same].mean():.0f}")


def counts() -> None:
    """The squared distance between two runs of a tumour, over that between tumours. Needs R with sva."""
    adata = public.stored("mirna_paired")
    adata = adata[adata.obs.sort_values(["batch", "tumour"]).index].copy()
    pc.pp.combat_seq(adata, layer="counts")
    pc.pp.confounded(adata, layer="counts")
    for name in ("counts", "combat_seq", "confounded"):
        distances = cdist(*np.split(log_normalised(adata.layers[name]).toarray(), 2), "sqeuclidean")
        is_twin = np.eye(len(distances), dtype=bool)
        print(f"{name}: {distances[is_twin].mean() / distances[~is_twin].mean():.3f}")


if __name__ == "__main__":
    run(planted, planted_in_cancers, twins, bridges, pools, counts)
