"""Read the files that people have."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
from anndata import AnnData

from .._design.columns import as_names
from .._matrix.memory import memory_named
from .._runtime.files import PathLike, existing
from .._runtime.messages import log, require, warn
from .._runtime.spelling import arg
from . import stores, tenx
from .tables.layout import Roles
from .tables.sheet import Sheet, spelt_two_ways
from .tables.table import Table, ending, read_grid


@dataclass
class Source:
    adata: AnnData
    table: Table | None


def open_source(path: PathLike, samples: PathLike | pd.DataFrame | None, roles: Roles, *, lazy: bool) -> Source:
    """With `lazy`, the matrices of h5ad and Zarr stay on disk."""
    path, table, sheet, design = existing(path), None, None, roles.design
    require(roles.genes_in or "rows", ("rows", "columns"), f"{arg('genes_in')}")
    require(roles.decimal or ".", (".", ","), "decimal mark")
    if samples is not None:
        is_frame = isinstance(samples, pd.DataFrame)
        sheet = Sheet.of_frame(samples) if is_frame else Sheet.of_grid(read_grid(existing(samples)))
        # A label in the sheet may have the name of a gene in the table.
        described = set(sheet.columns.str.casefold())
        roles = replace(roles, design=[name for name in roles.design if name.casefold() not in described])
    is_10x = not stores.is_store(path) and (path.is_dir() or ending(path) == ".h5" or "matrix.mtx" in path.name)
    if roles.genome and not is_10x:
        raise ValueError(f"{path.name} is no 10x output, so leave out {arg('genome')}.")
    if is_10x or stores.is_store(path):
        if given := [arg(name) for name, value in vars(roles).items() if value and name not in ("design", "genome")]:
            raise ValueError(f"{path.name} is no table, so leave out {', '.join(given)}.")
        adata = stores.read(path, lazy=lazy) if stores.is_store(path) else tenx.read(path, roles.genome)
        if is_10x:
            adata.uns[stores.SOURCE] = {"name": "10x output", "kind": "cells", "scale": "counts"}
        log.info(f"{path.name}: {adata.n_obs:,} samples and {adata.n_vars:,} genes.")
    else:
        table, adata = Table.read(path, roles, sheet)
    if sheet is not None:
        adata.obs = sheet.join(adata.obs, path.name, design)
    return Source(adata, table)


def read(
    path: PathLike,
    samples: PathLike | pd.DataFrame | None = None,
    *,
    genes: str | Sequence[str] = (),
    metadata: str | Sequence[str] = (),
    genes_in: str | None = None,
    decimal: str | None = None,
    backed: bool = False,
    long: Sequence[str] = (),
    worksheet: str | None = None,
    genome: str | None = None,
) -> AnnData:
    """Read expression as an AnnData of samples x genes, and log what was taken as what.

    Parameters
    ----------
    path
        A table (CSV, TSV, either gzipped, Excel, Parquet, featureCounts, GCT, GEO series matrix), a 10x folder or h5
        file, h5ad or Zarr.
    samples
        A sample sheet, as a file or a frame. It is joined by whichever of its columns holds the sample ids.
    genes, metadata
        The columns of a table that are genes, or that are not: names, patterns such as `"ENSG*"`, or `"first:last"`.
    genes_in
        `"rows"` or `"columns"`, where no sample sheet settles it and the guess is wrong.
    decimal
        `"."` or `","`. The other mark then separates thousands.
    backed
        Leave the matrices of h5ad or Zarr on disk, for `pp.confounded(..., out=)`.
    long
        For a table with a row for each sample and gene: its columns of the sample, the gene and the value.
    worksheet
        The sheet of a workbook. The default is the first that holds a table.
    genome
        The genome of a 10x output that has several.
    """
    with memory_named(path):
        roles = Roles(
            as_names(genes),
            as_names(metadata),
            genes_in,
            decimal=decimal,
            long=as_names(long),
            worksheet=worksheet,
            genome=genome,
        )
        source = open_source(path, samples, roles, lazy=backed)
    if source.table or samples is not None:
        for _, column in source.adata.obs.items():
            if column.nunique() <= len(column) / 2 and (message := spelt_two_ways(column)):
                warn(message)
    return source.adata
