"""Which cells are numbers, and what numbers."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pac

from ..._runtime.spelling import arg
from .grid import Grid

PLAIN, POINT, COMMA, MISSING, BLANK, TEXT, ODD = range(7)  # the last is text like a number, as 1,204.5
PIECE = 2**17
_MISSING = pa.array(["na", "nan", "n/a", "#n/a", "<na>", "null", "none"], pa.large_string())
_NUMBER = r"^[-+]?((\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|[iI]nf)$"
_ODD = r"^([-+]?\d{1,3}([,.' \x{a0}\x{202f}]\d{3})+([.,]\d+)?|[<>] ?[\d.,]+|[\d.,]+ ?%)$"


def _grouped(mark: str, rest: str = "") -> str:
    return rf"^[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+{rest}$"


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def _carefully(cells: pa.Array, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
    cells = pac.replace_substring(pac.utf8_trim_whitespace(cells), "\N{MINUS SIGN}", "-")
    if decimal:
        other = "." if decimal == "," else ","
        grouped = pac.match_substring_regex(cells, _grouped(other, rf"(\{decimal}\d*)?"))
        cells = pac.if_else(grouped, pac.replace_substring(cells, other, ""), cells)
    number = pac.match_substring_regex(cells, _NUMBER)
    values = pac.if_else(number, pac.replace_substring(cells, ",", "."), None).cast(pa.float64())
    tests = {
        BLANK: pac.equal(pac.binary_length(cells), 0),
        MISSING: pac.is_in(pac.utf8_lower(cells), _MISSING),
        ODD: pac.and_not(pac.match_substring_regex(cells, _ODD), number),
        TEXT: pac.invert(number),
        COMMA: pac.match_substring(cells, ","),
        POINT: pac.match_substring(cells, "."),
    }
    return _mask(values), np.select(list(map(_mask, tests.values())), list(tests), PLAIN)


def _quickly(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    values = cells.cast(pa.float64()).to_numpy()
    kinds = (values != np.floor(values)).view(np.uint8)
    if len(whole := np.flatnonzero(kinds == PLAIN)):
        kinds[whole] = _mask(pac.match_substring(cells.take(whole), "."))
    kinds[np.isnan(values)] = MISSING
    return values, kinds


@dataclass
class Numbers:
    """Rows x columns of a grid: each cell's value, or NaN, and how it was typed."""

    values: np.ndarray
    kinds: np.ndarray

    @classmethod
    def of(cls, grid: Grid, decimal: str | None) -> "Numbers":
        values, kinds = np.empty(len(grid.cells)), np.empty(len(grid.cells), np.uint8)

        def fill(start: int) -> None:
            part = slice(start, start + PIECE)
            try:
                found = _carefully(grid.cells[part], decimal) if decimal else _quickly(grid.cells[part])
            except pa.ArrowInvalid:
                found = _carefully(grid.cells[part], decimal)
            values[part], kinds[part] = found

        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            list(threads.map(fill, range(0, len(values), PIECE)))
        return cls(*(flat.reshape(len(grid.header), -1).T for flat in (values, kinds)))

    def column(self, grid: Grid, rows: np.ndarray, columns: np.ndarray) -> pd.Series:
        """One row or column of metadata: numbers if that loses nothing, and else text, where "NA" is a label."""
        text, values, kinds = grid.text(rows, columns), *(a[np.ix_(rows, columns)] for a in (self.values, self.kinds))
        return as_metadata(text.ravel(), values.ravel(), kinds.ravel())


def as_metadata(text: np.ndarray, values: np.ndarray, kinds: np.ndarray) -> pd.Series:
    typed, number = pd.Series(text, dtype=object), kinds < MISSING
    same = typed[number].nunique() == len(np.unique(values[number])) and not typed.str.match(r"[-+]?0\d|\d{16}").any()
    if same and number.any() and not (kinds >= TEXT).any():
        return pd.Series(values.astype(np.int64) if (values == values.clip(-(2**53), 2**53) // 1).all() else values)
    return typed.mask(kinds == BLANK).astype("category")


def decimal_mark(grid: Grid, kinds: np.ndarray, rows: np.ndarray, columns: np.ndarray, asked: str | None) -> str:
    """The decimal mark of the values, whose `kinds` lie at these rows and columns. Refuse what could be misread."""

    def first(kind: int) -> str:
        row, column = np.unravel_index((kinds == kind).argmax(), kinds.shape)
        return f"{grid.place(rows[row], columns[column])} holds {grid.text([rows[row]], [columns[column]]).item()!r}"

    if (worst := kinds.max()) >= TEXT:
        raise ValueError(
            f"{first(worst)}, which is no number. Mend it, leave it empty if it is missing, or name the column with "
            f"{arg('metadata')}. If thousands are separated, give {arg('decimal')}."
        )
    used = {mark: kind for mark, kind in ((".", POINT), (",", COMMA)) if (kinds == kind).any()}
    if len(wrong := used.keys() - {asked}) > (asked is None):
        raise ValueError(f"{first(used[min(wrong)])}, but other values have another decimal mark. Use one throughout.")
    if asked or not used:
        return asked or ("," if grid.dialect and grid.dialect.delimiter == ";" else ".")
    ((mark, kind),) = used.items()
    delimiter = grid.dialect.delimiter if grid.dialect else ","
    # Where commas part the fields, points mark decimals. Elsewhere, many plain numbers are a sign of counts.
    if mark == "," if delimiter == "," else (kinds == PLAIN).mean() > 0.05:
        marked = grid.cells.take(grid.positions(rows, columns)[kinds == kind])
        if pac.all(pac.match_substring_regex(pac.utf8_trim_whitespace(marked), _grouped(mark))).as_py():
            raise ValueError(
                f"{first(kind)}, where {mark!r} may mark decimals or thousands. Give the decimal mark with "
                f"{arg('decimal')}."
            )
    return mark


def as_text(values: np.ndarray, decimal: str) -> pa.Array:
    """Whole numbers as they are, and the rest to the digits that float32 has."""
    whole = values.dtype.kind != "f" or bool(((values == np.floor(values)) & (np.abs(values) < 2**53)).all())
    cells = pa.array(values.astype(np.int64 if whole else np.float32)).cast(pa.large_string())
    return cells if decimal == "." else pac.replace_substring(cells, ".", decimal)
