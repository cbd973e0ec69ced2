"""Turn a document of format 2 into one of format 3, which carries each of its routes as one part."""

from dataclasses import replace
from typing import Any

import torch
from torch.nn.functional import pad

from ..._data.floors import Floor, floor_of
from ..._data.kind import DROPOUT, dropout
from ..._design.coding import DesignMatrix
from ..._design.leverage import bounded_rows
from ..._method.mapping.reference import Reference
from ..._method.study import Samples
from ..._numerics.indicators import Indicators
from .route import OldRoute

Document = dict[str, Any]


def _without_kind(part: Document) -> Document:
    return {entry: value for entry, value in part.items() if entry != "kind"}


def _scale(old: Document) -> Document:
    return _without_kind(old) | {"profile": old.get("profile") and _without_kind(old["profile"])}


def _term(column: Document) -> Document:
    count = len(column["levels"])
    return {
        "text": column["name"],
        "levels": {column["name"]: column["levels"]} if count else {},
        "is_group": [True] * count or [False],
        "mean": [0.0] * count or [column["mean"]],
        "sd": [1.0] * count or [column["sd"]],
    }


def _reference(old: Document, first: OldRoute, family: str) -> Reference | None:
    """Aggregates of the samples that it held, which go."""
    anchors = old.get("anchors")
    if anchors is None:
        return None
    logs = anchors["values"]
    design = replace(
        DesignMatrix.empty(len(logs), logs.device),
        indicators=Indicators.of(anchors["groups"]),
        covariates=anchors["amounts"],
        removed=logs.new_zeros(len(logs), len(old["remove"])),
    )
    rows = torch.as_tensor(bounded_rows(pad(design.indicators.places, (1, 0)).numpy(), design.covariates.numpy()))
    points = first.basis(logs) if anchors.get("points") is None else anchors["points"]
    floor = Floor(at_zero=old["scale"]["name"] != "log" or floor_of(logs.numpy()) == 0)
    genes = [(~old["skipped"]).nonzero()[:, 0]]
    samples = Samples(logs, design, anchors["depth"])[rows]
    return Reference.of(samples, points[rows], first, genes, family=family, floor=floor)


def _family(old: Document, first: OldRoute) -> str:
    """Format 1 had one model for all data, so its samples tell."""
    if "composition" in old or old.get("anchors") is None:
        return "bulk" if first.is_linear else "cells"
    logs: torch.Tensor = old["anchors"]["values"]
    return "cells" if dropout(logs == 0, ~logs.isnan()) > DROPOUT else "bulk"


def _residual_model(old: Document) -> Document:
    first = OldRoute(old["routes"][0], adapted=False)
    family = _family(old, first)
    composition = old.get("composition", "auto")
    return {
        "kind": "residual_model",
        "scale": _scale(old["scale"]),
        "batch_keys": old["batch_keys"],
        "protect": [_term(column) for column in old["protect"]],
        "remove": [_term(column) for column in old["remove"]],
        "skipped": old["skipped"],
        "seed": old["seed"],
        "family": family,
        "composition": {"bulk": "auto", "cells": "same" if composition == "same" else "different"}[family],
        "keeps_zeros": old.get("keeps_zeros", False),
        "reference": _reference(old, first, family),
        "parts": [
            {
                "kind": "format_2",
                "route": route,
                "adapted": at > 0,
                "dimensions": first.basis.axes.shape[1],
            }
            for at, route in enumerate(old["routes"])
        ],
    }


def _network(settings: Any) -> Any:
    return _without_kind(settings) if isinstance(settings, dict) else settings


def migrate(document: Document) -> Document:
    old = document["model"]
    options = document["options"] | {"method": _network(document["options"]["method"])}
    if old["kind"] == "residual_model":
        model = _residual_model(old)
    else:
        model = old | {"scale": _scale(old["scale"]), "settings": _network(old["settings"])}
    return document | {"options": options, "model": model}
