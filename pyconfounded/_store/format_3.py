"""Model format 3: a model as a document of plain values and tensors, and back. docs/formats.md defines the entries.

A name here never changes its meaning. A new entry needs a default, which is what older files get. An entry or a kind
that this release doesn't know raises a TypeError or a KeyError.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .._core.coding import Coding, Term
from .._core.paper import Paper
from .._core.profile import Profile
from .._core.scale import Scale
from .._method.basis import Basis
from .._method.bulk.model import BulkPart, KeyEffect
from .._method.cells.model import CellPart
from .._method.drift.model import Drift, Technical
from .._method.mapping.labels import Labeller
from .._method.model import ResidualModel
from .._method.study import Part
from .._paper.model import PaperModel
from . import cells, hiding
from . import reference as references
from .frozen.route import OldRoute

Document = dict[str, Any]


def describe(content: Document) -> Document:
    """`content` has `options`, `genes`, `diagnostics` and `model`."""
    method = content["options"]["method"]
    options = content["options"] | {"method": vars(method) if isinstance(method, Paper) else method}
    model = content["model"]
    described = _describe_network(model) if isinstance(model, PaperModel) else _describe_residual(model)
    return content | {"options": options, "model": described}


def build(document: Document) -> Document:
    method = document["options"]["method"]
    options = document["options"] | {"method": Paper(**method) if isinstance(method, dict) else method}
    model = _built(document["model"], {"residual_model": _residual, "autoencoder_model": _network})
    return document | {"options": options, "model": model}


def _built(part: Document, builders: dict[str, Any]) -> Any:
    return builders[part["kind"]](**{entry: value for entry, value in part.items() if entry != "kind"})


def _describe_scale(scale: Scale) -> Document:
    return vars(scale) | {"profile": scale.profile and vars(scale.profile)}


def _scale(profile: Document | None = None, **entries: Any) -> Scale:
    return Scale(profile=None if profile is None else Profile(**profile), **entries)


def _describe_residual(model: ResidualModel) -> Document:
    return {
        "kind": "residual_model",
        "scale": _describe_scale(model.scale),
        "batch_keys": model.coding.batch_keys,
        "protect": [vars(term) for term in model.coding.protected],
        "remove": [vars(term) for term in model.coding.removed],
        "order": model.coding.order,
        "drifts": [vars(drift) | {"technical": drift.technical and vars(drift.technical)} for drift in model.drifts],
        "skipped": model.skipped,
        "seed": model.seed,
        "family": model.family,
        "composition": model.composition,
        "keeps_zeros": model.keeps_zeros,
        "hides": model.hides,
        "hider": model.hider and hiding.describe(model.hider),
        "strength": model.strength,
        "reference": model.reference and references.describe(model.reference),
        "labeller": model.labeller and vars(model.labeller),
        "parts": [_describe_part(part) for part in model.parts],
    }


def _residual(
    *,
    scale: Document,
    batch_keys: list[str],
    protect: list[Document],
    remove: list[Document],
    reference: Document | None,
    labeller: Document | None = None,
    hider: Document | None = None,
    order: Sequence[str] = (),
    drifts: Sequence[Document] = (),
    parts: list[Document],
    **entries: Any,
) -> ResidualModel:
    coding = Coding(
        batch_keys,
        protected=[Term(**term) for term in protect],
        removed=[Term(**term) for term in remove],
        order=list(order),
    )
    return ResidualModel(
        scale=_scale(**scale),
        coding=coding,
        reference=None if reference is None else _built(reference, references.BUILDERS),
        labeller=None if labeller is None else Labeller(**labeller),
        hider=None if hider is None else hiding.build(**hider),
        drifts=[_drift(**drift) for drift in drifts],
        parts=[_built(part, {"bulk": _bulk, "cells": cells.build, "format_2": OldRoute}) for part in parts],
        **entries,
    )


def _drift(*, technical: Document | None, **entries: Any) -> Drift:
    return Drift(technical=None if technical is None else Technical(**technical), **entries)


def _describe_part(part: Part) -> Document:
    if isinstance(part, BulkPart):
        return {"kind": "bulk", **vars(part), "keys": [vars(key) for key in part.keys], "basis": vars(part.basis)}
    if isinstance(part, CellPart):
        return {"kind": "cells", **cells.describe(part)}
    return {"kind": "format_2", **vars(part)}


def _bulk(*, keys: list[Document], basis: Document, **entries: Any) -> BulkPart:
    return BulkPart(keys=[KeyEffect(**key) for key in keys], basis=Basis(**basis), **entries)


def _describe_network(model: PaperModel) -> Document:
    return {
        "kind": "autoencoder_model",
        "settings": vars(model.options),
        "scale": _describe_scale(model.scale),
        "skipped": model.skipped,
        "fill": model.mean,
        "origin": model.origin,
        "unit": model.unit,
        "seed": model.seed,
        "weights": model.weights,
        "losses": model.history,
    }


def _network(*, settings: Document, scale: Document, fill: Tensor, losses: Tensor, **entries: Any) -> PaperModel:
    return PaperModel(options=Paper(**settings), scale=_scale(**scale), mean=fill, history=losses, **entries)
