"""Describe the data once. What the user says comes first, then the call and the object, and only then the values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from .._matrix.values import Matrix, dense_rows, detected_genes
from .._runtime.spelling import arg
from .families import Counts, Fractions, Linear, Logs, Scores
from .kind import FEW_ROWS, MANY_ROWS, kind_of
from .profile import LEAST_INTENSITY, NOT_LOGGED, WHOLE, Profile, least_value, row_total, tail
from .scale import Scale, first_of

FAMILIES: dict[str, type[Scale]] = {family.name: family for family in (Counts, Linear, Fractions, Logs)}
BASES = {"log2": 2.0, "log10": 10.0, "log1p": math.e}
USUAL_BASES = {"cells": math.e, "bulk": 2.0}
NOUNS = {"cells": "cells", "bulk": "bulk samples"}
TELLING = 1000, 2**22  # the most rows, and values, that are read
LINEAR_TAIL = 4.0  # logs of any kind have a shorter one
SAID = "you said so"


@dataclass(frozen=True)
class Claim:
    """What the user, the call or the object says of the data."""

    reason: str
    kind: str = "auto"
    scale: str = "auto"
    is_weak: bool = False  # it gives way to a question, if there are very many rows that look otherwise
    is_of_class: bool = False  # a class for cells also serves a small bulk study, for its place for an embedding
    is_embedding: bool = False
    has_readings: bool = False  # of an instrument, whose whole numbers are no counts unless they start at 1


@dataclass
class Description:
    kind: str
    kind_reason: str
    scale: Scale
    scale_reason: str
    is_in_doubt: bool = False  # both kinds fit

    def __str__(self) -> str:
        sizes = " They are divided by the given size factors." * (self.scale.usual_factor is not None)
        return (
            f"The rows are taken as {NOUNS[self.kind]}, since {self.kind_reason}. "
            f"The values are taken as {self.scale}, since {self.scale_reason}.{sizes}"
        )

    @property
    def is_cells(self) -> bool:
        return self.kind == "cells"

    @property
    def scale_name(self) -> str:
        """The choice of `scale` that gives this one."""
        names = {base: name for name, base in BASES.items()}
        return names[self.scale.base] if type(self.scale) is Logs else self.scale.name

    def check_certain(self) -> None:
        if self.is_in_doubt:
            raise ValueError(
                f"The rows could be cells or bulk samples, as {self.kind_reason}. Taken for the wrong one, they would "
                f"keep their batch effect or lose biology. Give {arg('kind', 'cells')} or {arg('kind', 'bulk')}."
            )

    def with_size_factors(self, factors: pd.DataFrame) -> "Description":
        """They have one column, or none."""
        if not (factors.shape[1] and self.scale.has_sizes):
            return self
        return replace(self, scale=replace(self.scale, usual_factor=float(factors.iloc[:, 0].median())))


def telling_rows(shape: tuple[int, ...]) -> np.ndarray:
    count = max(min(TELLING[0], TELLING[1] // shape[1]), 2)
    return np.unique(np.linspace(0, shape[0] - 1, count).astype(int))


def describe(matrix: Matrix, claims: Sequence[Claim], *, rows: int, genes: pd.Index | None = None) -> Description:
    """`matrix` has some of the data's `rows`, in memory. The claims come in their order of rank."""
    some = matrix[telling_rows(matrix.shape)]
    some = dense_rows(some[:, detected_genes(some)], slice(None))
    scale, base, scale_reason = _scale_of(matrix, some, claims)
    scale_reason += '; a zero means "not measured"' * bool(scale.zero_is_missing and (some == 0).any())
    seen, reason = kind_of(some, replace(scale, base=base or math.e), rows, genes)
    can_be_cells = rows > FEW_ROWS or scale.floor_in().at_zero
    claim = next((claim for claim in claims if claim.kind != "auto" and (can_be_cells or not claim.is_of_class)), None)
    kind, is_in_doubt = seen or "cells", seen is None
    if claim is not None:
        kind, is_in_doubt = claim.kind, claim.is_weak and seen == "cells" and rows >= MANY_ROWS
        other = f", though {reason}" * (seen not in (None, kind) and claim.reason != SAID and not claim.is_embedding)
        reason = claim.reason + other
    if (claim is None or other) and not is_in_doubt:
        reason += f" (if not, give {arg('kind', 'bulk' if kind == 'cells' else 'cells')})"
    return Description(kind, reason, replace(scale, base=base or USUAL_BASES[kind]), scale_reason, is_in_doubt)


def _scale_of(matrix: Matrix, some: np.ndarray, claims: Sequence[Claim]) -> tuple[Scale, float | None, str]:
    """With the base of logs, if anything tells it. An object's word may be out of date, so the values must fit it."""
    seen = Profile.of(matrix)
    if any(claim.is_embedding for claim in claims):  # its far values are rare cell types
        return Scores(profile=seen), 2.0, "they are an embedding"
    family, reason = _family_of(matrix, some, seen, has_readings=any(claim.has_readings for claim in claims))
    base = None if seen.base == NOT_LOGGED else seen.base
    for claim in (claim for claim in claims if claim.scale != "auto"):
        claimed = FAMILIES.get(claim.scale, Logs)
        fault = first_of(claimed.misfits(seen))
        if claim.reason == SAID and fault:
            raise ValueError(
                f"The matrix {fault}, so its scale can't be {claim.scale}. Use {arg('scale', family.name)}."
            )
        is_unlogged = seen.large or not seen.fractional or seen.base == NOT_LOGGED
        if claim.reason == SAID or not (fault or (claimed is Logs and (is_unlogged or family is Scores))):
            family, reason = family if issubclass(family, claimed) else claimed, claim.reason
            base = BASES.get(claim.scale, base) if claim.reason == SAID else base or BASES.get(claim.scale)
            break
    base = 2.0 if family is Scores else base  # so that a test gives their differences as they are
    if family is Logs and base is None:
        reason += f"; that base is the usual one, and {arg('scale')} names another"
    return family.fit(matrix, seen), base, reason


def _family_of(matrix: Matrix, some: np.ndarray, seen: Profile, *, has_readings: bool) -> tuple[type[Scale], str]:
    """docs/python.md gives the rules."""
    if seen.negative > WHOLE and pd.Series.div(*_moments(some, seen)).abs().median() < 0.5:
        return Scores, "each gene is centred"
    if seen.negative:
        return Logs, "some are negative"
    if not seen.fractional or (seen.large and seen.fractional < 1 - WHOLE):
        if least_value(matrix) >= (2 if has_readings else LEAST_INTENSITY):
            return Linear, "they are whole numbers, but none is small"
        return Counts, "they are whole numbers"
    if seen.top <= 1 or (seen.top <= 100 and (seen.large > 0.05 or np.isclose(row_total(matrix), 100, rtol=1e-3))):
        return Fractions, f"none is over {1 if seen.top <= 1 else 100}"
    if seen.large:
        return Linear, "some are too large for logs"
    if seen.base == NOT_LOGGED:
        return Linear, "each row's least values stand as one count to two"
    if seen.base is None and tail(some) > LINEAR_TAIL and _spread_follows_level(*_moments(some, seen)):
        return Linear, "a gene's spread grows with its level"
    return Logs, "they are small, and not whole"


def _moments(some: np.ndarray, seen: Profile) -> tuple[pd.Series, pd.Series]:
    """Each gene's mean and SD."""
    frame = pd.DataFrame(some).where(lambda values: (values >= seen.low) & (values <= seen.high) | (values == 0))
    return frame.mean(), frame.std()


def _spread_follows_level(means: pd.Series, sds: pd.Series) -> bool:
    """Among the higher genes, the SD of linear values is in proportion to the mean. That of logs is level."""
    is_high = (means >= means.median()) & (means > 0) & (sds > 0)
    return bool(means[is_high].nunique() > 2 and np.polyfit(np.log(means[is_high]), np.log(sds[is_high]), 1)[0] > 0.75)
