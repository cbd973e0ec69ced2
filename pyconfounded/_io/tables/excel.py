"""Excel workbooks, in and out. openpyxl is slow to import, so that waits for the first workbook."""

import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow as pa

from ..._runtime.messages import listed, require, warn
from ..._runtime.spelling import arg
from .grid import HEAD_ROWS, Grid, check_size, find_header

MAX_ROWS, MAX_COLUMNS = 1_048_576, 16_384
_DAMAGE = BadZipFile, zlib.error, EOFError, LookupError, OSError, RuntimeError, SyntaxError, TypeError, ValueError


def _typed(value: Any) -> str:
    return "" if value is None else str(value).removesuffix(" 00:00:00")


class Worksheet(NamedTuple):
    title: str
    first_row: int  # under the header, from 1


@contextmanager
def _opened(path: Path, *, formulas: bool = False) -> Iterator[Any]:
    import openpyxl

    try:
        with ZipFile(path) as archive:
            # Deflate packs 1,032 to 1 at most, so a larger size is damage, which reading then finds.
            check_size(path, min(sum(member.file_size for member in archive.infolist()), 1032 * path.stat().st_size))
        with (
            warnings.catch_warnings(action="ignore"),  # of styles and extensions that openpyxl doesn't know
            closing(openpyxl.load_workbook(path, read_only=True, data_only=not formulas)) as book,
        ):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs state them wrongly
            yield book
    except _DAMAGE as error:
        raise ValueError(f"{path.name} is damaged, or is no Excel workbook. Save it again as .xlsx.") from error


def _title(path: Path, asked: str | None) -> str:
    """The default is the first sheet with a table, which a cover sheet lacks."""
    with _opened(path) as book:
        sizes = {
            sheet.title: sum(cell is not None for row in islice(sheet.values, 200) for cell in row) for sheet in book
        }
        title, *others = (name for name, size in sizes.items() if size >= max(sizes.values()) / 4)
    if others and asked is None:
        warn(f"Of {path.name}, the sheet {title!r} is read, not {listed(others)}. See {arg('worksheet')}.")
    require(asked or title, list(sizes), "sheet")
    return asked or title


def _rows(path: Path, title: str, *, formulas: bool) -> list[list[Any]]:
    with _opened(path, formulas=formulas) as book:
        # A formula whose result is empty text has no value either, but has a type.
        return [["" if cell.data_type == "str" else cell.value for cell in row] for row in book[title]]


def read(path: Path, worksheet: str | None) -> Grid:
    """Formulas give their stored results."""
    stored = _rows(path, title := _title(path, worksheet), formulas=False)
    typed = _rows(path, title, formulas=True) if any(None in row for row in stored) else []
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
    return Grid(
        path, [" ".join(_typed(name).strip().splitlines()) for name in rows[at]], cells, native=Worksheet(title, at + 2)
    )


def check_fits(path: Path, height: int, width: int) -> None:
    if height >= MAX_ROWS or width > MAX_COLUMNS:
        raise ValueError(
            f"Excel holds {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns, and {path.name} needs {height + 1:,} and "
            f"{width:,}. Write .csv or .parquet instead."
        )


def write_into(grid: Grid, path: Path, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    """A copy of the grid's workbook, with these cells replaced. Formulas would lose their results, so those stay."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):
        book, results = (openpyxl.load_workbook(grid.path, data_only=is_stored) for is_stored in (False, True))
    for cell in (cell for page in book for row in page.iter_rows() for cell in row if cell.data_type == "f"):
        if (result := results[cell.parent.title][cell.coordinate]).value is not None:
            cell.value, cell.data_type = result.value, result.data_type
    sheet = book[grid.native.title]
    for row, column in zip(*np.nonzero(~np.isnan(values)), strict=True):
        sheet.cell(grid.native.first_row + rows[row], columns[column] + 1, values[row, column].item())
    book.save(path)


def write(path: Path, rows: Iterable[Sequence[Any]], title: str = "Corrected") -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils.exceptions import IllegalCharacterError

    book = Workbook(write_only=True)
    sheet = book.create_sheet(title)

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
