"""Format 3's part for cells."""

from typing import Any

from .._method.basis import Basis
from .._method.cells.adversary import Mover
from .._method.cells.genes import GeneTerms
from .._method.cells.mixture import Mixture
from .._method.cells.model import CellPart, MainKind
from .._method.cells.state import Aligner
from .._method.hide.decoder import Detection, Level, Linear
from .._method.hide.hurdle import Hurdle
from .._method.hide.model import Hider, Reading
from .._method.hide.scores import Curve

Entries = dict[str, Any]

# The stored names of `hide`, with the attribute that holds each
_HIDER = {"still": "still", "absent": "absent"}
_READING = {"kept_moves": "kept_moves", "mean_move": "mean_move", "state_sd": "state_sd"}
_HURDLE = {
    "draw_keys": "keys",
    "zero_is_undetected": "zeros_special",
    "floor": "floor",
    "shape": "shape",
    "reference": "reference",
}
_SCORES = {"score_start": "start", "score_step": "step", "score_table": "table"}
_LEVEL = {"level_biology": "biology", "level_nuisance": "nuisance", "level_batch": "own", "level_target": "goal"}
_SPREAD = {"batch_sd": "own_spread", "target_sd": "goal_spread"}
_LOGIT = {"logit_biology": "biology", "logit_nuisance": "nuisance", "logit_batch": "own", "logit_target": "goal"}


def describe(part: CellPart) -> Entries:
    aligner = part.aligner
    return vars(part) | {
        "axes": vars(part.axes),
        "main_kind": part.main_kind and vars(part.main_kind),
        "aligner": vars(aligner) | {"mixture": vars(aligner.mixture), "mover": aligner.mover and vars(aligner.mover)},
        "terms": None if part.terms is None else [vars(kind) for kind in part.terms],
        "hider": part.hider and _describe_hider(part.hider),
    }


def build(
    *,
    axes: Entries,
    main_kind: Entries | None,
    aligner: Entries,
    terms: list[Entries] | None,
    hider: Entries | None,
    **entries: Any,
) -> CellPart:
    return CellPart(
        axes=Basis(**axes),
        main_kind=None if main_kind is None else MainKind(**main_kind),
        aligner=_aligner(**aligner),
        terms=None if terms is None else [GeneTerms(**kind) for kind in terms],
        hider=None if hider is None else _hider(dict(hider)),
        **entries,
    )


def _aligner(*, mixture: Entries, mover: Entries | None, **entries: Any) -> Aligner:
    return Aligner(mixture=Mixture(**mixture), mover=None if mover is None else Mover(**mover), **entries)


def _entries(holder: Any, names: dict[str, str]) -> Entries:
    return {entry: getattr(holder, name) for entry, name in names.items()}


def _take(entries: Entries, names: dict[str, str]) -> Entries:
    return {name: entries.pop(entry) for entry, name in names.items()}


def _describe_hider(hider: Hider) -> Entries:
    hurdle = hider.hurdle
    entries = _entries(hider, _HIDER) | _entries(hider.reading, _READING)
    entries |= _entries(hurdle, _HURDLE) | _entries(hurdle.to_scores, _SCORES)
    entries |= _entries(hurdle.level, _SPREAD) | _entries(hurdle.level.mean, _LEVEL)
    if hurdle.detection is not None:
        entries |= _entries(hurdle.detection.logit, _LOGIT) | {"detection_varies": hurdle.detection.varies}
    return entries


def _hider(entries: Entries) -> Hider:
    """Each entry is taken out as it is used, so one that is left is unknown to `Hider` too."""
    to_scores = Curve(**_take(entries, _SCORES))
    detection = None
    if "detection_varies" in entries:
        detection = Detection(Linear(**_take(entries, _LOGIT)), varies=entries.pop("detection_varies"))
    hurdle = Hurdle(
        to_scores=to_scores,
        to_values=to_scores.inverse(),
        level=Level(mean=Linear(**_take(entries, _LEVEL)), **_take(entries, _SPREAD)),
        detection=detection,
        **_take(entries, _HURDLE),
    )
    return Hider(reading=Reading(**_take(entries, _READING)), hurdle=hurdle, **entries)
