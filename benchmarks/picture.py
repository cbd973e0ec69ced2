"""Draw the README's picture."""

from pathlib import Path

import public
from harness import run

import pyconfounded as pc


def picture() -> None:
    adata = public.stored("pbmc_3chem")
    pc.pp.confounded(adata, "batch")
    axes = pc.pl.umap(adata, "batch", layers=[], embeddings="X_confounded")
    for ax, title in zip(axes[0], ("Before", "After"), strict=True):
        ax.set_title(title)
    axes[0, 0].figure.savefig(Path(__file__).parents[1] / "docs" / "before_after.png", dpi=80)


if __name__ == "__main__":
    run(picture)
