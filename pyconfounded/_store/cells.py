"""Format 3's part for cells."""

from typing import Any

from .._method.basis import Basis
from .._method.cells.adversary import Mover
from .._method.cells.genes import GeneTerms
from .._method.cells.mixture import Mixture
from .._method.cells.model import CellPart, MainKind
from .._method.cells.state import Aligner

Entries = dict[str, Any]


def describe(part: CellPart) -> Entries:
    aligner = part.aligner
    return vars(part) | {
        "axes": vars(part.axes),
        "main_kind": part.main_kind and vars(part.main_kind),
        "aligner": vars(aligner) | {"mixture": vars(aligner.mixture), "mover": aligner.mover and vars(aligner.mover)},
        "terms": None if part.terms is None else [vars(kind) for kind in part.terms],
    }


def build(
    *,
    axes: Entries,
    main_kind: Entries | None,
    aligner: Entries,
    terms: list[Entries] | None,
    **entries: Any,
) -> CellPart:
    return CellPart(
        axes=Basis(**axes),
        main_kind=None if main_kind is None else MainKind(**main_kind),
        aligner=_aligner(**aligner),
        terms=None if terms is None else [GeneTerms(**kind) for kind in terms],
        **entries,
    )


def _aligner(*, mixture: Entries, mover: Entries | None, **entries: Any) -> Aligner:
    return Aligner(mixture=Mixture(**mixture), mover=None if mover is None else Mover(**mover), **entries)
