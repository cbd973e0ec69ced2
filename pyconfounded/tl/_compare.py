"""Correct with several methods, and score them side by side."""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from itertools import chain, count
from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from .. import _rbridge, pp
from .._anndata.described import description_of
from .._anndata.entries import all_slots, check_key, slots_of
from .._anndata.inputs import Names, design_of, matrix_of
from .._anndata.views import RAW, groups_of, views_of
from .._baselines import methods as baselines
from .._data.description import Description
from .._data.scale import Scale
from .._design.checks import check
from .._design.columns import as_names
from .._matrix.lazy import as_matrix
from .._matrix.memory import check_memory
from .._matrix.values import check_finite, dense_rows
from .._metrics.scores import leading_components
from .._options.paper import Paper
from .._runtime.messages import listed, log, require, warn
from .._runtime.spelling import arg
from ..pp import _others
from ._evaluate import SAMPLES, scores_of

Method = str | Paper | Callable[[AnnData], Any]
Methods = Method | Sequence[Method] | Mapping[str, Method]
BUILT_IN = (
    "confounded",
    "hide",
    "paper",
    "combat",
    "combat_seq",
    "limma",
    "sva",
    "scale_batches",
    "mmd_resnet",
    "harmony",
)
_NEEDS_R = {"combat_seq": "combat_seq", "limma": "limma", "sva": "surrogates"}


def named_methods(methods: Methods | None, adata: AnnData, description: Description) -> dict[str, Method]:
    if methods is None:
        methods = ["confounded", "combat", "scale_batches"]
        if not _rbridge.why_missing(extra := "combat_seq" if description.scale.are_whole else "limma"):
            methods.insert(2, extra)
    if not isinstance(methods, Mapping):
        given = [methods] if isinstance(methods, str | Paper) or callable(methods) else list(methods)
        names = [m if isinstance(m, str) else getattr(m, "__name__", type(m).__name__.lower()) for m in given]
        if len(set(names)) < len(names):
            raise ValueError(f"Two methods have one name. Pass {arg('methods')} as a dict from names to methods.")
        methods = dict(zip(names, given, strict=True))
    for name, method in methods.items():
        if name == RAW:
            raise ValueError(f"{RAW!r} is the name of the input's row. Call the method something else.")
        if isinstance(method, str):
            require(method, [*BUILT_IN, *adata.layers, *adata.obsm], "method, layer or embedding")
            if method in _NEEDS_R:
                _rbridge.require(_NEEDS_R[method])
    return dict(methods)


def _built_in(method: str | Paper, adata: AnnData, description: Description, seed: int, **shared: Any) -> None:
    if shared["protect"] and (method in ("paper", "mmd_resnet", "harmony") or isinstance(method, Paper)):
        log.info(f"{shared['key_added']} can't protect a column, so it runs without.")
        shared["protect"] = ()
    if isinstance(method, Paper) or method == "paper":
        pp.confounded(adata, method=method, random_state=seed, **shared)
        return
    if method in ("confounded", "hide"):
        own: dict[str, Any] = {"kind": description.kind, "scale": description.scale_name}
        pp.confounded(adata, hide=method == "hide", random_state=seed, **own, **shared)
        return
    scale = description.scale.plain
    if method == "harmony":
        adata.obsm[shared["key_added"]] = _harmony(adata, scale, seed, shared["batch_key"], shared["layer"])
        return
    source, key, layer, raw = adata, shared["key_added"], shared["layer"], None
    if method != "combat_seq":  # the rest expect logs
        check_memory(matrix := matrix_of(adata, shared["layer"]), dense=True)
        raw = torch.as_tensor(dense_rows(matrix, slice(None)))
        adata = AnnData(scale.to_log(raw).numpy(), obs=adata.obs.reset_index(drop=True).rename(index=str))
        shared["layer"] = None
    if method == "mmd_resnet":
        _others.run(lambda x, b, _: baselines.mmd_resnet(x, b, seed), method, "Python", adata, copy=False, **shared)
    else:
        getattr(pp, method)(adata, **shared, **({"random_state": seed} if method == "sva" else {}))
    if raw is not None:
        source.layers[key] = scale.restore(torch.as_tensor(adata.layers[key]), raw, seed).numpy()
        source.uns[key] = adata.uns[key]
        source.uns[key]["params"] |= {} if layer is None else {"layer": layer}


def _harmony(adata: AnnData, scale: Scale, seed: int, batch_key: Names, layer: str | None) -> np.ndarray:
    if not find_spec("harmonypy"):
        raise ValueError("It needs harmonypy. Run `pip install harmonypy`.")
    from harmonypy import run_harmony

    check_memory(matrix := matrix_of(adata, layer), dense=True)
    points = leading_components(
        scale.to_log(torch.as_tensor(dense_rows(matrix, slice(None)))).nan_to_num_().numpy(), seed
    )
    batches = design_of(adata, batch_key).batch.astype(str)
    result = np.asarray(run_harmony(points, batches, list(batches), random_state=seed, verbose=False).Z_corr)
    return result if len(result) == len(points) else result.T


def _clear(adata: AnnData, name: str) -> None:
    for part, own in [*slots_of(adata, name), ("obsm", name)]:
        if own in getattr(adata, part):
            del getattr(adata, part)[own]


def _own(function: Callable[[AnnData], Any], adata: AnnData, name: str, layer: str | None) -> None:
    data = adata.copy()
    data.X = data.X if layer is None else data.layers[layer]
    result = function(data)
    if result is None or isinstance(result, AnnData):
        raise TypeError(f"The method {name!r} must return the corrected matrix, or an embedding.")
    check_finite(result := as_matrix(result))
    if result.shape[0] != adata.n_obs:
        raise TypeError(f"The method {name!r} returned the shape {result.shape}. It needs a row for each sample.")
    _clear(adata, name)
    (adata.layers if result.shape == adata.shape else adata.obsm)[name] = result


def compare(
    adata: AnnData,
    batch_key: Names = "batch",
    label_key: str | None = None,
    *,
    methods: Methods | None = None,
    protect: Names = (),
    layer: str | None = None,
    random_state: int = 0,
) -> pd.DataFrame:
    """Correct with each method, store its result under its name, and `evaluate` them all.

    Nothing in `adata` is replaced: where a name is taken, the result gets a number, as in `"confounded_2"`.

    Parameters
    ----------
    adata, batch_key, label_key, layer, random_state
        As for `evaluate`. No built-in method sees the labels, unless they are protected.
    methods
        A list, or a dict that names them. Each is `"confounded"`, `"hide"` for that with `hide=True`, `"paper"` or a
        `Paper`, `"combat"`, `"combat_seq"`, `"limma"`, `"sva"`, `"scale_batches"`, `"mmd_resnet"` or `"harmony"`; the
        name of an existing layer or embedding; or a function that takes a copy of the AnnData and returns corrected
        genes or an embedding. The default is Confounded, ComBat, the scale adjuster and, with R, limma or for counts
        ComBat-seq.
    protect
        obs columns whose effect must stay, for the methods that can keep it.

    Returns
    -------
    The table of `evaluate`, with `seconds`. A built-in method that can't handle the design is left out, with a warning.
    """
    results = _workspace(adata, layer)
    table, _ = run_and_score(results, batch_key, label_key, methods, protect, layer, random_state)
    for name in table.index[table["seconds"].notna()]:
        _keep(results, adata, name)
    return table


def _workspace(adata: AnnData, layer: str | None) -> AnnData:
    """An AnnData that shares the matrices, and in which methods may replace results."""
    matrix_of(adata, layer, lazy=True)
    layers = {name: matrix for name, matrix in adata.layers.items() if name is not None}
    with warnings.catch_warnings(action="ignore"):  # of names that repeat
        return AnnData(
            adata.X, adata.obs.copy(), adata.var.copy(), dict(adata.uns), obsm=dict(adata.obsm), layers=layers
        )


def _keep(results: AnnData, adata: AnnData, name: str) -> None:
    """Hand a method's result to the user, under a name that holds nothing yet."""
    free = (
        key
        for key in chain([name], (f"{name}_{at}" for at in count(2)))
        if not slots_of(adata, key) and key not in adata.obsm
    )
    if (key := next(free)) != name:
        log.info(f"The AnnData has a {name!r} already, which stays as it is. This comparison's is {key!r}.")
    for (part, own), (_, new) in zip([*all_slots(name), ("obsm", name)], [*all_slots(key), ("obsm", key)], strict=True):
        if own in getattr(results, part):
            getattr(adata, part)[new] = getattr(results, part)[own]


def run_and_score(
    adata: AnnData,
    batch_key: Names,
    label_key: str | None,
    methods: Methods | None,
    protect: Names,
    layer: str | None,
    random_state: int,
    as_stored: Sequence[str] = (),
    description: Description | None = None,
) -> tuple[pd.DataFrame, dict[str, str]]:
    """`compare`, in an AnnData of our own. Also gives the layer or embedding that holds each row's result.

    The methods named in `as_stored` aren't run again.
    """
    description = description or description_of(adata, layer)
    check(design_of(adata, batch_key, protect))
    if label_key is not None:
        groups_of(adata, label_key)
    named, seconds = named_methods(methods, adata, description), {}
    stored = {
        name: method
        for name, method in named.items()
        if isinstance(method, str) and method not in {*BUILT_IN} - {*as_stored}
    }
    if both := set(stored.values()) & (named.keys() - stored.keys()):
        raise ValueError(f"{listed(both)} names a stored result and a new one. Call the method something else.")
    for name in named.keys() - stored.keys():
        check_key(name, layer)
    for name, method in named.items():
        start = time.perf_counter()
        if name in stored:
            seconds[name] = np.nan
            continue
        if callable(method):
            _own(method, adata, name, layer)
        else:
            _clear(adata, name)
            shared = {"batch_key": batch_key, "protect": as_names(protect), "layer": layer, "key_added": name}
            try:
                _built_in(method, adata, description, random_state, **shared)
            except (ValueError, MemoryError) as error:
                warn(f"{name} is left out. {error}")
                continue
        seconds[name] = time.perf_counter() - start
    keys = {name: stored.get(name, name) for name in seconds}
    layers, embeddings = ([key for key in keys.values() if (key in adata.layers) == kind] for kind in (True, False))
    views = views_of(adata, batch_key, label_key, layers, embeddings, layer, SAMPLES, random_state, description)
    table = scores_of(views, random_state)
    table = table.loc[[RAW, *keys.values()]].set_axis([RAW, *keys]).assign(seconds=pd.Series(seconds))
    return table.rename_axis("name"), keys
