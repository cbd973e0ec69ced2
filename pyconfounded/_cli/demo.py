"""`confounded demo`."""

from argparse import Namespace

from matplotlib.figure import Figure
from sklearn.decomposition import PCA

from .. import datasets, pp
from .._files import atomic


def run(args: Namespace) -> None:
    args.output.mkdir(parents=True, exist_ok=True)
    adata = datasets.bladder()
    print(
        f"{adata.n_obs} bladder microarrays in 5 batches (bladderbatch), with the cancer status protected.", flush=True
    )
    pp.confounded(adata, "batch", protect="label")
    figure = Figure(figsize=(9, 7), layout="constrained")
    axes = figure.subplots(2, 2)
    for column, (title, values) in enumerate({"Before": adata.X, "After": adata.layers["confounded"]}.items()):
        points = PCA(2, random_state=0).fit_transform(values)
        for ax, key in zip(axes[:, column], ("batch", "label"), strict=True):
            for name, rows in adata.obs.groupby(key, observed=True).indices.items():
                ax.scatter(*points[rows].T, label=name)
            ax.set(title=f"{title}, by {key}", xlabel="PC 1", ylabel="PC 2")
            ax.legend()
    result, picture = args.output / "bladder_confounded.h5ad", args.output / "before_after.png"
    with atomic(result) as first, atomic(picture) as second:
        adata.write_h5ad(first)
        figure.savefig(second, dpi=120)
    print(f"Wrote {result} and {picture}")
