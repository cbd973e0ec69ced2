"""The HTML report."""

import warnings
from base64 import b64encode
from dataclasses import replace
from importlib.util import find_spec
from inspect import signature
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import natsorted

from .. import __version__, pl, pp
from .._anndata.described import description_of
from .._anndata.entries import entry_of
from .._anndata.inputs import Names, design_of, files_of, matrix_of, rows_of
from .._anndata.views import RAW, groups_of, sample_rows, views_of
from .._data.description import Description
from .._design.checks import kept_in_genes, lost_columns
from .._design.columns import as_names, labels
from .._design.design import Design, named
from .._design.formula import columns_of
from .._matrix.values import dense_rows
from .._metrics.harm import LIMITS
from .._runtime.files import PathLike, atomic, check_apart, check_writable
from .._runtime.messages import listed, warn
from ..pl import _heatmap, _maps
from ..pl._style import grid
from ._compare import Methods, named_methods, run_and_score
from ._evaluate import SAMPLES as SCORED
from ._evaluate import check_design
from ._evidence import Evidence
from ._verdict import LEAK_SAMPLES, verdict

SAMPLES = 10_000
READ_VALUES = 2**26
COMPARED_VALUES = 2**24  # past this, the most variable genes stand for all
NOISY = {"forest_leak", "neighbour_leak", "transfer", "batch_bayes", "batch_forest", "batch_chance"}
NOISY |= {"label_bayes", "label_forest", "label_chance"}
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


def _drift(data: AnnData, batch_key: Names, evidence: Evidence, name: str, settings: dict[str, Any]) -> str:
    """The feature that drifted most, over the run."""
    feature = evidence.genes[evidence.drift(RAW).argmax()]
    pools = settings["replicates"] if settings.get("replicates") in data.obs else None
    return _png(
        pl.drift(
            data, feature, settings["order"], batch_key, replicates=pools, layers=name, layer=settings.get("layer")
        )
    )


def _pictures(evidence: Evidence, name: str | None, keys: list[str]) -> dict[str, str]:
    """The uncorrected values beside those of one method."""
    views, seed = evidence.views, evidence.seed
    pair = replace(views, by_name={key: views.by_name[key] for key in (RAW, name) if key})
    if evidence.is_cells:
        return {"UMAP": _png(_maps.draw("umap", pair, keys, seed))}
    pictures = {"Principal components": _png(_maps.draw("pca", pair, keys, seed))}
    if len(views.rows) >= MAP_SAMPLES:
        pictures["t-SNE"] = _png(_maps.draw("tsne", pair, keys, seed))
    if not evidence.test.found:  # the genes are chosen by their gap, so even chance would look like an effect
        return pictures
    pair.by_name = {key: view for key, view in pair.by_name.items() if not view.is_embedding}
    _heatmap.draw((axes := grid(1, len(pair.by_name), 3.2, 3.6, 1.2))[0], pair, evidence.biology, keys[0])
    return pictures | {"Genes by batch": _png(axes)}


def _evidence(
    data: AnnData,
    batch_key: Names,
    label_key: str | None,
    keys: dict[str, str],
    protect: Names,
    *,
    order: str | None = None,
    **shared: Any,
) -> Evidence:
    """`keys` has the layer or embedding that holds each method's result."""
    layers, embeddings = ([key for key in keys.values() if (key in data.layers) == kind] for kind in (True, False))

    def of(part: AnnData) -> Evidence:
        views = views_of(part, batch_key, label_key, layers, embeddings, size=SCORED, **shared)
        views.by_name = {name: views.by_name[key] for name, key in ({RAW: RAW} | keys).items()}
        return Evidence.of(part, views, design_of(part, batch_key, protect, order=order), shared["seed"])

    evidence = of(data)
    if evidence.is_cells and label_key is not None:
        evidence.of_types = of(rows_of(data, _rows_of_each_type(data, label_key, shared["seed"])))
    return evidence


def _rows_of_each_type(adata: AnnData, label_key: str, seed: int, usable: Any = True) -> np.ndarray:
    """Rare types are taken whole, as they would else be too few to judge."""
    groups = groups_of(adata, label_key)
    return sample_rows(labels(groups), SCORED, seed, groups.notna().to_numpy() & usable)


def _bounded(
    adata: AnnData, batch: pd.Categorical, label_key: str | None, layer: str | None, seed: int, usable: np.ndarray
) -> AnnData:
    """A copy in memory of some `usable` samples, and of their most variable genes."""
    rows = sample_rows(batch, int(np.clip(READ_VALUES // adata.n_vars, SCORED, SAMPLES)), seed, usable)
    if label_key is not None:
        usable = usable & np.isin(batch.codes, batch.codes[rows])
        rows = np.union1d(rows, _rows_of_each_type(adata, label_key, seed, usable))
    data = rows_of(adata, rows)
    if data.n_obs * data.n_vars <= COMPARED_VALUES:
        return data
    some = np.arcsinh(dense_rows(matrix_of(data, layer), slice(None, None, data.n_obs // 500 + 1)))
    return data[:, np.sort(np.argsort(-np.nan_to_num(some).var(axis=0))[: COMPARED_VALUES // data.n_obs])].copy()


def _without_a_label(adata: AnnData, guide: str | None, label_key: str | None) -> np.ndarray:
    """The cells to score. Those whose label guided the correction would flatter it."""
    if guide not in adata.obs:
        return np.ones(adata.n_obs, bool)
    is_blind = np.asarray(named(adata.obs[guide]).isna())
    if (is_blind & (True if label_key is None else groups_of(adata, label_key).notna())).sum() >= LEAK_SAMPLES:
        return is_blind
    warn(f"{guide!r} guided the correction, and too few other cells can be scored. So the scores flatter it.")
    return np.ones_like(is_blind)


def _results(data: AnnData, layer: str | None) -> list[str]:
    """The user's corrections of that layer, the main one first."""
    stored = [name for name in data.uns if entry_of(data, name) and (name in data.layers or f"X_{name}" in data.obsm)]
    stored = [name for name in stored if data.uns[name]["params"].get("layer") == layer]
    return sorted(stored, key=lambda name: name != "confounded")


def _methods(
    data: AnnData, methods: Methods | None, layer: str | None, description: Description
) -> tuple[dict, list[str]]:
    """The methods by name, and those of them that are the user's results, the main one first."""
    results, cells = _results(data, layer), description.is_cells
    stored = [
        key for name in results if cells and (key := f"X_{name}") in data.obsm
    ]  # clusters come from the embedding
    stored += [name for name in results if name in data.layers]
    asked = named_methods(methods, data, description)
    others = {name: method for name, method in asked.items() if name in stored or f"X_{name}" not in stored}
    asked = {name: name for name in stored if methods is None or name.removeprefix("X_") in asked} | others
    if methods is None and cells:
        asked = {name: method for name, method in asked.items() if name in stored or name == "confounded"}
        asked |= {"combat": "combat"} | ({"harmony": "harmony"} if find_spec("harmonypy") else {})
    return asked, [name for name in stored if isinstance(asked.get(name), str) and asked[name] == name]


def _call(entry: dict[str, Any] | None) -> str | None:
    """The settings of a stored result that aren't the defaults, with its seed."""
    if entry is None or "method" not in entry["params"]:
        return None
    given = {name: np.asarray(value).tolist() for name, value in entry["params"].items()}
    defaults = {name: own.default for name, own in signature(pp.confounded).parameters.items()}
    usual: dict[str, tuple] = {name: (default, []) for name, default in defaults.items()} | {"random_state": ()}
    shown = {name: repr(value) for name, value in given.items() if name in usual and value not in usual[name]}
    for name in shown.keys() & {"mask_var", "skip_genes"}:
        shown[name] = f"<{np.count_nonzero(given[name]):,} genes>"
    return f"pp.confounded({', '.join(f'{name}={text}' for name, text in shown.items())})"


def _preface(adata: AnnData, design: Design, description: Description, told: dict[str, Any]) -> tuple[str, list[str]]:
    """How the data was read, and what a reader must know first. `told` has the diagnostics of the user's result."""
    cautions = [lost_columns(adata.obs, design), kept_in_genes(design) if description.is_cells else None]
    if "batches" in told and len(left := told["batches"].query("not linked")):
        cautions.append(f"The fit left the batches {listed(left['batch'])} as they are: they share too little.")
    if told.get("held_out_samples"):
        cautions.append(
            "On held-out samples, a forest tells the hidden batch at an AUC of {held_out_auc:.2f}.".format(**told)
        )
    return str(told.get("data") or description), list(filter(None, cautions))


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
    kind: str = "auto",
) -> pd.DataFrame:
    """Write one self-contained HTML page: a verdict in plain words, what to do, and the evidence.

    The arguments are those of `compare`, whose table is returned. Its `attrs` have the `"verdict"`, and the
    `"p_value"` of the batch, shuffled within the labels and protected groups. A result that `adata` holds is judged as
    it is. The other methods run on a copy of at most 12,000 samples, so `adata` stays as it is. `kind` is as for
    `pp.confounded`, and by default that of the result.
    """
    check_apart([path], files_of(adata))
    path, batch = check_writable(path), design_of(adata, batch_key).combined()
    design = None if label_key is None else check_design(adata, batch_key, label_key)
    shared: dict[str, Any] = {"layer": layer, "random_state": random_state}
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        main = next(iter(_results(adata, layer)), None)
        settings = {} if main is None else adata.uns[main]["params"]
        is_blind = _without_a_label(adata, settings.get("labels"), label_key)
        data = _bounded(adata, batch, label_key, layer, random_state, is_blind)
        kind = settings.get("kind", kind) if kind == "auto" else kind
        description = description_of(adata, layer, kind=kind, scale=settings.get("scale", "auto"))
        cells = description.is_cells
        asked, stored = _methods(data, methods, layer, description)
        shared |= {"as_stored": stored, "description": description}
        table, keys = run_and_score(data, batch_key, label_key, asked, protect, **shared)
    notes = list(dict.fromkeys(str(note.message) for note in caught if "below chance" not in str(note.message)))
    for note in notes:
        warn(note)
    kept = as_names(protect) or [term for term in settings.get("protect", ()) if {*columns_of([term])} <= {*adata.obs}]
    told = {} if main is None else adata.uns[main].get("diagnostics", {})
    reading, cautions = _preface(adata, design_of(adata, batch_key, kept), description, told)
    order = settings["order"] if settings.get("order") in data.obs else None
    seen: dict[str, Any] = {"order": order, "layer": layer, "seed": random_state, "description": description}
    evidence = _evidence(data, batch_key, label_key, keys, protect, **seen)
    own = next(iter(stored), None)
    left_out = sorted(asked.keys() - keys.keys())
    found = verdict(table, evidence, design.verdict if design else None, own=own, left_out=left_out)
    shown = found.judged or min(keys, default=None)
    entry = entry_of(adata, own.removeprefix("X_")) if own else None
    noisy = NOISY if table["n_samples"].iloc[0] < LEAK_SAMPLES else set()
    batch_name = " & ".join(as_names(batch_key))
    pair, keys_shown = [RAW, *as_names(shown)], [batch_name, *as_names(label_key)]
    pictures = _pictures(evidence, shown, keys_shown)
    if order and main in keys:
        pictures["Drift"] = _drift(data, batch_key, evidence, main, settings)
    counts = design.table if design else pd.Series(batch).value_counts().to_frame("samples")
    protected = list(design_of(adata, batch_key, protect).protect)
    types = evidence.types(shown) if cells and shown else None
    if types is not None:  # they were scored on a sample
        in_data = groups_of(adata, label_key).value_counts().rename(index=str) if label_key else None
        types["cells"] = types["cells"] * adata.n_obs // len(evidence.batch) if in_data is None else in_data
    odd = pd.DataFrame({name: evidence.odd_samples(name) for name in pair if not cells})
    if len(odd):
        found.advice.append(f"Check the samples that stand out: {listed(odd.index)}.")
    page = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True).render(
        found=found,
        shown=shown,
        shape=adata.shape,
        batches=len(batch.categories),
        batch_key=batch_name,
        protect=kept,
        design=design,
        counts=counts.loc[natsorted(counts.index), natsorted(counts.columns)],
        table=table,
        columns=[
            {k: title for k, title in part.items() if k not in noisy and table[k].notna().any()}
            for part in (COLUMNS, FURTHER_COLUMNS)
        ],
        limits=LIMITS,
        shares=evidence.shares,
        ties={name: evidence.ties(name, as_names(batch_key), [*as_names(label_key), *protected]) for name in pair},
        odd=odd,
        moved=None if not shown or evidence.views.by_name[shown].is_embedding else evidence.most_moved(shown),
        notes=notes,
        pictures=pictures,
        others={
            name: _png(_maps.draw("pca", replace(evidence.views, by_name={name: view}), keys_shown, random_state))
            for name, view in evidence.views.by_name.items()
            if name not in pair
        },
        version=__version__,
        used=data.shape,
        units=evidence.units,
        types=types,
        reading=reading,
        cautions=cautions,
        call=_call(entry),
        made_by=entry and entry["package_version"],
        seed=random_state,
        is_small=bool(noisy),
    )
    with atomic(path) as scratch:
        scratch.write_text(page, "utf-8")
    table.attrs.update(verdict=" ".join(found.lines), p_value=evidence.test.p_value)
    return table
