"""Format 3's entries for mapping."""

from typing import Any

from .._method.basis import Basis
from .._method.cells.model import MainKind
from .._method.cells.sums import Sums
from .._method.mapping.bulk import BulkReference
from .._method.mapping.cells import CellReference
from .._method.mapping.reference import Reference

Entries = dict[str, Any]


def describe(reference: Reference) -> Entries:
    summary = reference.summary
    entries = vars(summary) | {"left": reference.left}
    if isinstance(summary, BulkReference):
        return entries | {"kind": "bulk_reference", "basis": vars(summary.basis)}
    main_kind = summary.main_kind and vars(summary.main_kind)
    return entries | {
        "kind": "cell_reference",
        "axes": vars(summary.axes),
        "main_kind": main_kind,
        "sums": vars(summary.sums),
    }


def _bulk(*, left: float | None, basis: Entries, **entries: Any) -> Reference:
    return Reference(BulkReference(basis=Basis(**basis), **entries), left)


def _cells(*, left: float | None, axes: Entries, main_kind: Entries | None, sums: Entries, **entries: Any) -> Reference:
    kind = None if main_kind is None else MainKind(**main_kind)
    return Reference(CellReference(axes=Basis(**axes), main_kind=kind, sums=Sums(**sums), **entries), left)


BUILDERS = {"bulk_reference": _bulk, "cell_reference": _cells}
