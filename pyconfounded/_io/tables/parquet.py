"""Parquet files, in and out."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ..._runtime.messages import one_line
from .grid import BYTES_PER_CELL, Grid, check_size


def read(path: Path) -> Grid:
    """A pandas index comes first, as it would in a CSV."""
    try:
        shape = pq.read_metadata(path)
        check_size(path, shape.num_rows * shape.num_columns * BYTES_PER_CELL)
        table = pq.ParquetFile(path, page_checksum_verification=True).read()
        table.validate(full=True)
        index = [
            name for name in (table.schema.pandas_metadata or {}).get("index_columns", []) if isinstance(name, str)
        ]
        table = table.select([*index, *(at for at, name in enumerate(table.column_names) if name not in index)])
        cells = [chunk.cast(pa.large_string()).fill_null("") for column in table.columns for chunk in column.chunks]
    except (pa.ArrowNotImplementedError, LookupError, OSError, TypeError, ValueError) as error:
        raise ValueError(f"{path.name} is damaged, or is no flat Parquet table: {one_line(error)}") from error
    if not table.num_rows:
        raise ValueError(f"{path.name} has a header but no rows under it.")
    header = ["" if name.startswith("__index_level_") else name.strip() for name in table.column_names]
    floats = [at for at, kind in enumerate(table.schema.types) if pa.types.is_floating(kind)]
    return Grid(path, header, pa.concat_arrays(cells), native=table, floats=floats)


def write(path: Path, names: list[str], columns: list[pa.Array], like: object) -> None:
    metadata = like.schema.metadata if isinstance(like, pa.Table) else None
    if metadata and isinstance(like, pa.Table) and (described := like.schema.pandas_metadata):
        kinds = zip(like.column_names, like.columns, columns, strict=True)
        changed = {name for name, old, new in kinds if old.type != new.type}
        described["columns"] = [column for column in described["columns"] if column["field_name"] not in changed]
        metadata = metadata | {b"pandas": json.dumps(described)}
    pq.write_table(pa.Table.from_arrays(columns, names, metadata=metadata), path)
