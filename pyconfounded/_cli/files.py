"""The input and the output that the commands share."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import fields
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from .._apply.dask import on_cluster
from .._design.formula import columns_of, is_formula
from .._io import Source, open_source, stores
from .._io.tables import excel, rewrite
from .._io.tables.grid import BYTES_PER_CELL, check_size
from .._io.tables.layout import Roles
from .._io.tables.sheet import spelt_two_ways
from .._io.tables.table import Table, ending
from .._matrix.lazy import is_lazy
from .._matrix.values import Matrix
from .._options.declared import Declared
from .._runtime.files import atomic, check_apart
from .._runtime.messages import listed, require
from .._runtime.spelling import arg


def _declared(args: Namespace, takes: str | None = None) -> dict[str, Any]:
    """The command's options, or those that take this."""
    own = (each for each in fields(Declared) if each.metadata and each.name in args)
    return {each.name: getattr(args, each.name) for each in own if takes in (None, each.metadata["takes"])}


def options(args: Namespace, source: Source) -> dict[str, Any]:
    """As Python takes them."""
    given = _declared(args) | {name: column(source, own) for name, own in _declared(args, "COLUMN").items()}
    given |= {name: terms(source, own) for name, own in _declared(args, "TERMS").items()}
    given |= {name: own[0] if len(own) == 1 else own or None for name, own in _declared(args, "GENES").items()}
    return given | {name: {None: ..., "all": None}.get(own, own) for name, own in _declared(args, "VAR").items()}


def load(args: Namespace, design: Sequence[str | None]) -> Source:
    """`design` names the columns that the command will use beside its options'. They are never genes."""
    design = [*design, *_declared(args, "COLUMN").values(), *columns_of(chain(*_declared(args, "TERMS").values()))]
    roles = Roles(
        args.genes,
        args.metadata,
        args.genes_in,
        [name for name in design if name],
        args.decimal,
        args.long,
        args.worksheet,
        args.genome,
    )
    return open_source(args.input, args.samples, roles, lazy=True)


def spelt(source: Source, name: str) -> str:
    """A column's name as the file spells it, whatever the letter case that it was asked for in."""
    obs = source.adata.obs
    alike = [name] if name in obs else [other for other in obs if other.casefold() == name.casefold()]
    if len(alike) > 1:
        raise ValueError(f"{name!r} could mean {listed(alike)}. Give it in the same letter case.")
    return alike[0] if alike else name


def columns(source: Source, names: Sequence[str]) -> list[str]:
    """The names of columns that must be there, with unambiguous labels."""
    obs, found = source.adata.obs, []
    if obs.index.name and obs.index.name not in obs and obs.index.name.casefold() in map(str.casefold, names):
        obs[obs.index.name] = obs.index
    for name in (spelt(source, asked) for asked in names):
        if not len(obs.columns):
            raise ValueError(
                f"There is no column {name!r}, nor any other metadata. Give a sheet with {arg('samples')}."
            )
        require(name, obs.columns, "column")
        if message := spelt_two_ways(obs[name]):
            raise ValueError(message)
        found.append(name)
    return found


def terms(source: Source, protect: Sequence[str]) -> list[str]:
    """As `columns`, but formulas stay as they are."""
    columns(source, columns_of(protect))
    return [term if is_formula(term) else spelt(source, term) for term in protect]


def column(source: Source, name: str | None) -> str | None:
    return columns(source, [name])[0] if name else None


def output_of(args: Namespace) -> Path:
    """By default beside the input, and in its format where that can be written."""
    if args.output:
        return args.output
    path = args.input.absolute()
    suffix = "".join(path.suffixes[-2:]) if path.suffix in (".gz", ".bz2") else path.suffix
    kept = ".h5ad" if ending(path) in (".h5", ".mtx") or (path.is_dir() and not stores.is_store(path)) else suffix
    kept = ".zarr" if path.is_dir() and stores.is_store(path) else ".xlsx" if kept == ".xlsm" else kept
    return args.input.parent / f"{args.input.name.removesuffix(suffix) or path.name}_confounded{kept}"


def table_for(source: Source, output: Path) -> Table | None:
    """The layout to write the output in, unless it is h5ad or Zarr."""
    if output.suffix.lower() in (".h5ad", ".zarr"):
        return None
    if source.table is None:
        check_size(output, BYTES_PER_CELL * source.adata.n_obs * source.adata.n_vars)
    table = source.table or Table.tidy(output.with_name("none"), source.adata.obs, source.adata.var_names)
    rewrite.check(table, output)
    return table


def cluster_for(args: Namespace, adata: AnnData, table: Table | None) -> AbstractContextManager[None]:
    """Inside it, passes over the input run on the workers that were asked for, if any."""
    if not (args.scheduler or args.workers):
        return nullcontext()
    if table or not is_lazy(adata.X if args.layer is None else adata.layers.get(args.layer)):
        raise ValueError(
            "On a cluster, the input and the output must be h5ad or Zarr, stored by sample (dense or CSR)."
        )
    return on_cluster(args.scheduler, args.workers, partial(stores.open_matrix, args.input.resolve(), args.layer))


def check_results(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """The first output is a table of results."""
    check_apart(outputs, inputs)
    if (
        (path := outputs[0])
        and ending(path) not in (".csv", ".tsv", ".txt")
        and path.suffix not in (".xlsx", ".parquet")
    ):
        raise ValueError(f"Can't write {path.name}. Choose .csv, .tsv, .xlsx or .parquet.")


def write_results(table: pd.DataFrame, path: Path, plots: dict[Path | None, Callable[[], Any]] | None = None) -> None:
    """In the format that the ending says. Each plot gives axes, and is drawn if it has a path."""
    drawn = {place: draw for place, draw in (plots or {}).items() if place}
    with ExitStack() as stack:
        scratch = stack.enter_context(atomic(path))
        if path.suffix == ".xlsx":
            excel.check_fits(path, *table.shape)
            excel.write(scratch, [list(table), *table.astype(object).where(table.notna(), None).to_numpy()], "Results")
        elif path.suffix == ".parquet":
            table.to_parquet(scratch, index=False)
        else:
            table.to_csv(scratch, sep="," if ending(path) == ".csv" else "\t", index=False)
        for place, draw in drawn.items():
            draw()[0].figure.savefig(stack.enter_context(atomic(place)), dpi=150)
    print("Wrote", ", ".join(map(str, [path, *drawn])))


def write_table(table: Table, path: Path, matrix: Matrix) -> None:
    rewrite.write(table, path, matrix.toarray() if sp.issparse(matrix) else matrix)
