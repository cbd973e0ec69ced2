"""Format 3's entries for `hide=True`."""

from typing import Any

from .._method.hide.hurdle import Hurdle, Linear
from .._method.hide.model import Hider, Scope
from .._method.hide.networks import Network
from .._method.hide.rows import Reading
from .._method.hide.scores import Curve

Entries = dict[str, Any]


def describe(hider: Hider) -> Entries:
    hurdle = hider.hurdle
    linear = {"level": vars(hurdle.level), "detection": hurdle.detection and vars(hurdle.detection)}
    return vars(hider) | {
        "scope": vars(hider.scope),
        "reading": vars(hider.reading),
        "hurdle": vars(hurdle) | {"curve": vars(hurdle.curve)} | linear,
        "bends": hider.bends and vars(hider.bends),
        "adversary": hider.adversary and vars(hider.adversary),
    }


def build(
    *,
    scope: Entries,
    reading: Entries,
    hurdle: Entries,
    bends: Entries | None,
    adversary: Entries | None,
    **entries: Any,
) -> Hider:
    return Hider(
        scope=Scope(**scope),
        reading=Reading(**reading),
        hurdle=_hurdle(**hurdle),
        bends=None if bends is None else Network(**bends),
        adversary=None if adversary is None else Network(**adversary),
        **entries,
    )


def _hurdle(*, curve: Entries, level: Entries, detection: Entries | None, **entries: Any) -> Hurdle:
    return Hurdle(
        curve=Curve(**curve),
        level=Linear(**level),
        detection=None if detection is None else Linear(**detection),
        **entries,
    )
