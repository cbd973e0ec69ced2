"""The HTML report."""

import warnings
from base64 import b64encode
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import natsorted

from .. import __version__
from .._anndata.inputs import Names, design_of, files_of, rows_of
from .._anndata.views import RAW, sample_rows, views_of
from .._core.columns import as_names
from .._core.files import PathLike, atomic, check_apart, check_writable
from .._core.messages import listed, warn
from .._metrics.harm import LIMITS
from ..pl import _heatmap, _maps
from ..pl._style import grid
from ._compare import Methods, run_and_score
from ._evaluate import SAMPLES as SCORED
from ._evaluate import check_design
from ._evidence import Evidence
from ._verdict import verdict

SAMPLES = 10_000
COLUMNS = {
    "forest_leak": "Leak, forest",
    "neighbour_leak": "Leak, neighbours",
    "transfer": "Transfer",
    "detail": "Detail",
    "structure_lost": "Structure lost",
    "states_merged": "States merged",
    "labels_lost": "Labels lost",
}
FURTHER_COLUMNS = {
    "batch_bayes": "Batch, Bayes",
    "batch_forest": "Batch, forest",
    "batch_chance": "Batch, chance",
    "label_bayes": "Label, Bayes",
    "label_forest": "Label, forest",
    "label_chance": "Label, chance",
    "mse": "MSE",
    "mmd": "MMD",
}
MAP_SAMPLES = 100  # a t-SNE of fewer shows nothing that the principal components don't


def _png(axes: np.ndarray) -> str:
    figure, buffer = axes.flat[0].figure, BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    plt.close(figure)
    return b64encode(buffer.getvalue()).decode()


def _pictures(evidence: Evidence, name: str | None, keys: list[str]) -> dict[str, str]:
    """The uncorrected values beside those of one method."""
    views, seed = evidence.views, evidence.seed
    pair = replace(views, by_name={key: views.by_name[key] for key in (RAW, name) if key})
    pictures = {"Principal components": _png(_maps.draw("pca", pair, keys, seed))}
    if len(views.rows) >= MAP_SAMPLES:
        pictures["t-SNE"] = _png(_maps.draw("tsne", pair, keys, seed))
    if not evidence.test.found:  # the genes are chosen by their gap, so even chance would look like an effect
        return pictures
    pair.by_name = {key: view for key, view in pair.by_name.items() if not view.is_embedding}
    _heatmap.draw((axes := grid(1, len(pair.by_name), 3.2, 3.6, 1.2))[0], pair, evidence.biology, keys[0])
    return pictures | {"Genes by batch": _png(axes)}


def _evidence(
    data: AnnData, batch_key: Names, label_key: str | None, keys: dict[str, str], protect: Names, **shared: Any
) -> Evidence:
    """`keys` has the layer or embedding that holds each method's result."""
    layers, embeddings = ([key for key in keys.values() if (key in data.layers) == kind] for kind in (True, False))
    views = views_of(data, batch_key, label_key, layers, embeddings, size=SCORED, **shared)
    views.by_name = {name: views.by_name[key] for name, key in ({RAW: RAW} | keys).items()}
    return Evidence.of(data, views, list(design_of(data, batch_key, protect).protect), shared["seed"])


def report(
    adata: AnnData,
    batch_key: Names = "batch",
    label_key: str | None = None,
    *,
    path: PathLike = "report.html",
    methods: Methods | None = None,
    protect: Names = (),
    layer: str | None = None,
    random_state: int = 0,
) -> pd.DataFrame:
    """Write one self-contained HTML page: a verdict in plain words, what to do, and the evidence.

    The arguments are those of `compare`, whose table is returned. Its `attrs` have the `"verdict"`, and the
    `"p_value"` of the batch, shuffled within the labels and protected groups. The methods run on a copy of at most
    10,000 samples, so `adata` stays as it is.
    """
    check_apart([path], files_of(adata))
    path, batch = check_writable(path), design_of(adata, batch_key).combined()
    design = None if label_key is None else check_design(adata, batch_key, label_key)
    rows = sample_rows(batch, SAMPLES, random_state)
    shared: dict[str, Any] = {"layer": layer, "random_state": random_state}
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        data = rows_of(adata, rows)
        table, keys = run_and_score(data, batch_key, label_key, methods, protect, **shared)
    notes = list(dict.fromkeys(str(note.message) for note in caught if "below chance" not in str(note.message)))
    for note in notes:
        warn(note)
    evidence = _evidence(data, batch_key, label_key, keys, protect, layer=layer, seed=random_state)
    found, batch_name = verdict(table, evidence, design.verdict if design else None), " & ".join(as_names(batch_key))
    shown = found.best or next(iter(keys), None)
    pair, named = [RAW, *as_names(shown)], [batch_name, *as_names(label_key)]
    counts = design.table if design else pd.Series(batch).value_counts().to_frame("samples")
    protected = list(design_of(adata, batch_key, protect).protect)
    odd = pd.DataFrame({name: evidence.odd_samples(name) for name in pair})
    if len(odd):
        found.advice.append(f"Check the samples that stand out: {listed(odd.index)}.")
    page = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True).render(
        found=found,
        shown=shown,
        shape=adata.shape,
        batches=len(batch.categories),
        batch_key=batch_name,
        protect=as_names(protect),
        design=design,
        counts=counts.loc[natsorted(counts.index), natsorted(counts.columns)],
        table=table,
        columns=[
            {k: title for k, title in part.items() if table[k].notna().any()} for part in (COLUMNS, FURTHER_COLUMNS)
        ],
        limits=LIMITS,
        shares=evidence.shares,
        ties={name: evidence.ties(name, as_names(batch_key), [*as_names(label_key), *protected]) for name in pair},
        odd=odd,
        moved=None if not shown or evidence.views.by_name[shown].is_embedding else evidence.most_moved(shown),
        notes=notes,
        pictures=_pictures(evidence, shown, named),
        others={
            name: _png(_maps.draw("pca", replace(evidence.views, by_name={name: view}), named, random_state))
            for name, view in evidence.views.by_name.items()
            if name not in pair
        },
        version=__version__,
        used=len(rows),
    )
    with atomic(path) as scratch:
        scratch.write_text(page, "utf-8")
    table.attrs.update(verdict=" ".join(found.lines), p_value=evidence.test.p_value)
    return table
