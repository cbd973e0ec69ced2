"""Correct with several methods, and score them side by side."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from .. import _baselines, _rbridge, _scale, pp
from .._annotated import Names, check_key, design_of, matrix_of
from .._design import as_names
from .._matrix import as_matrix, check_finite, check_memory, dense_rows
from .._messages import log, require, warn
from .._paper.options import Paper
from .._views import RAW, groups_of
from ..pp import _others
from ._evaluate import evaluate

Method = str | Paper | Callable[[AnnData], Any]
Methods = Method | Sequence[Method] | Mapping[str, Method]
BUILT_IN = ("confounded", "residual", "paper", "combat", "combat_seq", "limma", "sva", "scale_batches", "mmd_resnet")
_NEEDS_R = {"combat_seq": "combat_seq", "limma": "limma", "sva": "surrogates"}


def _named(methods: Methods | None, adata: AnnData, scale: str) -> dict[str, Method]:
    if methods is None:
        methods = ["confounded", "combat", "scale_batches"]
        if not _rbridge.why_missing(extra := "combat_seq" if scale == "counts" else "limma"):
            methods.insert(2, extra)
    if not isinstance(methods, Mapping):
        given = [methods] if isinstance(methods, str | Paper) or callable(methods) else list(methods)
        names = [m if isinstance(m, str) else getattr(m, "__name__", type(m).__name__.lower()) for m in given]
        if len(set(names)) < len(names):
            raise ValueError("Two methods have one name. Pass `methods` as a dict from names to methods.")
        methods = dict(zip(names, given, strict=True))
    for name, method in methods.items():
        if name == RAW:
            raise ValueError(f"{RAW!r} is the name of the input's row. Call the method something else.")
        if isinstance(method, str):
            require(method, [*BUILT_IN, *adata.layers, *adata.obsm], "method, layer or embedding")
            if method in _NEEDS_R:
                _rbridge.require(_NEEDS_R[method])
    return dict(methods)


def _built_in(method: str | Paper, adata: AnnData, scale: str, seed: int, **shared: Any) -> None:
    if shared["protect"] and (method in ("paper", "mmd_resnet") or isinstance(method, Paper)):
        log.info(f"{shared['key_added']} can't protect a column, so it runs without.")
        shared["protect"] = ()
    if isinstance(method, Paper) or method in ("confounded", "residual", "paper"):
        pp.confounded(adata, method="residual" if method == "confounded" else method, random_state=seed, **shared)
        return
    source, key, logs = adata, shared["key_added"], None
    if scale != "log" and method != "combat_seq":  # the rest expect logs
        check_memory(matrix := matrix_of(adata, shared["layer"]), dense=True)
        raw = torch.as_tensor(dense_rows(matrix, slice(None)))
        logs = _scale.Scale.fit(scale, raw)
        adata, shared["layer"] = (
            AnnData(logs.to_log(raw).numpy(), obs=adata.obs.reset_index(drop=True).rename(index=str)),
            None,
        )
    if method == "mmd_resnet":
        _others.run(lambda x, b, _: _baselines.mmd_resnet(x, b, seed), method, "Python", adata, copy=False, **shared)
    else:
        getattr(pp, method)(adata, **shared, **({"random_state": seed} if method == "sva" else {}))
    if logs:
        source.layers[key] = logs.restore(torch.as_tensor(adata.layers[key]), raw, seed).numpy()
        source.uns[key] = adata.uns[key]


def _own(function: Callable[[AnnData], Any], adata: AnnData, name: str, layer: str | None) -> None:
    data = adata.copy()
    data.X = data.X if layer is None else data.layers[layer]
    result = function(data)
    if result is None or isinstance(result, AnnData):
        raise TypeError(f"The method {name!r} must return the corrected matrix, or an embedding.")
    check_finite(result := as_matrix(result))
    if result.shape[0] != adata.n_obs:
        raise TypeError(f"The method {name!r} returned the shape {result.shape}. It needs a row for each sample.")
    (adata.layers if result.shape == adata.shape else adata.obsm)[name] = result
    (adata.obsm if result.shape == adata.shape else adata.layers).pop(name, None)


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

    Parameters
    ----------
    adata, batch_key, label_key, layer, random_state
        As for `evaluate`. No built-in method sees the labels, unless they are protected.
    methods
        A list, or a dict that names them. Each is `"confounded"`, `"paper"` or a `Paper`, `"combat"`, `"combat_seq"`,
        `"limma"`, `"sva"`, `"scale_batches"` or `"mmd_resnet"`; the name of an existing layer or embedding; or a
        function that takes a copy of the AnnData and returns corrected genes or an embedding. The default is
        Confounded, ComBat, the scale adjuster and, with R, limma or for counts ComBat-seq.
    protect
        obs columns whose effect must stay, for the methods that can keep it.

    Returns
    -------
    The table of `evaluate`, with `seconds`. A built-in method that can't handle the design is left out, with a warning.
    """
    scale = _scale.choose(matrix_of(adata, layer), "auto")
    design_of(adata, batch_key, protect).check(None)
    if label_key is not None:
        groups_of(adata, label_key)
    named, seconds = _named(methods, adata, scale), {}
    stored = {name: method for name, method in named.items() if isinstance(method, str) and method not in BUILT_IN}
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
            shared = {"batch_key": batch_key, "protect": as_names(protect), "layer": layer, "key_added": name}
            try:
                _built_in(method, adata, scale, random_state, **shared)
            except (ValueError, MemoryError) as error:
                warn(f"{name} is left out. {error}")
                continue
        seconds[name] = time.perf_counter() - start
    keys = {name: stored.get(name, name) for name in seconds}
    layers, embeddings = ([key for key in keys.values() if (key in adata.layers) == kind] for kind in (True, False))
    options: dict[str, Any] = {"layer": layer, "random_state": random_state}
    table = evaluate(adata, batch_key, label_key, layers=layers, embeddings=embeddings, **options)
    return (
        table.loc[[RAW, *keys.values()]].set_axis([RAW, *keys]).assign(seconds=pd.Series(seconds)).rename_axis("name")
    )
