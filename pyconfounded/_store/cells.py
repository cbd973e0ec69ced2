"""Format 3's part for cells: for each batch key, one flat table of what applying it needs."""

from typing import Any

import torch

from .._method.cells.chain import CellPart, Link
from .._method.cells.hurdle.decoder import Detection, Level, Linear
from .._method.cells.hurdle.model import Hurdle
from .._method.cells.hurdle.scores import Curve
from .._method.cells.latent.adversary import Mover
from .._method.cells.latent.encoder import Encoder
from .._method.cells.latent.mixture import Mixture
from .._method.cells.stage import Stage

Entries = dict[str, Any]

# Stored names, with the attribute that holds each
_STAGE = {
    "state_genes": "latent_genes",
    "fill": "fill",
    "centre": "centre",
    "axes": "axes",
    "state_sd": "scale",
    "mean_move": "mean_move",
    "cover": "cover",
    "reference": "reference",
    "still": "still",
    "is_embedding": "whole",
    "into": "into",
}
_ENCODER = {
    "kept_slopes": "protected",
    "removed_slopes": "removed",
    "moves": "moves",
    "transport": "transport",
    "network_unit": "unit",
}
_MIXTURE = {
    "cluster_centres": "centres",
    "cluster_groups": "makeup",
    "shift": "shift",
    "offsets": "offsets",
    "log_weights": "pull",
}
_NETWORK = {"network_hidden": "hidden", "network_batches": "batches", "network_output": "output", "losses": "losses"}
_HURDLE = {"draw_keys": "keys", "zero_is_undetected": "zeros_special", "floor": "floor", "shape": "shape"}
_SCORES = {"score_start": "start", "score_step": "step", "score_table": "table"}
_LEVEL = {"level_biology": "biology", "level_nuisance": "nuisance", "level_batch": "own", "level_target": "goal"}
_SPREAD = {"batch_sd": "own_spread", "target_sd": "goal_spread"}
_LOGIT = {"logit_biology": "biology", "logit_nuisance": "nuisance", "logit_batch": "own", "logit_target": "goal"}


def _entries(holder: Any, names: dict[str, str]) -> Entries:
    return {} if holder is None else {entry: getattr(holder, name) for entry, name in names.items()}


def _take(entries: Entries, names: dict[str, str]) -> Entries:
    return {name: entries.pop(entry) for entry, name in names.items()}


def describe(part: CellPart) -> Entries:
    return {"levels": part.levels, "tile": part.tile, "keys": [_describe_key(link) for link in part.links]}


def _describe_key(link: Link) -> Entries:
    encoder = link.stage.encoder
    entries: Entries = {"crossed": link.crossed, "absent": link.absent}
    entries |= _entries(link.stage, _STAGE) | _entries(encoder, _ENCODER) | _entries(encoder.mover, _NETWORK)
    for entry, name in _MIXTURE.items():
        entries[entry] = torch.stack([getattr(mixture, name) for mixture in encoder.mixtures])
    entries["cluster_variances"] = [mixture.width for mixture in encoder.mixtures]
    hurdle = link.stage.hurdle
    if hurdle is not None:
        entries |= _entries(hurdle, _HURDLE) | _entries(hurdle.to_scores, _SCORES)
        entries |= _entries(hurdle.level, _SPREAD) | _entries(hurdle.level.mean, _LEVEL)
    if hurdle is not None and hurdle.detection is not None:
        entries |= _entries(hurdle.detection.logit, _LOGIT) | {"detection_varies": hurdle.detection.varies}
    return entries


def build(*, levels: list[list[str]], tile: int, keys: list[Entries]) -> CellPart:
    return CellPart(levels, links=[_link(dict(entries)) for entries in keys], tile=tile)


def _link(entries: Entries) -> Link:
    """Each entry is taken out as it is used, so one that is left is unknown to `Link` too."""
    stacked = _take(entries, _MIXTURE)
    mixtures = [
        Mixture(width=variance, **{name: table[at] for name, table in stacked.items()})
        for at, variance in enumerate(entries.pop("cluster_variances"))
    ]
    mover = Mover(**_take(entries, _NETWORK)) if "losses" in entries else None
    encoder = Encoder(mixtures=mixtures, mover=mover, **_take(entries, _ENCODER))
    hurdle = _hurdle(entries) if "draw_keys" in entries else None
    stage = Stage(encoder=encoder, hurdle=hurdle, **_take(entries, _STAGE))
    return Link(stage=stage, **entries)


def _hurdle(entries: Entries) -> Hurdle:
    to_scores = Curve(**_take(entries, _SCORES))
    detection = None
    if "detection_varies" in entries:
        detection = Detection(Linear(**_take(entries, _LOGIT)), varies=entries.pop("detection_varies"))
    return Hurdle(
        to_scores=to_scores,
        to_values=to_scores.inverse(),
        level=Level(mean=Linear(**_take(entries, _LEVEL)), **_take(entries, _SPREAD)),
        detection=detection,
        reference=entries["reference"],
        **_take(entries, _HURDLE),
    )
