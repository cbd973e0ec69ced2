"""The experiment's design as the user gave it: a frame of columns for each role."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from .._runtime.messages import listed, warn
from .._runtime.spelling import arg
from .columns import labels, nested, words_for_none

NO_KEY = "(no batch)"
UNKNOWN = "(unknown)"
MOST_UNKNOWN = 1000
OPTIONS = {  # that fill each role
    "batch": "batch_key",
    **{role: role for role in ("protect", "remove", "replicates", "order", "size_factors", "labels")},
}


@dataclass
class Design:
    """Each frame has a row per sample, or no columns."""

    batch: pd.DataFrame
    protect: pd.DataFrame = field(default_factory=pd.DataFrame)
    remove: pd.DataFrame = field(default_factory=pd.DataFrame)
    replicates: pd.DataFrame = field(default_factory=pd.DataFrame)  # one column, with gaps
    order: pd.DataFrame = field(default_factory=pd.DataFrame)  # one column: the run order, or the time
    size_factors: pd.DataFrame = field(default_factory=pd.DataFrame)  # one column
    labels: pd.DataFrame = field(default_factory=pd.DataFrame)  # one column of cell types, with gaps
    terms: list[str] = field(default_factory=list)  # what is protected: columns and formulas; by default each column
    removed_terms: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.terms = self.terms or list(self.protect)
        self.removed_terms = self.removed_terms or list(self.remove)
        columns = pd.concat([self.batch, self.protect, self.remove, self.order], axis=1)
        if not columns.columns.is_unique:
            twice = listed(columns.columns[columns.columns.duplicated()])
            raise ValueError(
                f"{twice} is named twice. A column is either a batch, or protected, or removed, or the order."
            )
        for name, column in columns.items():
            missing = is_missing(column)
            if missing.any():
                raise ValueError(
                    f"The column {name!r} is missing for {missing.sum():,} of {len(column):,} samples. "
                    "Fill it in, or drop those samples."
                )
        for role in ("replicates", "order", "size_factors", "labels"):
            if getattr(self, role).shape[1] > 1:
                raise ValueError(f"{arg(role)} takes one column.")
        for name, column in self.size_factors.items():
            if not (pd.api.types.is_numeric_dtype(column) and column.astype(float).between(0, np.inf, "neither").all()):
                raise ValueError(f"The size factors in {name!r} must all be numbers over 0. Drop the other samples.")
        self.order = self.order.apply(as_numbers) if self.order.shape[1] else self.order
        for name, column in self.remove.items():
            if name in self.removed_terms and not pd.api.types.is_numeric_dtype(column):
                raise ValueError(
                    f"{arg('remove')} takes numbers, and {name!r} holds labels. Give it as a further batch key."
                )

    def __len__(self) -> int:
        return len(self.batch)

    @property
    def frames(self) -> dict[str, pd.DataFrame]:
        return {role: getattr(self, role) for role in OPTIONS}

    def __getitem__(self, rows: np.ndarray | slice) -> "Design":
        parts = {role: frame.iloc[rows].reset_index(drop=True) for role, frame in self.frames.items() if len(frame)}
        own = copy(self)  # which needs no check again
        vars(own).update(parts)
        vars(own).pop("_combined", None)
        return own

    def subjects(self) -> np.ndarray:
        """A code per sample, which only samples of the same material share."""
        own = np.arange(len(self))
        if not self.replicates.shape[1]:
            return own
        codes = named(self.replicates.iloc[:, 0]).codes
        return pd.factorize(np.where(codes < 0, -1 - own, codes))[0]

    def label_codes(self, first: Sequence[str] = ()) -> np.ndarray:
        """-1 for a sample without a label. Those that are named `first` have the first codes."""
        if not self.labels.shape[1]:
            return np.full(len(self), -1)
        given = named(self.labels.iloc[:, 0])
        return given.set_categories(list(dict.fromkeys([*first, *given.categories]))).codes.astype(int)

    def is_bridge(self) -> np.ndarray:
        """Marks the samples whose material was measured in more than one batch."""
        if not self.replicates.shape[1]:
            return np.zeros(len(self), bool)
        return pd.Series(self.combined().codes).groupby(self.subjects()).transform("nunique").to_numpy() > 1

    def bridges(self) -> int:
        """How many such materials there are."""
        return len(np.unique(self.subjects()[self.is_bridge()]))

    def runs(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each batch's rows and their order, if there is one."""
        by_batch = [order.groupby(self.combined(), observed=True) for _, order in self.order.items()]
        return [(own.index.to_numpy(), own.to_numpy(float)) for groups in by_batch for _, own in groups]

    def with_bridges_alike(self) -> "Design":
        """Where each batch holds one protected group, a few bridges may carry their batch's. They get one group each.

        If most samples are bridges, their groups are the study's own contrast, and stay as they are.
        """
        if not self.bridges():
            return self
        subject = self.subjects()
        is_bridge = self.is_bridge()
        protect = self.protect.copy()
        for name, column in self.protect.items():
            if is_bridge.mean() < 0.5 and any(nested(column, batch) for _, batch in self.batch.items()):
                protect[name] = column.groupby(subject, observed=True).transform("first")
        return replace(self, protect=protect)

    def combined(self) -> pd.Categorical:
        """One label per combination of the batch keys."""
        return self._combined

    @cached_property
    def _combined(self) -> pd.Categorical:
        first, *rest = (pd.Series(labels(column)) for _, column in self.batch.items())
        if not rest:
            return labels(first)
        return labels(first.astype(str).str.cat([key.astype(str) for key in rest], sep=" & "))


def named(column: pd.Series) -> pd.Categorical:
    """Its labels, less the words that stand for none."""
    return labels(column).remove_categories(words_for_none(column, "none"))


def as_numbers(order: pd.Series) -> pd.Series:
    """Dates and times, also as ISO text, become seconds."""
    if pd.api.types.is_numeric_dtype(order):
        return order.astype(float)
    numbers = pd.to_numeric(order.astype(str), errors="coerce")
    if numbers.notna().all():
        return numbers.astype(float)
    times = pd.to_datetime(order.astype(str), format="ISO8601", errors="coerce", utc=True)
    if times.isna().any():
        raise ValueError(
            f"{arg('order')} takes numbers, or times such as 2024-03-01 14:30, and {order.name!r} holds "
            f"{listed(order[times.isna() & numbers.isna()], 2)}. Convert it."
        )
    return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()


def is_missing(column: pd.Series) -> pd.Series:
    return column.isna() | column.isin([value for value in column.dropna().unique() if _is_blank(value)])


def one_batch(samples: int) -> pd.DataFrame:
    """What stands in where no batch key is given."""
    return pd.DataFrame({NO_KEY: ["all"] * samples})


def with_unknown_batches(batch: pd.DataFrame) -> pd.DataFrame:
    """Each sample without a batch gets one of its own, and so is mapped onto the others."""
    for name, column in batch.items():
        unknown = is_missing(column).to_numpy()
        if not unknown.any() or unknown.all() or unknown.sum() > MOST_UNKNOWN:
            continue
        warn(
            f"The column {name!r} is missing for {unknown.sum():,} of {len(column):,} samples. Each is corrected on "
            "its own, as far as it varies like the known batches. If you know their batch, fill it in."
        )
        own = np.asarray(labels(column), object)
        own[unknown] = [f"{UNKNOWN} {at + 1}" for at in np.flatnonzero(unknown)]
        batch = batch.assign(**{str(name): own})
    return batch


def _is_blank(value: object) -> bool:
    return value in (np.inf, -np.inf) or not str(value).strip()
