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
BOM = "\ufeff"
_LONE_QUOTE = r'^(#[^"]*)"([^"]*)$'  # in a comment, it opens no field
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
    except (OSError, pa.ArrowInvalid) as error:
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


def _head(data: bytes) -> list[str]:
    """The first lines as typed. Comments and blank lines don't count towards their number."""
    head, rows, size = [], 0, 0
    for line in lines_of(data):
        head.append(line)
        rows, size = rows + bool(re.match(r"[^#]*?\w", line)), size + len(line)
        if rows >= HEAD_ROWS or (rows > 5 and size > HEAD_BYTES):
            break
    return head


def _delimiter(lines: list[str]) -> str:
    """The mark that cuts the lines most evenly. csv.Sniffer takes decimal commas for it."""
    unquoted = re.sub(r'"[^"]*"', "x", "".join(lines)).splitlines()
    usual = {mark: usual_width([line.split(mark) for line in unquoted]) for mark in DELIMITERS}
    return max(usual, key=lambda mark: (usual[mark][0] > 1) * (usual[mark][1] + (mark != " ")))


def _header_row(path: Path, rows: list[list[str]], lines: list[str]) -> int:
    """`lines` has the line on which each row begins."""
    width = usual_width(rows)[0]
    # One full row after a "#" may be a header, as "#OTU ID" is; several are comments, as cBioPortal's are.
    marked = {at for at, line in enumerate(lines) if line[:1] == "#" and len(rows[at]) == width and filled(rows[at])}

    def could_be_header(at: int) -> bool:
        if lines[at].startswith("#"):
            return marked & {at - 1, at, at + 1} == {at}
        # R leaves out the field above the row names, but a title with a comma is as short.
        below = [cell for row in rows[at + 1 : at + 2] for cell in row[1:]]
        short = width > 4 or '"' in lines[at] or any(re.fullmatch(r"[-\d.,]+", cell) for cell in below)
        return len(rows[at]) >= width - short

    return find_header(path, [row if could_be_header(at) else [] for at, row in enumerate(rows)])


def parse(path: Path, data: bytes, start: int = 0, end: int | None = None) -> Grid:
    """With `start`, the table is tab-separated, and runs from its header at that byte up to the byte `end`."""
    typed, end = _head(data[start:end]), len(data) if end is None else end
    lines = [re.sub(_LONE_QUOTE, r"\1\2", line.lstrip(BOM)) for line in typed]
    delimiter = "\t" if start else _delimiter(lines)
    # A comment can be longer than the csv module lets a field be, as featureCounts' list of files is.
    reader = csv.reader(
        (line[:1] if line[:1] == "#" and delimiter not in line else line for line in lines), delimiter=delimiter
    )
    try:
        found = [(row, reader.line_num) for row in reader]
    except csv.Error as error:
        raise ValueError(f"{path.name} has a {error}. Look for a stray quote, up to line {reader.line_num}.") from error
    rows, ends = [row for row, _ in found], [end for _, end in found]
    at = 0 if start else _header_row(path, rows, [lines[first] for first in [0, *ends][:-1]])
    header, before = [" ".join(name.strip().splitlines()) for name in rows[at]], typed[: ends[at]]
    start += len("".join(before).encode())
    if not (rows := list(filter(filled, rows[at + 1 :]))):
        raise ValueError(f"{path.name} has a header but no rows under it.")
    width = usual_width(rows[:-1] or rows)[0]
    if width == len(header) + 1:
        header = ["", *header] if any(row[-1].strip() for row in rows) else [*header, ""]
    elif not any(header[width:]):
        header = header[:width]

    ragged = []

    def skip_blank(row: pyarrow.csv.InvalidRow) -> str:
        ragged.extend([row] if row.text.strip(f' \t"{delimiter}') else [])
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
        remedy = "Look for a stray quote in it" if '"' in odd.text else "Mend or delete that line"
        raise ValueError(
            f"{path.name}, line {line:,} ({odd.text[:30]!r}) has {odd.actual_columns:,} fields, and the header has "
            f"{len(header):,}. {remedy}."
        ) from None
    cells = pa.concat_arrays([chunk for column in table.columns for chunk in column.chunks])
    newline = before[-1][len(before[-1].rstrip("\r\n")) :]
    grid = Grid(path, header, cells, Dialect(delimiter, newline, data[:start].decode(), data[end:].decode()))
    if quoted and data.count(newline[-1].encode(), start, end) >= table.num_rows + data.endswith(
        newline.encode(), 0, end
    ):
        broken = pac.indices_nonzero(pac.match_substring(cells, newline[-1])).to_pylist()
        if swallowed := [at for at in broken if cells[at].as_py().count(delimiter) >= len(header) - 1]:
            place = grid.place(*divmod(swallowed[0], grid.height)[::-1])
            raise ValueError(f"{place} opens a quote that swallows later rows. Close it, or delete it.")
    return grid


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
