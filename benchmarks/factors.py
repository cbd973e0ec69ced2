"""Tests of genes, with the batch known or withheld, beside limma-voom and sva. Needs R with edgeR and sva."""

import subprocess
import tempfile
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import public
from harness import apart, run, seconds, show
from scipy.stats import false_discovery_control

import pyconfounded as pc

SVA = """
file <- commandArgs(TRUE); t <- read.csv(file); design <- model.matrix(~t$label); set.seed(0)
write.csv(sva::sva(t(t[-1]), design, design[, 1, drop = FALSE])$sv, file, row.names = FALSE)
"""
CORRELATED = """
file <- commandArgs(TRUE); t <- read.csv(file); y <- t(t[-(1:3)]); design <- model.matrix(~ t$label + factor(t$batch))
start <- Sys.time(); alike <- limma::duplicateCorrelation(y, design, block = t$subject)$consensus
limma::eBayes(limma::lmFit(y, design, block = t$subject, correlation = alike))
write.csv(data.frame(seconds = as.numeric(Sys.time() - start, units = "secs")), file, row.names = FALSE)
"""
VOOM = """
file <- commandArgs(TRUE); t <- read.csv(file); design <- model.matrix(~ t$label + t$batch)
counts <- edgeR::calcNormFactors(edgeR::DGEList(t(t[-(1:2)]))); fit <- limma::lmFit(limma::voom(counts, design))
write.csv(data.frame(p = limma::eBayes(fit)$p.value[, 2]), file, row.names = FALSE)
"""


def in_r(script: str, table: pd.DataFrame) -> pd.DataFrame:
    """The script replaces the table's file by its result."""
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder) / "t.csv", index=False)
        subprocess.run(["Rscript", "-e", script.strip().replace("\n", ";"), path], check=True, capture_output=True)
        return pd.read_csv(path)


def surrogates(adata: ad.AnnData) -> list[str]:
    values = adata.to_df()
    if values.to_numpy().dtype.kind == "i":
        values = np.log2(1 + values.div(values.sum(axis=1), axis=0) * 1e6).loc[:, values.mean() > 5]
    found = in_r(SVA, adata.obs[["label"]].join(values)).set_axis(adata.obs_names)
    adata.obs[list(found)] = found
    return list(found)


ROUTES = {"Nothing": lambda _: [], "sva": surrogates, "`tl.factors`": lambda adata: pc.tl.factors(adata, "label")}


def tested(adata: ad.AnnData, route: str) -> pd.DataFrame:
    """With the batch withheld."""
    adata = ad.AnnData(adata.to_df(), adata.obs[["label"]])
    return pc.tl.differential(adata, "label", covariates=ROUTES[route](adata)).set_index("gene")


def two_labs(seed: int) -> tuple[ad.AnnData, pd.Series]:
    """Twelve people from each of two labs in groups that split them 2 to 1. A tenth of the genes halve in one."""
    adata, rng = public.stored("hapmap_3labs"), np.random.default_rng(seed)
    labs = adata.obs[adata.obs["batch"].isin(["Montgomery", "Pickrell"])].astype({"batch": str})
    obs = labs.groupby("batch").sample(12, random_state=seed)[["batch"]].assign(label=list("aab" * 4 + "abb" * 4))
    counts = adata[obs.index].to_df().astype(int).loc[:, lambda table: table.min() > 0].iloc[:, ::2]
    responds = pd.Series(rng.random(counts.shape[1]) < 0.1, counts.columns)
    halved = responds.to_numpy() & (obs[["label"]].to_numpy() == rng.choice(["a", "b"], len(responds)))
    return ad.AnnData(counts.mask(halved, rng.binomial(counts, 0.5)), obs), responds


def planted() -> None:
    rows = {}
    for seed in range(8):
        adata, responds = two_labs(seed)
        known = pc.tl.differential(adata, "label", batch_key="batch").set_index("gene")
        p_values = {
            "known, limma-voom": in_r(VOOM, adata.obs[["label", "batch"]].join(adata.to_df()))["p"].set_axis(
                responds.index
            ),
            "known, `tl.differential`": known["p_value"],
        } | {f"withheld, {route}": tested(adata, route)["p_value"] for route in ROUTES}
        for name, p in p_values.items():
            hits = false_discovery_control(p.reindex(responds.index).fillna(1)) < 0.05
            rows[name, seed] = {
                "false share": (hits & ~responds).sum() / max(hits.sum(), 1),
                "power": hits[responds].mean(),
            }
    show(pd.DataFrame(rows).T.groupby(level=0, sort=False).mean())


def real() -> None:
    tgfb, hapmap = map(public.stored, ("tgfb_10studies", "hapmap_3labs"))
    hapmap = hapmap[~hapmap.obs["replicate"].duplicated()]
    sex_genes = hapmap.var_names[hapmap.var["y_specific"] | hapmap.var["x_escape"]]
    rows = {}
    for route in ROUTES:
        first, second = (tested(tgfb[tgfb.obs["half"] == half], route).index for half in "AB")
        rows[route] = {f"Shared in the top {top}": len(first[:top].intersection(second[:top])) for top in (100, 500)}
        ranks = tested(hapmap, route).index.get_indexer(sex_genes) + 1
        rows[route] |= {"Sex genes in the top 50": (ranks <= 50).sum(), "Their median rank": np.median(ranks)}
    show(pd.DataFrame(rows).T, ".0f")


def by_lot() -> None:
    """The share of 20 conditions, drawn by lot among the donors, that give any hit."""
    for name, donor in (("covid_3batches", "donor"), ("aml_vangalen", "batch")):
        adata, found = public.stored(name), []
        adata = adata[:, np.sort(np.argsort(-np.ravel((adata.X > 0).sum(axis=0)))[:1000])].copy()
        donors = adata.obs[donor].cat.codes.to_numpy()
        for seed in range(20):
            adata.obs["lot"] = np.array(["a", "b"])[
                np.random.default_rng(seed).permutation(donors.max() + 1)[donors] % 2
            ]
            design = {"sample_key": donor, "batch_key": "batch" if donor != "batch" else None}
            genes = pc.tl.differential(adata, "lot", groupby="label", **design)
            numbers = pc.tl.abundance(adata, "lot", "label", **design)
            found.append(
                [(genes["q_value"] < 0.05).groupby(genes["group"]).any().mean(), numbers["q_value"].min() < 0.05]
            )
        print("{}: {:.3f} for a type's genes, and {:.3f} for the numbers".format(name, *np.mean(found, axis=0)))


def _paired(samples: int) -> ad.AnnData:
    """20,000 genes, with two samples of each subject."""
    rng, subject = np.random.default_rng(0), np.arange(samples) // 2
    values = (
        rng.standard_normal((samples, 20_000), np.float32)
        + rng.standard_normal((samples // 2, 20_000), np.float32)[subject]
    )
    obs = pd.DataFrame({"label": subject % 2, "batch": rng.integers(4, size=samples), "subject": subject}).astype(str)
    return ad.AnnData(values + 8, obs.rename(index=str))


def _mixed_seconds(samples: int) -> float:
    return seconds(pc.tl.differential, _paired(samples), "label", "batch", subject_key="subject")


def speed() -> None:
    (small, _), (large, memory), adata = apart(_mixed_seconds, 200), apart(_mixed_seconds, 2000), _paired(200)
    peer = in_r(CORRELATED, adata.obs.join(adata.to_df()))["seconds"].item()
    print(f"Over limma: {small / peer:.2g}. Ten times the samples: {large / small:.1f} times, in {memory:.1f} GiB")


if __name__ == "__main__":
    run(planted, real, by_lot, speed)
