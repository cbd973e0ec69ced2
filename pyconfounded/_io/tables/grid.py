"""A table's cells as typed, whatever file they came from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..._matrix.memory import free_memory

MEMORY_PER_BYTE = 8  # a table's text is held with its cells, its numbers and their correction
BYTES_PER_CELL = 12  # of text, for a table that is stored otherwise
HEAD_ROWS = 40


@dataclass
class Dialect:
    delimiter: str = ","
    newline: str = "\n"
    before: str = ""  # all that precedes the first row, the header included
    after: str = ""


@dataclass
class Grid:
    path: Path
    header: list[str]
    cells: pa.Array  # text, column after column
    dialect: Dialect | None = None  # of a text file
    native: Any = None  # what Excel or Parquet held, with its types
    floats: list[int] = field(default_factory=list)  # columns that the file itself calls floats

    @property
    def height(self) -> int:
        return len(self.cells) // len(self.header)

    def positions(self, rows: Any, columns: Any) -> np.ndarray:
        """Rows x columns positions in `cells`."""
        return np.asarray(columns, np.int64) * self.height + np.asarray(rows, np.int64)[:, None]

    def text(self, rows: Any, columns: Any) -> np.ndarray:
        """Rows x columns of text, without the spaces around it."""
        at = self.positions(rows, columns)
        return np.array([cell.strip() for cell in self.cells.take(at.ravel()).to_pylist()], object).reshape(at.shape)

    def place(self, row: int, column: int) -> str:
        name = self.text([row], [0]).item()
        return f"{self.path.name}, column {self.header[column]!r}, data row {row + 1:,} ({name[:40]!r})"


def check_size(path: Path, size: int) -> None:
    if size > (limit := size_limit()):
        raise MemoryError(
            f"{path.name} holds more than {limit / 2**30:.3g} GiB of text, the most that fits in the free memory as a "
            "table. Store it as h5ad or Zarr, which are streamed."
        )


def size_limit() -> int:
    return free_memory() // MEMORY_PER_BYTE


def usual_width(rows: Sequence[Sequence[str]]) -> tuple[int, float]:
    """The commonest number of fields in the later half of the rows, and its share there."""
    widths = [len(row) for row in rows if any(cell.strip() for cell in row)] or [0]
    later = widths[len(widths) // 2 :]
    width, count = Counter(reversed(later)).most_common(1)[0]
    return width, count / len(later)


def filled(row: Sequence[str]) -> int:
    """The first cell of a header may be blank."""
    rest = sum(map(bool, map(str.strip, row[1:])))
    return rest + 1 if rest else 0


def find_header(path: Path, rows: Sequence[Sequence[str]]) -> int:
    """The first row that is nearly as full as any. What precedes it is a title, or the upper row of a header."""
    counts = [filled(row) for row in rows]
    if not any(counts):
        raise ValueError(f"{path.name} holds no table. It needs a header, and at least two columns.")
    at = next(at for at, count in enumerate(counts) if count > 0.6 * max(counts))
    upper, lower = ({cell.strip() for cell in row[1:]} - {""} for row in [*rows, []][at : at + 2])
    is_header = len(upper) < len(lower) == max(counts) - 1 and not any(cell[0] in "+-.0123456789" for cell in lower)
    return at + is_header
