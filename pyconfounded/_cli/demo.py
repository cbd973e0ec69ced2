"""`confounded demo`."""

from argparse import Namespace

from matplotlib.pyplot import close

from .. import datasets, pl, pp
from .._core.files import atomic


def run(args: Namespace) -> None:
    args.output.mkdir(parents=True, exist_ok=True)
    adata = datasets.bladder()
    print(
        f"{adata.n_obs} bladder microarrays in 5 batches (bladderbatch), with the cancer status protected.", flush=True
    )
    pp.confounded(adata, "batch", protect="label")
    figure = pl.pca(adata, "batch", "label")[0, 0].figure
    result, picture = args.output / "bladder_confounded.h5ad", args.output / "before_after.png"
    with atomic(result) as first, atomic(picture) as second:
        adata.write_h5ad(first)
        figure.savefig(second, dpi=120)
    close(figure)
    print(f"Wrote {result} and {picture}")
