"""Tables whose format states their layout: GCT and GEO series matrices."""

import csv
from codecs import BOM_UTF8
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from . import text
from .grid import Grid
from .layout import Layout
from .numbers import Numbers


def is_gct(data: bytes) -> bool:
    return data.removeprefix(BOM_UTF8)[:4] in (b"#1.2", b"#1.3")


def is_geo(data: bytes) -> bool:
    return data[:20].removeprefix(BOM_UTF8).startswith((b"!Series_", b"!Sample_"))


def read_gct(path: Path, data: bytes) -> Grid:
    return text.parse(path, data, len("".join(islice(text.lines_of(data), 2)).encode()))


def gct_layout(grid: Grid, rows: np.ndarray, data: bytes) -> Layout:
    version, counts = (line.split() for line in islice(text.lines_of(data), 2))
    sizes = [int(count) for count in counts if count.isdecimal()] + [1, 0] * version[0].endswith("2")
    width = len(grid.header) - next(at for at, name in enumerate([*grid.header[::-1], "id"]) if name)
    if len(sizes) != 4 or (sizes[0] + sizes[3], 1 + sizes[1] + sizes[2]) != (len(rows), width):
        raise ValueError(
            f"Line 2 of {grid.path.name} gives the sizes {' '.join(counts)}, which don't fit its {len(rows):,} rows "
            f"and {width:,} columns. If the file is whole, mend that line."
        )
    across, down = 1 + sizes[2], sizes[3]
    return Layout(True, rows[down:], np.arange(across, width), 0, rows[:down], np.arange(1, across))


def read_geo(path: Path, data: bytes) -> tuple[Grid, pd.DataFrame]:
    """The table, and the `!Sample_` lines with a column per kind of characteristic."""
    begin, end = (data.find(b"!series_matrix_table_" + word) for word in (b"begin", b"end"))
    if begin < 0 or end < 0:
        raise ValueError(f"{path.name} is cut short: its table has no end. Download it again.")
    typed = text.lines_of(data[:begin].removeprefix(BOM_UTF8))
    lines = list(csv.reader((line for line in typed if line.startswith(("!Sample_", "!Series_supp"))), "excel-tab"))
    if len(data[begin:end].strip().splitlines()) < 3:
        files = [line[1] for line in lines if line[1:] and line[0] == "!Series_supplementary_file"]
        raise ValueError(
            f"{path.name} describes the samples, but its table is empty, as GEO's are for RNA-seq. The counts are in "
            f"the series' supplementary files{f', such as {files[0]}' if files else ''}. Read those instead."
        )
    grid = text.parse(path, data, begin + len(next(text.lines_of(data[begin:end]))), end)
    count, columns = len(grid.header) - 1, dict[str, list[str]]()
    for key, *values in (line for line in lines if line[0].startswith("!Sample_")):
        for sample, value in enumerate(values[:count]):
            name, colon, rest = value.partition(":")
            name, value = (name.strip(), rest) if colon and "characteristics" in key else (key[8:], value)
            if value.strip():
                column = columns.setdefault(name, [""] * count)
                column[sample] = "; ".join(filter(None, (column[sample], value.strip())))
    if not columns:
        return grid, pd.DataFrame(index=range(count))
    described = Grid(
        path, list(columns), pa.array([v for column in columns.values() for v in column], pa.large_string())
    )
    numbers, rows = Numbers.of(described, None), np.arange(count)
    return grid, pd.DataFrame(
        {name: numbers.column(described, rows, np.array([at])) for at, name in enumerate(columns)}
    )
