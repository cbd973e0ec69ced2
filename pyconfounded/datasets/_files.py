"""The tables of the public cohorts: fetched once, and read with the columns that are needed."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._io.tables.table import read_grid
from .._lasso.targets import in_valid_groups
from .._runtime.files import PathLike, existing
from .._runtime.messages import listed, log, warn


def download(name: str, address: str, sha256: str | None, cache: PathLike | None) -> Path:
    import pooch

    folder = Path(cache or pooch.os_cache("pyconfounded")).expanduser()

    def fetch(address: str, target: str, _: object) -> None:
        pooch.HTTPDownloader()(address, target, None)
        if not _is_table(Path(target)):
            raise OSError("the server sent no table")

    try:
        return Path(pooch.retrieve(address, sha256, name, folder, downloader=fetch))
    except (OSError, ValueError) as error:
        cause = (
            "its checksum is wrong"
            if isinstance(error, ValueError)
            else error
            if type(error) is OSError
            else type(error).__name__
        )
        raise OSError(
            f"Couldn't download {address} ({cause}). Fetch it yourself, and put it at {folder / name}."
        ) from error


def _is_table(path: Path) -> bool:
    """Not empty, and no web page or JSON error."""
    with path.open("rb") as file:
        return file.read(1000).lstrip()[:1] not in (b"", b"<", b"{")


def read_table(path: PathLike, **options: Any) -> pd.DataFrame:
    """A cohort's matrix. `pc.read` takes twice as long on it, and holds every cell's text, which is gigabytes."""
    path = existing(path)
    try:
        return pd.read_csv(path, sep="," if ".csv" in path.suffixes else "\t", **options)
    except (ValueError, OSError, EOFError) as error:
        raise ValueError(f"{path.name} is not the table that was expected: {str(error)[:200]}") from error


def read_labels(path: PathLike) -> pd.DataFrame:
    """A sheet, however it was saved. Text stays as typed, so that a code "NA" is one."""
    grid = read_grid(existing(path))
    return pd.DataFrame(grid.text(range(grid.height), range(len(grid.header))), columns=grid.header).replace("", None)


def numbers(table: pd.DataFrame, path: PathLike) -> pd.DataFrame:
    if text := [name for name, dtype in table.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)]:
        raise ValueError(f"In {Path(path).name}, {listed(text)} must hold numbers, or NA where they are unknown.")
    return table.astype(np.float32)


def column_of(table: pd.DataFrame, names: list[str], path: PathLike) -> pd.Series:
    """The first of these columns that the table has."""
    for name in names:
        if name in table:
            return table[name]
    raise ValueError(f"{Path(path).name} needs a column {' or '.join(map(repr, names))}. It has {listed(table)}.")


def joined(table: Any, samples: pd.Index, path: PathLike) -> Any:
    """A frame or series in the order of `samples`, with NaN for those that it lacks."""
    if not samples.isin(table.index).any():
        raise ValueError(
            f"No id of {Path(path).name}, such as {listed(table.index[:2])}, is among the expression's, such as "
            f"{listed(samples[:2])}. Give tables with the same kind of id."
        )
    return table[~table.index.duplicated()].reindex(samples)


def cohort(expression: pd.DataFrame, obs: pd.DataFrame, truths: pd.DataFrame, skipped: dict[str, str]) -> AnnData:
    """Samples with a cancer type, and a label for each target that keeps one. It is NaN in the other types."""
    kept, labels = obs.notna().all(axis=1).to_numpy(), {}
    for name, truth in truths[kept].items():
        try:
            labels[name] = in_valid_groups(truth.to_numpy(float), obs["cancer_type"][kept], str(name))
        except ValueError as error:
            skipped[str(name)] = str(error)
    if not labels:
        raise ValueError(next(iter(skipped.values()), "The tables have none of the study's targets. Name yours."))
    if skipped:
        warn(f"{listed(skipped)} have no label or no valid cancer type, and are left out; see uns['skipped'].")
    log.info(f"{kept.sum():,} of {len(kept):,} samples pass the filters, for {len(labels)} targets.")
    obs = pd.concat([obs[kept].astype({"cancer_type": "category"}), pd.DataFrame(labels, obs.index[kept])], axis=1)
    reasons = pd.DataFrame({"target": list(skipped), "reason": list(skipped.values())}, dtype=str).rename(index=str)
    with warnings.catch_warnings(action="ignore"):  # of gene names that repeat
        var, uns = pd.DataFrame(index=expression.columns.rename(None)), {"targets": list(labels), "skipped": reasons}
        return AnnData(np.ascontiguousarray(expression[kept]), obs.rename_axis(None), var, uns)
