"""The public data sets, from the folder that `--data` names. docs/benchmarks.md says where each comes from."""

from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
from harness import data_folder
from simulated import log_normalised

import pyconfounded as pc

SMALL_CELL_SETS = "pbmc_3chem", "panc8_1k", "kang_ctrl_stim", "mixology_4batch", "mixology_rnamix", "pancreas_wang_xin"
COHORTS = "aml_vangalen", "islets_2species", "pbmc_sorted_wide", "cite_vs_asap"
TWELVE = (
    *("ding_2methods", "starmap_cortex", "adt_13studies", "covid_3batches", "liver_8sections", "panc8_1k"),
    *("pbmc_3chem", "mixology_4batch", "kang_ctrl_stim", "aml_vangalen", "islets_2species", "cite_vs_asap"),
)
VARIABLE_GENES = 2000


def stored(name: str) -> ad.AnnData:
    return ad.read_h5ad(data_folder() / "sets" / f"{name}.h5ad")


def logs(name: str) -> ad.AnnData:
    """Counts are log-normalised, and kept as a layer."""
    adata = stored(name)
    if np.issubdtype(adata.X.dtype, np.integer):
        adata.layers["counts"] = sp.csr_matrix(adata.X)
        adata.X = log_normalised(adata.X)
    return adata


def cohort(name: str) -> ad.AnnData:
    """With all its genes, of which scanpy marks the variable ones."""
    import scanpy as sc

    adata = logs(name)
    sc.pp.highly_variable_genes(adata, n_top_genes=min(VARIABLE_GENES, adata.n_vars), batch_key="batch")
    return adata


def quick(name: str) -> ad.AnnData:
    """At most 6,000 cells, and their variable genes."""
    adata = cohort(name) if stored(name).n_vars > VARIABLE_GENES else logs(name)
    cells = np.sort(np.random.default_rng(0).permutation(adata.n_obs)[:6000])
    adata = adata[cells, adata.var.get("highly_variable", slice(None))]
    return ad.AnnData(adata.X.copy(), adata.obs[["batch", "label"]].copy(), adata.var[[]])


@cache
def labelled_counts(name: str) -> tuple[sp.csr_matrix, np.ndarray]:
    """The counts of at most 1,500 genes that most cells detect, and the cell types."""
    adata = stored(name)
    adata = adata[adata.obs["label"].notna()]
    counts = sp.csr_matrix(adata.X, dtype=np.int64)
    return counts[:, np.sort(np.argsort(-counts.getnnz(axis=0))[:1500])], adata.obs["label"].to_numpy(str)


def twins(name: str, subject: str) -> np.ndarray:
    """Runs x subjects x genes, of a set that measured each subject twice."""
    adata = logs(name)
    values = adata.to_df().set_axis(pd.MultiIndex.from_frame(adata.obs[["batch", subject]].astype(str))).sort_index()
    return values.to_numpy(float).reshape(2, -1, adata.n_vars)


def planted_donors() -> ad.AnnData:
    """Kang's eight donors shared one run, so each gets a gain per gene, and there is work to do."""
    adata = logs("kang_8donors")
    gains = np.exp(np.random.default_rng(0).normal(0, 0.3, (8, adata.n_vars)))[adata.obs["batch"].cat.codes]
    adata.X = sp.csr_matrix(adata.X.multiply(gains), dtype=np.float32)
    return adata


def tcga(targets: str | None, **files: str) -> ad.AnnData:
    """With the hypermutated samples dropped."""
    files["burden"] = "mutation_burden_freeze.tsv"
    return pc.datasets.tcga(targets, **{key: data_folder() / "tcga" / f"{name}.gz" for key, name in files.items()})


def zscores(targets: str | None) -> ad.AnnData:
    """The z-score table, with point mutations."""
    return tcga(targets, expression="expression_zscores.tsv", mutations="mutations.tsv", samples="sample_freeze.tsv")
