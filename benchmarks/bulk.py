"""Bulk data with a known truth, beside ComBat and limma. Arguments name the parts: truth, others, bridges, counts."""

import sys

import numpy as np
import pandas as pd
from anndata import AnnData
from harness import SHARED, scores, sets, show, studies, truth
from scipy.spatial.distance import pdist

import pyconfounded as pc

METHODS = {"Uncorrected": truth.nothing, "ComBat": truth.combat, "limma": truth.limma, "Confounded": truth.ours}


def errors(**options: object) -> None:
    table = pd.DataFrame({name: truth.bulk(method, **options) for name, method in METHODS.items()})
    table["Over the best peer"] = table["Confounded"] / table[["ComBat", "limma"]].min(axis=1)
    kinds = table.groupby(table.index.str.rsplit(n=1).str[0], sort=False)
    show(kinds.mean().assign(Worst=kinds.max()["Over the best peer"]))


def others() -> None:
    """Other seeds, on cell lines and on tumours of many types."""
    lines = pd.read_csv(SHARED / "data" / "depmap" / "CCLE_expression.hvg.csv.gz", index_col=0).to_numpy("float32")
    bladder = sets.load("bladder")
    errors(bases=[lines - lines.mean(), sets.dense(bladder.X)[:, ::15]], seed=100)


def bridged(seed: int, *, protect: bool) -> dict[str, float]:
    """32 subjects on each platform, six of them on both, and a group effect on the second's other 26."""
    rng, (first, second) = np.random.default_rng(seed), studies.twin_runs()["arrays"]
    order = rng.permutation(58)
    subject, batch = np.r_[order[:32], order[:6], order[32:]], np.repeat([0, 1], 32)
    group, real = np.arange(64) >= 38, (first + second)[subject] / 2
    effect = rng.normal(0, 1.5, 1500) * (rng.random(1500) < 0.1) * real.std(0)
    values, real = (
        part + np.outer(group, effect) for part in (np.where(batch[:, None], second[subject], first[subject]), real)
    )
    adata = AnnData(values, pd.DataFrame({"batch": batch, "subject": subject, "group": group}).rename(index=str))
    pc.pp.confounded(adata, replicates="subject", protect=["group"] * protect)
    plain = values - np.outer(batch, (values[32:38] - values[:6]).mean(0))
    row = {}
    for name, fixed in (("Confounded", adata.layers["confounded"]), ("Mean difference", plain)):
        left = fixed - real + np.outer(group, effect)
        row[f"{name}: error"] = truth.error(real, fixed)
        row[f"{name}: effect kept"] = (left[group].mean(0) - left[~group].mean(0)) @ effect / (effect @ effect)
    return row


def bridges() -> None:
    show(
        pd.DataFrame(
            {
                f"protected: {on}": pd.DataFrame([bridged(s, protect=on) for s in range(5)]).mean()
                for on in (False, True)
            }
        )
    )
    adata = sets.load("serum_replicates")
    serum, raw = adata.obs["replicate"].astype(str), adata.to_df()
    pooled = serum == serum.value_counts().index[0]
    adata.obs["pool"] = serum.where(pooled)
    pc.pp.confounded(adata, replicates="pool")
    pc.pp.combat(adata)
    divided = raw - raw[pooled].groupby(adata.obs["batch"]).mean().loc[adata.obs["batch"]].to_numpy()
    same = pdist(pd.factorize(serum[~pooled])[0][:, None]) == 0
    for name, values in {
        "Uncorrected": raw,
        "Divided by the pool": divided,
        **{k: adata.to_df(k) for k in ("combat", "confounded")},
    }.items():
        distances = pdist((values - values.mean()).fillna(0)[~pooled], "sqeuclidean")
        print(
            f"{name}: repeats {distances[same].mean():.1f}, over other pairs "
            f"{distances[same].mean() / distances[~same].mean():.3f}"
        )
    print(adata.uns["confounded"]["diagnostics"]["composition_reason"])


def counts() -> None:
    adata = sets.load("mirna_paired")
    pc.pp.combat_seq(adata, layer="counts")
    pc.pp.confounded(adata, layer="counts")
    for name in ("counts", "combat_seq", "confounded"):
        values = sets.dense(adata.layers[name])
        logs = np.log1p(values / values.sum(1, keepdims=True) * 1e4)
        print(f"{name}: {scores.twin_gap(logs, *(adata.obs[key].to_numpy(str) for key in ('batch', 'tumour'))):.3f}")


PARTS = {"truth": errors, "others": others, "bridges": bridges, "counts": counts}
for part in sys.argv[1:] or PARTS:
    PARTS[part]()
