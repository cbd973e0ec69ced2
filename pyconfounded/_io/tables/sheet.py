"""Join a sample sheet to the samples, by id."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches

import numpy as np
import pandas as pd

from ..._design.columns import label
from ..._runtime.messages import listed, log, warn
from .grid import Grid
from .layout import among
from .numbers import BLANK, Numbers


@dataclass
class Sheet:
    name: str
    ids: list[tuple[str, pd.Index]]  # every column as text, since any may hold the ids
    columns: pd.Index
    typed: Callable[[np.ndarray], pd.DataFrame]  # of the samples' rows alone, so that one of units changes nothing

    @classmethod
    def of_grid(cls, grid: Grid) -> "Sheet":
        numbers = Numbers.of(grid, None)
        if all(re.fullmatch(r"[-\d.]+", name) for name in grid.header[1:]):
            raise ValueError(f"The first row of {grid.path.name} holds values. Add a header that names its columns.")
        rows, named = np.flatnonzero((numbers.kinds != BLANK).any(1)), np.flatnonzero(grid.header)
        names = [grid.header[at] for at in named]

        def typed(used: np.ndarray) -> pd.DataFrame:
            return frame(grid, names, [numbers.column(grid, rows[used], np.array([at])) for at in named])

        ids = list(zip(grid.header, map(pd.Index, grid.text(rows, range(len(grid.header))).T), strict=True))
        return cls(grid.path.name, ids, pd.Index(names), typed)

    @classmethod
    def of_frame(cls, table: pd.DataFrame) -> "Sheet":
        columns = [*table.items(), *([] if isinstance(table.index, pd.RangeIndex) else [("", table.index)])]
        ids = [(str(name), pd.Index([label(value).strip() for value in column])) for name, column in columns]
        return cls("the sample sheet", ids, table.columns.astype(str), table.rename(columns=str).__getitem__)

    def _best(self, samples: Sequence[str]) -> tuple[str, pd.Index]:
        """The column with most of these ids, spelt as they are where R's `make.names` has changed them."""
        wanted = {*samples}
        plain = pd.Series([*wanted], [*map(_as_r_name, wanted)], object)
        plain = plain[~plain.index.duplicated(keep=False)]

        def respelt(ids: pd.Index) -> pd.Index:
            names = pd.Series(ids.unique(), ids.unique(), object)
            twins = names.map(_as_r_name).drop_duplicates(keep=False).map(plain).dropna()
            return pd.Index(twins[~twins.index.isin(wanted)].reindex(names.index).fillna(names)[ids])

        columns = ((key, ids if wanted <= {*ids} else respelt(ids)) for key, ids in self.ids)
        return max(columns, key=lambda column: len(wanted.intersection(column[1]) - {""}))

    def _no_header(self, sample: str) -> ValueError:
        return ValueError(f"{self.name} begins with the sample {sample!r}. Add a header that names its columns.")

    def knows(self, samples: Sequence[str]) -> np.ndarray:
        return pd.Index(samples).isin({*self._best(samples)[1]} - {""})

    def refuse_misspelt(self, names: Sequence[str], source: str) -> None:
        """An id that only the sheet has, beside a like one that only the table has, is one sample or two."""
        key, ids = self._best(names)
        if key in names[1:]:
            raise self._no_header(key)
        for name in pd.Index(names).difference(ids)[:100]:
            if close := get_close_matches(name.casefold(), ids.difference(names).str.casefold()[:2000], 1, 0.85):
                raise ValueError(
                    f"{self.name} has no row for {name!r} of {source}, but one for {close[0]!r}. Spell them the same, "
                    "or delete that row."
                )

    def _one_row_each(self, table: pd.DataFrame, design: Sequence[str]) -> pd.DataFrame:
        """Rows for a sample's lanes become one. Where they differ, the value is missing, unless the design needs it."""
        differs = table.groupby(level=0).nunique(dropna=False) > 1
        per_lane = [name for name in table if table[name].is_unique or re.search("lane|fastq", name, re.I)]
        for name in differs.columns[differs.any()]:
            samples = differs.index[differs[name]]
            if among([name], design)[0] or not differs[per_lane].any(axis=None):
                raise ValueError(
                    f"In {self.name}, the rows of {listed(samples)} repeat, and disagree on {name!r}. "
                    "Give each sample one value."
                )
            if name not in per_lane:
                warn(f"In {self.name}, the lanes of {listed(samples)} disagree on {name!r}, so it is missing for them.")
            table[name] = table[name].mask(table.index.isin(samples))
        return table[~table.index.duplicated()]

    def join(self, obs: pd.DataFrame, source: str, design: Sequence[str]) -> pd.DataFrame:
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
        if key in samples and key not in ids:
            raise self._no_header(key)
        if len(missing := samples[~samples.isin(ids)]):
            raise ValueError(
                f"{self.name} has no row for {listed(missing)} of {source}, only for {listed(ids, 2)}. Add them."
            )
        if not samples.is_unique:
            raise ValueError(f"In {source}, the ids {listed(samples[samples.duplicated()])} repeat. Make them unique.")
        used = ids.isin(samples)
        for other, rival in self.ids:
            if other != key and samples.isin(rival).all() and rival.is_unique and (rival != ids)[used].any():
                raise ValueError(
                    f"In {self.name}, {key!r} and {other!r} both hold the sample ids. Delete or rename one."
                )
        added = self._one_row_each(self.typed(used).set_axis(ids[used]), design).loc[samples].set_axis(samples)
        added = added.drop(columns=[key] if key == samples.name else [], errors="ignore")
        for name in added.columns.intersection(obs.columns):
            if list(map(label, added.pop(name))) != list(map(label, obs[name])):
                raise ValueError(f"{source} and {self.name} both have {name!r}, with other values. Rename one.")
        unused = f"; its rows {listed(ids[~used])} are not in the data" if not used.all() else ""
        log.info(f"Matched {len(samples):,} samples to {self.name} by {repr(key) if key else 'row name'}{unused}.")
        return pd.concat([obs, added], axis=1).rename_axis(None if samples.name in added else samples.name)


def _as_r_name(name: str) -> str:
    if name.isalnum() and name[0].isalpha():
        return name
    return re.sub(r"[^\w.]", ".", re.sub(r"^(?![^\W\d_]|\.(?!\d))", "X", name))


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
