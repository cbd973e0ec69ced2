"""Check the published claims on LASSO optimizers, and whether batch correction helps.

Results are kept in ./lasso-study, so a stopped run resumes. It draws the four folds once; the published protocol does
so twice.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import public
from anndata import AnnData
from harness import data_folder, run, show

import pyconfounded as pc

FOLDER = Path("lasso-study")
MAIN = ["liblinear", "sgd", "glmnet", "torch"]
SCHEDULES = ["sgd_constant", "sgd_optimal", "sgd_invscaling", "sgd_adaptive"]


def study(name: str, adata: AnnData, targets: list[str], optimizers: list[str], **options: str) -> pd.DataFrame:
    shared = {"stratify_key": "cancer_type", "covariates": list(adata.obs.filter(["log10_mut"])), "n_repeats": 1}
    results = pc.tl.lasso_study(adata, targets, optimizers=optimizers, path=FOLDER / name, **shared | options)
    return pc.tl.lasso_summary(results)


def claims(name: str, adata: AnnData, targets: list[str], with_schedules: int) -> None:
    summary = study(name, adata, targets, MAIN)
    table = summary.groupby("optimizer")[["aupr_test", "aupr_chance", "aupr_weakest", "overfit", "converged"]].mean()
    table["ahead of liblinear"] = (summary["gap"] > 0).groupby(summary["optimizer"]).sum()
    table["mean absolute gap"] = summary["gap"].abs().groupby(summary["optimizer"]).mean()
    table["overfits"] = (summary["overfit"] > 0).groupby(summary["optimizer"]).sum()
    show(table.rename_axis(f"{name}, {len(targets)} targets"))
    show(summary.pivot(index="target", columns="optimizer", values=["aupr_test", "aupr_weakest"]))
    summary = study(name, adata, targets[:with_schedules], ["sgd", *SCHEDULES])
    show(summary.groupby("optimizer")[["aupr_test", "aupr_weakest"]].mean().rename_axis(str(targets[:with_schedules])))


def correction(name: str, adata: AnnData, targets: list[str]) -> None:
    rows = {}
    for split, held in (("folds", {}), ("a type held out", {"hold_out": "cancer_type"})):
        for method in ("none", "combat", "confounded"):
            options = held | ({} if method == "none" else {"correct": method, "batch_key": "cancer_type"})
            summary = study(f"{name} {split} {method}", adata, targets, ["liblinear"], **options)
            rows[split, method], rows[split, "chance"] = summary[["aupr_test", "aupr_chance"]].mean()
    show(pd.Series(rows).unstack().rename_axis(name))


def cell_lines() -> AnnData:
    files = {"expression": "CCLE_expression.hvg", "dependency": "CRISPR_gene_dependency.3genes", "models": "Model.24Q2"}
    paths = {key: data_folder() / "depmap" / f"{name}.csv.gz" for key, name in files.items()}
    return pc.datasets.depmap(["ARID1A", "ARID1B", "SMARCA2"], **paths)


def corrections() -> None:
    lines = cell_lines()
    correction("depmap", lines, lines.uns["targets"])
    tumours = public.tcga(
        "TP53",
        expression="expression_subsampled.tsv",
        samples="sample_freeze.tsv",
        mutations="pancan_mutation_freeze.3genes.tsv",
        losses="copy_number_loss_status.3genes.tsv",
        roles="vogelstein_cancergenes.tsv",
    )
    tumours.X = np.log1p(tumours.X.clip(0))
    correction("tp53", tumours, ["TP53"])


def depmap() -> None:
    lines = cell_lines()
    claims("depmap", lines, lines.uns["targets"], 3)


def tcga() -> None:
    tumours = public.zscores(None)
    others = sorted(set(tumours.uns["targets"]) - {"KRAS", "TP53"})
    claims("tcga", tumours, ["KRAS", *np.random.default_rng(0).permutation(others)[:20].tolist(), "TP53"], 6)


if __name__ == "__main__":
    run(corrections, depmap, tcga)
