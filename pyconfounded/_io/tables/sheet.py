"""Join a sample sheet to the samples, by id."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np
import pandas as pd

from ..._core.design import label
from ..._core.messages import listed, log
from ..._core.spelling import arg
from .grid import Grid
from .numbers import BLANK, Numbers


@dataclass
class Sheet:
    name: str
    ids: list[tuple[str, pd.Index]]  # every column as text, since any may hold the ids
    table: pd.DataFrame

    @classmethod
    def of_grid(cls, grid: Grid) -> "Sheet":
        numbers = Numbers.of(grid, None)
        rows = np.flatnonzero((numbers.kinds != BLANK).any(1))
        columns = {at: numbers.column(grid, rows, np.array([at])) for at, name in enumerate(grid.header) if name}
        ids = list(zip(grid.header, map(pd.Index, grid.text(rows, range(len(grid.header))).T), strict=True))
        return cls(grid.path.name, ids, frame(grid, [grid.header[at] for at in columns], list(columns.values())))

    @classmethod
    def of_frame(cls, table: pd.DataFrame) -> "Sheet":
        columns = [*table.items(), *([] if isinstance(table.index, pd.RangeIndex) else [("", table.index)])]
        ids = [(str(name), pd.Index([label(value).strip() for value in column])) for name, column in columns]
        return cls("the sample sheet", ids, table.rename(columns=str).reset_index(drop=True))

    def _best(self, samples: Sequence[str]) -> tuple[str, pd.Index]:
        return max(self.ids, key=lambda column: len(set(column[1]).intersection(samples)))

    def share_known(self, samples: Sequence[str]) -> float:
        return len(set(self._best(samples)[1]).intersection(samples)) / max(len(samples), 1)

    def join(self, obs: pd.DataFrame, source: str) -> pd.DataFrame:
        samples = obs.index
        key, ids = self._best(list(samples))
        if not samples.isin(ids).any():
            key, ids = max(
                [column for column in self.ids if column[1].is_unique] or self.ids,
                key=lambda c: max(SequenceMatcher(None, samples[0], x).ratio() for x in c[1][:200]),
            )
            raise ValueError(
                f"No sample id of {source} is in {self.name}. The data has {listed(sorted(samples), 3)}; the closest "
                f"column, {key!r}, has {listed(sorted(ids), 3)}. Spell them the same in both."
            )
        if len(missing := samples[~samples.isin(ids)]):
            raise ValueError(
                f"{self.name} has no row for {listed(missing)} of {source}; its ids are like {listed(ids, 2)}. "
                f"Add the rows, or name what is no sample with {arg('metadata')}."
            )
        used = ids.isin(samples)
        for where, names in ((source, samples), (self.name, ids[used])):
            if not names.is_unique:
                raise ValueError(f"In {where}, the ids {listed(names[names.duplicated()])} repeat. Make them unique.")
        rows = np.flatnonzero(used)[ids[used].get_indexer(samples)]
        for other, rival in self.ids:
            if samples.isin(rival).all() and rival.is_unique and (rival[rows] != samples).any():
                raise ValueError(
                    f"In {self.name}, {key!r} and {other!r} both hold the sample ids. Delete or rename one."
                )
        added = self.table.iloc[rows].set_axis(samples)
        for name in added.columns.intersection(obs.columns):
            if list(map(label, added[name])) != list(map(label, obs[name])):
                raise ValueError(f"{source} and {self.name} both have {name!r}, with other values. Rename one.")
        unused = f"; {(~used).sum():,} of its rows are not in the data" if not used.all() else ""
        log.info(f"Matched {len(samples):,} samples to {self.name} by {repr(key) if key else 'row name'}{unused}.")
        added = added.drop(columns=[*obs.columns, *([key] if key == samples.name else [])], errors="ignore")
        return pd.concat([obs, added], axis=1).rename_axis(None if samples.name in added else samples.name)


def frame(grid: Grid, names: Sequence[str], columns: list[pd.Series]) -> pd.DataFrame:
    if twice := [name for name in set(names) if list(names).count(name) > 1]:
        raise ValueError(f"{grid.path.name} has the metadata {listed(twice)} twice. Rename or delete one.")
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


def spelt_two_ways(column: pd.Series) -> str | None:
    """A message, if two labels differ only in case, spaces or how a number is typed."""
    if pd.api.types.is_numeric_dtype(column):
        return None
    firsts = column.dropna().drop_duplicates().astype(str)
    plain = firsts.str.casefold().str.replace(r"\s+", "", regex=True).str.replace(r"^0+(?=\d)|\.0+$", "", regex=True)
    if not plain.duplicated().any():
        return None
    twins = firsts[(plain == plain[plain.duplicated()].iloc[0]).to_numpy()]
    places = " and ".join(f"{name!r} (sample {sample!r})" for sample, name in list(twins.items())[:2])
    return f"The column {column.name!r} has both {places}. Spell them the same if they are one, or else clearly apart."
