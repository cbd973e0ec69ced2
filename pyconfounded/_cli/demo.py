"""`confounded demo`."""

import warnings
from argparse import Namespace

import numpy as np
from anndata import AnnData
from matplotlib.figure import Figure

from .. import datasets, pp, tl
from .._anndata.views import views_of
from .._metrics.variance import indicators, shares
from .._runtime.files import atomic
from ..pl import _heatmap, _maps, _style


def _before_and_after(adata: AnnData) -> Figure:
    views = views_of(adata, "batch", "label", None, (), None, adata.n_obs, 0)
    assert views.label is not None
    status, figure = indicators(views.label.codes), Figure(figsize=(9, 7), layout="constrained")
    top, bottom = np.ravel(figure.subfigures(2, squeeze=False))
    top.suptitle("The batch effect goes", weight="bold")
    bottom.suptitle("The biology stays", weight="bold")
    _heatmap.draw(maps := top.subplots(1, 2), views, status, "batch")
    for when, view, upper, ax in zip(
        ("Before", "After"), views.by_name.values(), maps, bottom.subplots(1, 2), strict=True
    ):
        share, (points, names) = shares(view.values, views.batch.codes, status), _maps.project("pca", view.values, 0)
        upper.set_title(f"{when}: {share['batch']:.0%} of all genes' variance\n(chance gives {share['chance']:.0%})")
        _style.scatter(ax, points, views.label, "status" if when == "After" else None)
        ax.set(title=when, xlabel=names[0], ylabel=names[1])
    return figure


def run(args: Namespace) -> None:
    args.output.mkdir(parents=True, exist_ok=True)
    adata = datasets.bladder()
    print(
        f"{adata.n_obs} bladder microarrays in 5 batches (bladderbatch), with the cancer status protected.", flush=True
    )
    pp.confounded(adata, "batch", protect="label")
    paths = [args.output / name for name in ("before_after.png", "report.html", "bladder_confounded.h5ad")]
    with atomic(paths[0]) as picture, atomic(paths[1]) as page, atomic(paths[2]) as result:
        _before_and_after(adata).savefig(picture, dpi=110)
        data = AnnData(adata.X, adata.obs[["batch", "label"]], adata.var, layers={"ours": adata.layers["confounded"]})
        with warnings.catch_warnings(action="ignore"):  # the page has them
            tl.report(
                data, "batch", "label", path=page, methods={"confounded": "ours", "combat": "combat"}, protect="label"
            )
        adata.write_h5ad(result)
    print("Wrote", ", ".join(map(str, paths)))
