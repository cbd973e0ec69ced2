"""Draw the README's picture."""

from pathlib import Path

import anndata as ad
from harness import sets

import pyconfounded as pc

adata = ad.read_h5ad(sets.FOLDER / "pbmc_3chem.h5ad")
pc.pp.confounded(adata, "batch")
axes = pc.pl.umap(adata, "batch", layers=[], embeddings="X_confounded")
for ax, title in zip(axes[0], ("Before", "After"), strict=True):
    ax.set_title(title)
axes[0, 0].figure.savefig(Path(__file__).parents[1] / "docs" / "before_after.png", dpi=80)
