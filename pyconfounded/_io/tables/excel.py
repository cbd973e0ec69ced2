"""Excel workbooks, in and out. openpyxl is slow to import, so that waits for the first workbook."""

import warnings
import zlib
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import zip_longest
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from ..._core.messages import listed, warn
from .grid import HEAD_ROWS, Grid, check_size, find_header

MAX_ROWS, MAX_COLUMNS = 1_048_576, 16_384


def _typed(value: Any) -> str:
    return "" if value is None else str(value).removesuffix(" 00:00:00")


def _rows(path: Path, *, formulas: bool) -> list[list[Any]]:
    """The cells of the first sheet that holds anything."""
    import openpyxl

    with closing(openpyxl.load_workbook(path, read_only=True, data_only=not formulas)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs state them wrongly
        used = [sheet for sheet in book.worksheets if any(any(row) for row in sheet.iter_rows(values_only=True))]
        if len(used) > 1 and not formulas:
            warn(f"Of {path.name}, only the sheet {used[0].title!r} is used, not {listed(s.title for s in used[1:])}.")
        # A formula whose result is empty text has no value either, but has a type.
        return [["" if cell.data_type == "str" else cell.value for cell in row] for row in (used[0] if used else ())]


def read(path: Path) -> Grid:
    """Formulas give their stored results."""
    try:
        with ZipFile(path) as archive, warnings.catch_warnings():
            # Deflate packs 1,032 to 1 at most, so a larger size is damage, which reading then finds.
            check_size(path, min(sum(member.file_size for member in archive.infolist()), 1032 * path.stat().st_size))
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions that it doesn't know
            stored = _rows(path, formulas=False)
            typed = _rows(path, formulas=True) if any(None in row for row in stored) else []
    except (
        BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        OSError,
        RuntimeError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(f"{path.name} is damaged, or is no Excel workbook. Save it again as .xlsx.") from error
    for number, pair in enumerate(zip(stored, typed, strict=False), 1):
        if lost := [formula for value, formula in zip(*pair, strict=False) if value is None and formula is not None]:
            raise ValueError(
                f"{path.name}, row {number:,} has the formula {lost[0]!r} but no result. Open and save it in Excel."
            )
    rows = list(zip(*(columns := list(zip_longest(*stored))), strict=True))
    at = find_header(path, [list(map(_typed, row)) for row in rows[:HEAD_ROWS]])
    if at + 1 == len(rows):
        raise ValueError(f"{path.name} has a header but no rows under it.")
    cells = pa.array([_typed(value) for column in columns for value in column[at + 1 :]], pa.large_string())
    return Grid(path, [" ".join(_typed(name).strip().splitlines()) for name in rows[at]], cells, native=rows)


def check_fits(path: Path, height: int, width: int) -> None:
    if height >= MAX_ROWS or width > MAX_COLUMNS:
        raise ValueError(
            f"Excel holds {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns, and {path.name} needs {height + 1:,} and "
            f"{width:,}. Write .csv or .parquet instead."
        )


def write(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils.exceptions import IllegalCharacterError

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Corrected")

    def as_text(value: str) -> Any:
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # else "=..." is a formula, and "#N/A" an error
        return cell

    try:
        for row in rows:
            sheet.append([(as_text(value) if value else None) if isinstance(value, str) else value for value in row])
    except IllegalCharacterError as error:
        sheet.close()
        raise ValueError(f"Excel can't store a control character: {error!r}. Write .csv instead.") from error
    book.save(path)
