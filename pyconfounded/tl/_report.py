"""The HTML report."""

import warnings
from base64 import b64encode
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import natsorted

from .. import __version__, pl
from .._anndata.inputs import Names, design_of, files_of, rows_of
from .._anndata.views import sample_rows
from .._core.design import as_names
from .._core.files import PathLike, atomic, check_apart, check_writable
from .._core.messages import warn
from ._compare import Methods, run_and_score
from ._evaluate import check_design
from ._verdict import verdict

SAMPLES = 10_000
COLUMNS = {
    "forest_leak": "Leak, forest",
    "neighbour_leak": "Leak, neighbours",
    "transfer": "Transfer",
    "detail": "Detail",
    "batch_bayes": "Batch, Bayes",
    "batch_forest": "Batch, forest",
    "batch_chance": "Batch, chance",
    "label_bayes": "Label, Bayes",
    "label_forest": "Label, forest",
    "label_chance": "Label, chance",
    "mse": "MSE",
    "mmd": "MMD",
}


def _png(axes: np.ndarray) -> str:
    figure, buffer = axes.flat[0].figure, BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    plt.close(figure)
    return b64encode(buffer.getvalue()).decode()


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
    """Write one self-contained HTML page: a verdict in plain words, the design, the comparison and plots.

    The arguments are those of `compare`, whose table is returned, with the verdict in `attrs["verdict"]`. The methods
    run on a copy of at most 10,000 samples, so `adata` stays as it is.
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
    best, lines = verdict(table, design.verdict if design else None)

    def picture(plot: Any, names: list[str]) -> str:
        layers, embeddings = ([keys[n] for n in names if (keys[n] in data.layers) == kind] for kind in (True, False))
        return _png(plot(data, batch_key, label_key, layers=layers, embeddings=embeddings, **shared))

    counts = design.table if design else pd.Series(batch).value_counts().to_frame("samples")
    page = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True).render(
        verdict=lines,
        best=best,
        samples=adata.n_obs,
        genes=adata.n_vars,
        batches=len(batch.categories),
        batch_key=" & ".join(as_names(batch_key)),
        protect=as_names(protect),
        design=design,
        counts=counts.loc[natsorted(counts.index), natsorted(counts.columns)],
        table=table,
        columns={key: title for key, title in COLUMNS.items() if table[key].notna().any()},
        notes=notes,
        pictures={
            "The scores": _png(pl.comparison(table)),
            "Principal components": picture(pl.pca, list(keys)),
            "t-SNE": picture(pl.tsne, [best] if best else list(keys)[:1]),
        },
        version=__version__,
        used=len(rows),
    )
    with atomic(path) as scratch:
        scratch.write_text(page, "utf-8")
    table.attrs["verdict"] = " ".join(lines)
    return table
