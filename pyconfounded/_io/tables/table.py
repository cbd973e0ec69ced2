"""A table of expression, as an AnnData."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from anndata import AnnData

from ..._runtime.messages import listed, log
from ..._runtime.spelling import arg
from . import excel, long, numbers, parquet, standards, text
from .grid import Grid
from .layout import Layout, Roles, Survey, check_gene_names
from .numbers import Numbers
from .sheet import Sheet, frame


def ending(path: Path) -> str:
    """The ending that names the format, under any that names a compression."""
    return (path.with_suffix("") if path.suffix in (".gz", ".bz2") else path).suffix.lower()


def _reader(path: Path, worksheet: str | None = None) -> Callable[[Path], Grid] | None:
    """The reader of a format that is not text."""
    if ending(path) in (".xls", ".ods", ".numbers", ".rds", ".rdata", ".zip", ".loom", ".mtx"):
        raise ValueError(f"Confounded can't read {path.name}. Save it as .csv, .xlsx or .h5ad, or give a 10x folder.")
    if ending(path) in (".xlsx", ".xlsm"):
        return partial(excel.read, worksheet=worksheet)
    if worksheet is not None:
        raise ValueError(f"{path.name} is no workbook, so leave out {arg('worksheet')}.")
    return parquet.read if ending(path) == ".parquet" else None


def read_grid(path: Path) -> Grid:
    return reader(path) if (reader := _reader(path)) else text.parse(path, text.load(path))


def _lay_out(survey: Survey, sheet: Sheet | None) -> Layout:
    header, asked = survey.grid.header, survey.roles.genes_in
    across = sheet.knows(header) if sheet else np.zeros(len(header), bool)
    # The sheet's ids may be in any of the leading columns, or of those that are titled as ids.
    places = dict.fromkeys([survey.first, *np.flatnonzero(survey.titled).tolist()[:9]] if sheet else [])
    down = {at: sheet.knows(survey.text(at)).mean() for at in places if sheet}
    share, most = across[1:].mean(), max(down.values(), default=0)
    if not asked and share == most > 0:
        raise ValueError(
            f"The sample sheet's ids fit both the rows and the columns. Say where the genes are with {arg('genes_in')}."
        )
    if not (asked == "rows" if asked else share > most if share or most else survey.genes_in_rows()):
        survey.first = max(down, key=down.__getitem__, default=survey.first)
        return survey.tidy()
    if across[survey.first] and not survey.titled[survey.first]:
        name = header[survey.first]
        raise ValueError(f"{survey.grid.path.name} begins with the sample {name!r}. Put the gene names before it.")
    if sheet and share:
        sheet.refuse_misspelt(header, survey.grid.path.name)
    return survey.with_genes_in_rows(across if share else None)


def _survey(path: Path, roles: Roles, sheet: Sheet | None) -> tuple[Grid, Numbers, Layout, pd.DataFrame | None]:
    """The cells, their layout, and any description of the samples that lies outside them."""
    reader, described = _reader(path, roles.worksheet), None
    data = b"" if reader else text.load(path)
    if standards.is_geo(data):
        grid, described = standards.read_geo(path, data)
        roles = replace(roles, genes_in="rows")
    else:
        grid = reader(path) if reader else (standards.read_gct if standards.is_gct(data) else text.parse)(path, data)
    found = Numbers.of(grid, roles.decimal)
    rows = np.flatnonzero((found.kinds != numbers.BLANK).any(axis=1))
    if roles.long:
        *keys, value = long.long_columns(grid, roles.long, rows)
        others = np.setdiff1d(np.flatnonzero(grid.header), [*keys, value])
        return grid, found, Layout(False, rows, np.array([value]), keys[0], rows[:0], others), None
    if not standards.is_gct(data):
        if not roles.genes:
            long.refuse_if_long(grid, found, rows)
        return grid, found, _lay_out(Survey(grid, found, roles), sheet), described
    if roles.genes or roles.metadata or roles.genes_in == "columns":
        raise ValueError(f"{path.name} is a GCT file, which says itself what is a gene. Name no genes or metadata.")
    return grid, found, standards.gct_layout(grid, rows, data), None


def _axis(names: Any, name: str | None, metadata: pd.DataFrame) -> pd.DataFrame:
    index = pd.Index(names, dtype=object, name=name if name and name not in metadata and "/" not in name else None)
    return metadata.set_axis(index) if len(metadata.columns) else pd.DataFrame(index=index)


@dataclass
class Table:
    grid: Grid
    layout: Layout
    decimal: str
    values: np.ndarray  # as they lie in the file
    places: tuple[np.ndarray, np.ndarray] | None = None  # of a long table: each row's sample and gene

    @classmethod
    def read(cls, path: Path, roles: Roles, sheet: Sheet | None) -> tuple["Table", AnnData]:
        grid, found, layout, described = _survey(path, roles, sheet)
        rows, columns, header = layout.rows, layout.columns, np.array(grid.header, object)
        values, kinds = (cells.T[columns].T for cells in (found.values, found.kinds))
        if len(rows) < grid.height:
            values, kinds = values[rows], kinds[rows]
        decimal = numbers.decimal_mark(grid, kinds, rows, columns, roles.decimal)
        if (kinds == numbers.PLAIN).all() and np.abs(values).max() < 2**53 and (values % 1 == 0).all():
            values = values.astype(np.int64)

        names = grid.text(rows, [layout.names])[:, 0] if layout.names is not None else (rows + 1).astype(str)
        beside = [found.column(grid, rows, np.array([at])) for at in layout.other_columns]
        beside_names = [header[at] or f"column {at + 1}" for at in layout.other_columns]
        down = _axis(names, None if layout.names is None else header[layout.names], frame(grid, beside_names, beside))
        if roles.long:
            return cls(grid, layout, decimal, values)._pivoted(down, long.long_columns(grid, roles.long, rows)[1])
        # Genes that the user left out are passed through, but describe no sample.
        other_rows = layout.other_rows[: 0 if roles.genes else None]
        above = [found.column(grid, np.array([at]), columns) for at in other_rows]
        metadata = frame(grid, list(grid.text(other_rows, [layout.names or 0])[:, 0]), above)
        if described is not None:
            metadata = pd.concat([metadata, described.iloc[columns - 1].reset_index(drop=True)], axis=1)
        across = _axis(header[columns], None, metadata)
        obs, var = (across, down) if layout.genes_in_rows else (down, across)
        check_gene_names(grid, list(var.index))
        left_out = list(grid.text(layout.other_rows[len(other_rows) :], [layout.names or 0])[:, 0])
        notes = {"Metadata": list(obs), "Gene notes": list(var), "Left as they are": left_out}
        log.info(
            f"{path.name}: {len(obs):,} samples ({listed(obs.index, 2)}) and, in "
            f"{'rows' if layout.genes_in_rows else 'columns'}, {len(var):,} genes ({listed(var.index, 4)})."
            + "".join(f" {what}: {listed(names, 12)}." for what, names in notes.items() if names)
        )
        with warnings.catch_warnings(action="ignore"):  # of names that repeat, which work by position
            adata = AnnData(values.T if layout.genes_in_rows else values, obs, var)
        return cls(grid, layout, decimal, values), adata

    def _pivoted(self, rows: pd.DataFrame, gene_column: int) -> tuple["Table", AnnData]:
        """`rows` has the table's other columns, by sample. A pair without a row is a missing value."""
        grid = self.grid
        sample, obs = long.axis_of(rows.index.to_numpy(), rows)
        gene, var = long.axis_of(grid.text(self.layout.rows, [gene_column])[:, 0], rows.drop(columns=list(obs)))
        if (twice := pd.MultiIndex.from_arrays([sample, gene]).duplicated()).any():
            raise ValueError(
                f"{grid.path.name} has two rows for {obs.index[sample[twice][0]]!r} and {var.index[gene[twice][0]]!r}. "
                f"Keep one, or name a column with unique ids in {arg('long')}."
            )
        check_gene_names(grid, list(var.index))
        values = np.full((len(obs), len(var)), np.nan)
        values[sample, gene] = self.values[:, 0]
        log.info(f"{grid.path.name}: {len(obs):,} samples and {len(var):,} genes. Metadata: {listed(obs, 12)}.")
        return replace(self, places=(sample, gene)), AnnData(values, obs, var)

    @classmethod
    def tidy(cls, path: Path, obs: pd.DataFrame, genes: pd.Index) -> "Table":
        """A table still without values, for data that came in no table."""
        labels = [obs.index, *(column for _, column in obs.items())]
        typed = ["" if pd.isna(value) else str(value) for column in labels for value in column]
        blank = pa.repeat(pa.scalar("", pa.large_string()), len(obs) * len(genes))
        header = [str(obs.index.name or "sample"), *map(str, obs), *map(str, genes)]
        grid = Grid(path, header, pa.concat_arrays([pa.array(typed, pa.large_string()), blank]))
        columns, none = np.arange(len(labels), len(header)), np.arange(0)
        layout = Layout(False, np.arange(len(obs)), columns, 0, none, np.arange(1, len(labels)))
        return cls(grid, layout, ".", np.full((len(obs), len(genes)), np.nan))
