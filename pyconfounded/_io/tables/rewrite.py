"""Write a table back in the layout that it came in."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pac

from . import excel, numbers, parquet, text
from .grid import Dialect
from .numbers import Numbers
from .table import Table, ending

BLOCK_CELLS = 2**19


def check(table: Table, path: Path) -> None:
    """Refuse now what `write` couldn't do."""
    own = table.grid.dialect is not None and ending(path) == ending(table.grid.path)
    packed = ending(path) != path.suffix.lower()
    if not (own or ending(path) in (".csv", ".tsv", ".txt", *(() if packed else (".xlsx", ".parquet")))):
        raise ValueError(f"Can't write {path.name}. Choose .csv, .tsv, .xlsx, .parquet, .h5ad or .zarr.")
    if ending(path) == ".xlsx":
        excel.check_fits(path, table.grid.height, len(table.grid.header))


def write(table: Table, path: Path, corrected: np.ndarray) -> None:
    """Write samples x genes values in place of the table's own. All else stays as it was typed."""
    new = corrected.T if table.layout.genes_in_rows else corrected
    if table.places is not None:
        new = corrected[table.places][:, None]
    if ending(path) == ".xlsx" and isinstance(table.grid.native, excel.Worksheet):
        excel.write_into(table.grid, path, table.layout.rows, table.layout.columns, new)
    elif ending(path) == ".xlsx":
        excel.write(path, _excel_rows(table, new))
    elif ending(path) == ".parquet":
        _write_parquet(table, path, new)
    else:
        dialect, grid = table.grid.dialect, table.grid
        decimal = table.decimal if dialect else "."
        if dialect is None or ending(path) != ending(grid.path):
            dialect = Dialect("\t" if ending(path) != ".csv" else "," if decimal == "." else ";")
            header = text.quote(pa.array(grid.header, pa.large_string()), dialect.delimiter)
            dialect.before = text.join(header, len(header), dialect).to_pybytes().decode()
        text.write(path, dialect, _lines(table, new, dialect, decimal))


def _lines(table: Table, new: np.ndarray, dialect: Dialect, decimal: str) -> Iterator[pa.Buffer]:
    grid, rows, width = table.grid, table.layout.rows, len(table.grid.header)
    step = max(1, BLOCK_CELLS // width)

    def lines_from(start: int) -> pa.Buffer:
        block = np.arange(start, min(start + step, grid.height))
        part = slice(*np.searchsorted(rows, [start, start + step]))
        values = np.ascontiguousarray(new[part])
        changed = (values != table.values[part]) & ~np.isnan(values)
        replaced = np.zeros((len(block), width), bool)
        replaced[np.ix_(rows[part] - start, table.layout.columns)] = changed
        row, column = np.nonzero(~replaced)
        cells = pa.concat_arrays(
            [numbers.as_text(values[changed], decimal), grid.cells.take(column * grid.height + row + start)]
        )
        flat = replaced.ravel()
        order = np.where(flat, flat.cumsum() - 1, changed.sum() + (~flat).cumsum() - 1)
        return text.join(text.quote(cells, dialect.delimiter).take(order), width, dialect)

    with ThreadPoolExecutor(min(pa.cpu_count(), 8)) as threads:
        yield from threads.map(lines_from, range(0, grid.height, step))


def _excel_rows(table: Table, new: np.ndarray) -> Iterator[Sequence[Any]]:
    grid, where = table.grid, {row: at for at, row in enumerate(table.layout.rows)}
    yield grid.header
    for row in range(grid.height):
        typed = grid.cells.take(grid.positions([row], range(len(grid.header)))[0])
        cells = np.array(typed.to_pylist(), object)
        if row in where:
            known = ~np.isnan(values := new[where[row]])
            cells[table.layout.columns[known]] = values[known].tolist()
        yield list(cells)


def _write_parquet(table: Table, path: Path, new: np.ndarray) -> None:
    grid, layout = table.grid, table.layout
    native = grid.native if isinstance(grid.native, pa.Table) else None
    columns = (
        native.columns
        if native
        else [grid.cells[at : at + grid.height] for at in grid.positions([0], range(len(grid.header)))[0]]
    )
    found = Numbers.of(grid, table.decimal) if len(layout.rows) < grid.height else None
    for at, values in zip(layout.columns, new.T, strict=True):
        if found is None:
            columns[at] = pa.array(values)
        elif (found.kinds[:, at] >= numbers.TEXT).any():
            rows = pa.array(np.isin(np.arange(grid.height), layout.rows))
            columns[at] = pac.replace_with_mask(columns[at].cast(pa.large_string()), rows, numbers.as_text(values, "."))
        else:
            found.values[layout.rows, at] = values
            columns[at] = pa.array(found.values[:, at])
    parquet.write(path, native.column_names if native else grid.header, columns, native)
