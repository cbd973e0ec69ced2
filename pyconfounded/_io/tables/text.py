"""Delimited text, in and out."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pac
import pyarrow.csv

from .grid import HEAD_ROWS, Dialect, Grid, check_size, filled, find_header, size_limit, usual_width

DELIMITERS = "\t;,| "  # the first of them wins a tie, since a comma may be a decimal mark
HEAD_BYTES = 2**19
BLOCK_BYTES = 2**25  # pyarrow pays for each column of each block, which is much in a wide table


def load(path: Path) -> bytes:
    """The file's content, unpacked, and known to be UTF-8."""
    check_size(path, path.stat().st_size)
    pieces, size, limit = [], 0, size_limit()
    try:
        with pa.input_stream(path) as stream:
            while size <= limit and (piece := stream.read(2**28)):
                pieces.append(piece)
                size += len(piece)
    except (OSError, pa.ArrowException) as error:
        raise ValueError(f"{path.name} can't be read ({error}). Check its ending, or copy it afresh.") from error
    check_size(path, size)
    data = b"".join(pieces)
    try:
        wrong = data[:1000].find(b"\0")
        data.decode()
    except UnicodeDecodeError as error:
        wrong = error.start
    if wrong >= 0:
        line = data.count(b"\n", 0, wrong) + 1
        raise ValueError(f'{path.name} is not UTF-8 text, from line {line:,}. Save it as "CSV UTF-8", or convert it.')
    return data


def lines_of(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")


def fields(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line.lstrip("\ufeff").rstrip("\r\n")], delimiter=delimiter), [])
    except csv.Error:  # a field too long to be one
        return [line]


def _head(data: bytes) -> list[str]:
    lines, rows, size = [], 0, 0
    for line in lines_of(data):
        lines.append(line)
        rows, size = rows + bool(re.match(r"\ufeff?[^#]*?\w", line)), size + len(line)
        if rows >= HEAD_ROWS or (rows > 5 and size > HEAD_BYTES):
            break
    return lines


def _sniff(path: Path, lines: list[str]) -> tuple[str, int]:
    """The delimiter and the header's line."""
    parsed = {mark: [fields(line, mark) for line in lines] for mark in DELIMITERS if any(mark in x for x in lines[1:])}
    parsed = parsed or {",": [fields(line, ",") for line in lines]}
    usual = {mark: usual_width(rows) for mark, rows in parsed.items()}
    delimiter = max(usual, key=lambda mark: (usual[mark][0] > 1) * (usual[mark][1] + (mark != " ")))
    rows, width = parsed[delimiter], usual[delimiter][0]

    def could_be_header(at: int) -> bool:
        if len(rows[at]) != width - 1 or lines[at].startswith("#"):
            return len(rows[at]) == width or (len(rows[at]) > width and not lines[at].startswith("#"))
        # R leaves out the field above the row names, but a title with a comma is as short.
        below = [cell for row in rows[at + 1 : at + 2] for cell in row[1:]]
        return width > 4 or '"' in lines[at] or any(re.fullmatch(r"[-\d.,]+", cell) for cell in below)

    return delimiter, find_header(path, [row if could_be_header(at) else [] for at, row in enumerate(rows)])


def parse(path: Path, data: bytes, header_line: int | None = None, end: int | None = None) -> Grid:
    """With `header_line`, the table is tab-separated, has its header there, and runs up to the byte `end`."""
    if header_line is None:
        delimiter, header_line = _sniff(path, _head(data))
    else:
        delimiter = "\t"
    before = [line for _, line in zip(range(header_line + 1), lines_of(data), strict=False)]
    start, end = len("".join(before).encode()), len(data) if end is None else end
    header = [name.strip() for name in fields(before[-1], delimiter)]
    rows = [row for line in _head(data[start : min(end, start + BLOCK_BYTES)].rpartition(b"\n")[0] or data[start:end])
            if filled(row := fields(line, delimiter))]  # fmt: skip
    if not rows:
        raise ValueError(f"{path.name} has a header but no rows under it.")
    width = usual_width(rows)[0]
    if width == len(header) + 1:
        header = ["", *header] if any(row[-1].strip() for row in rows) else [*header, ""]
    elif not any(header[width:]):
        header = header[:width]

    ragged = []

    def skip_blank(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f' \t"{delimiter}'):
            ragged.append(row)
        return "error" if ragged else "skip"

    names, quoted = [str(at) for at in range(len(header))], data.find(b'"', start, end) >= 0
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[start:end]),
            pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=quoted, invalid_row_handler=skip_blank),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise ValueError(f"{path.name} can't be read as a table: {str(error)[:200]}") from error
        odd = ragged[0]
        line = data.count(b"\n", 0, data.find(odd.text.encode(), start)) + 1
        raise ValueError(
            f"{path.name}, line {line:,} ({odd.text[:30]!r}) has {odd.actual_columns:,} fields, and the header has "
            f"{len(header):,}. Mend or delete that line."
        ) from None
    last = table.column(len(header) - 1)
    if quoted and (at := pac.index(pac.match_substring_regex(last, f"\n.*[{delimiter}].*\n"), True).as_py()) >= 0:
        raise ValueError(f"{path.name}, data row {at + 1:,} opens a quote that swallows later rows. Close it.")
    cells = pa.concat_arrays([chunk for column in table.columns for chunk in column.chunks])
    newline = before[-1][len(before[-1].rstrip("\r\n")) :]
    return Grid(path, header, cells, Dialect(delimiter, newline, "".join(before), data[end:].decode()))


def _large(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())


def _content(cells: pa.Array) -> pa.Buffer:
    offsets = np.frombuffer(cells.buffers()[1], np.int64)[cells.offset :]
    return cells.buffers()[2][int(offsets[0]) : int(offsets[len(cells)])]


def quote(cells: pa.Array, delimiter: str) -> pa.Array:
    content = _content(cells).to_pybytes()
    if not any(mark.encode() in content for mark in (delimiter, '"', "\n", "\r")):
        return cells
    wrapped = pac.binary_join_element_wise(
        _large('"'), pac.replace_substring(cells, '"', '""'), _large('"'), _large("")
    )
    return pac.if_else(pac.match_substring_regex(cells, f'[{delimiter}"\n\r]'), wrapped, cells)


def join(cells: pa.Array, width: int, dialect: Dialect) -> pa.Buffer:
    """Lines of text from cells that are given row after row."""
    rows = pa.LargeListArray.from_arrays(np.arange(0, len(cells) + 1, width), cells)
    lines = pac.binary_join(rows, _large(dialect.delimiter))
    return _content(pac.binary_join_element_wise(lines, _large(""), _large(dialect.newline)))


def write(path: Path, dialect: Dialect, lines: Iterable[pa.Buffer]) -> None:
    with pa.output_stream(path) as stream:
        stream.write(dialect.before.encode())
        for block in lines:
            stream.write(block)
        stream.write(dialect.after.encode())
