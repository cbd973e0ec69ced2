"""Tests with the batch withheld, beside sva's surrogate variables in the same test. Needs R with sva."""

import subprocess
import tempfile
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from harness import sets, show

import pyconfounded as pc

SVA = """
file <- commandArgs(TRUE); t <- read.csv(file); design <- model.matrix(~t$label); set.seed(0)
write.csv(sva::sva(t(t[-1]), design, design[, 1, drop = FALSE])$sv, file, row.names = FALSE)
"""


def surrogates(adata: ad.AnnData) -> list[str]:
    values = adata.to_df()
    if values.to_numpy().dtype.kind == "i":
        values = np.log2(1 + values.div(values.sum(axis=1), axis=0) * 1e6).loc[:, values.mean() > 5]
    with tempfile.TemporaryDirectory() as folder:
        adata.obs[["label"]].join(values).to_csv(path := Path(folder) / "t.csv", index=False)
        subprocess.run(["Rscript", "-e", SVA.strip().replace("\n", ";"), path], check=True, capture_output=True)
        found = pd.read_csv(path).set_axis(adata.obs_names)
    adata.obs[list(found)] = found
    return list(found)


ROUTES = {"Nothing": lambda _: [], "sva": surrogates, "`tl.factors`": lambda adata: pc.tl.factors(adata, "label")}


def ranks(adata: ad.AnnData, route: str) -> pd.Series:
    adata = ad.AnnData(adata.to_df(), adata.obs[["label"]])
    table = pc.tl.differential(adata, "label", covariates=ROUTES[route](adata))
    return pd.Series(np.arange(len(table)) + 1, table["gene"])


tgfb, hapmap = (ad.read_h5ad(sets.FOLDER / f"{name}.h5ad") for name in ("tgfb_10studies", "hapmap_3labs"))
hapmap = hapmap[~hapmap.obs["replicate"].duplicated()]
sex_genes = hapmap.var_names[hapmap.var["y_specific"] | hapmap.var["x_escape"]]
rows = {}
for route in ROUTES:
    first, second = (ranks(tgfb[tgfb.obs["half"] == half], route) for half in "AB")
    rows[route] = {
        f"Shared in the top {top}": len(first.index[:top].intersection(second.index[:top])) for top in (100, 500)
    }
    found = ranks(hapmap, route)[sex_genes]
    rows[route] |= {"Sex genes in the top 50": (found <= 50).sum(), "Their median rank": found.median()}
    show(pd.DataFrame(rows).T, ".0f")
