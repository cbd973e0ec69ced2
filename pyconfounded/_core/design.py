"""The experiment's design: check the batch, protected and removed columns, and turn them into numbers."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats.contingency import association, chi2_contingency

from .messages import listed, require, warn
from .spelling import arg

UNEVEN = 0.3  # Cramér's V, or a correlation ratio, from which a protected column counts as unevenly spread
CODED_GROUPS = 6  # up to this many consecutive whole numbers may well be codes


def as_names(names: Any) -> list[str]:
    """One column name, several or none, as a list."""
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def in_order_of(values: Any, name: str, samples: pd.Index) -> Any:
    """A Series or a frame, matched to the samples by its index. Anything else has no index to match by."""
    if isinstance(values, dict):
        return {key: in_order_of(column, name, samples) for key, column in values.items()}
    if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(samples):
        return values
    if values.index.is_unique and samples.isin(values.index).all():
        return values.loc[samples]
    if values.index.equals(pd.RangeIndex(len(samples))):
        warn(f"{arg(name)} is numbered and X is not, so they are matched by position. Give them one index.")
        return values
    raise ValueError(
        f"The index of {arg(name)} has {listed(values.index, 2)}, and that of X {listed(samples, 2)}. Give them one "
        "index, or pass `.to_numpy()` to match by position."
    )


def as_columns(values: Any, name: str, count: int) -> pd.DataFrame:
    """One column or several, as a frame with `count` rows that are matched by position."""
    if values is None:
        return pd.DataFrame(index=range(count))
    if isinstance(values, str):
        raise TypeError(
            f"{arg(name)} takes a value per sample here, not a column name. Name columns in Confounded(...)."
        )
    if isinstance(values, pd.Series):
        values = values.to_frame(values.name if isinstance(values.name, str) else name)
    elif not isinstance(values, pd.DataFrame | dict):
        values = pd.DataFrame(values).rename(columns=lambda at: f"{name}{at or ''}")
    frame = pd.DataFrame(values).rename(columns=str).reset_index(drop=True)
    if len(frame) != count:
        raise ValueError(
            f"{arg(name)} has {len(frame):,} values for {count:,} samples. Samples must be the matrix's rows."
        )
    return frame


def labels(column: pd.Series) -> pd.Categorical:
    """Labels as text in order of appearance, so that their type and spelling change nothing. 1.0 is "1"."""
    codes, found = pd.factorize(column)
    names = np.array([label(name) for name in found], object)
    merged, unique = pd.factorize(names)
    return pd.Categorical.from_codes(np.where(codes < 0, -1, merged[codes]) if len(found) else codes, unique)


def label(name: object) -> str:
    return str(int(name)) if isinstance(name, float | np.floating) and float(name).is_integer() else str(name)


def is_continuous(column: pd.Series) -> bool:
    """Numbers are amounts, unless they take two values, where it makes no difference."""
    return pd.api.types.is_numeric_dtype(column) and column.nunique() > 2


def nested(inner: Any, outer: Any) -> bool:
    """Whether each value of `inner` occurs with one value of `outer` only."""
    pairs = pd.DataFrame({"inner": pd.factorize(inner)[0], "outer": pd.factorize(outer)[0]}).drop_duplicates()
    return bool(pairs["inner"].is_unique)


def cross_table(batch: pd.Series, other: pd.Series) -> pd.DataFrame:
    return pd.crosstab(labels(batch), labels(other), rownames=[batch.name], colnames=[other.name])


@dataclass
class Design:
    batch: pd.DataFrame
    protect: pd.DataFrame
    remove: pd.DataFrame
    replicates: pd.DataFrame = field(default_factory=pd.DataFrame)  # one column, with gaps, or none

    def __post_init__(self) -> None:
        columns = pd.concat([self.batch, self.protect, self.remove], axis=1)
        if not columns.columns.is_unique:
            twice = listed(columns.columns[columns.columns.duplicated()])
            raise ValueError(f"{twice} is named twice. A column is either a batch, or protected, or removed.")
        for name, column in columns.items():
            odd = [value for value in column.dropna().unique() if value in (np.inf, -np.inf) or not str(value).strip()]
            if missing := int((column.isna() | column.isin(odd)).sum()):
                raise ValueError(
                    f"The column {name!r} is missing for {missing:,} of {len(column):,} samples. "
                    "Fill it in, or drop those samples."
                )
        if self.replicates.shape[1] > 1:
            raise ValueError(f"{arg('replicates')} takes one column.")
        for name, column in self.remove.items():
            if not pd.api.types.is_numeric_dtype(column):
                raise ValueError(
                    f"{arg('remove')} takes numbers, and {name!r} holds labels. Give it as a further batch key."
                )

    def __getitem__(self, rows: np.ndarray | slice) -> "Design":
        return Design(
            *(frame.iloc[rows].reset_index(drop=True) if len(frame) else frame for frame in vars(self).values())
        )

    def subjects(self) -> np.ndarray:
        """A code per sample, which only samples of the same material share."""
        own = np.arange(len(self.batch))
        if not self.replicates.shape[1]:
            return own
        given = labels(self.replicates.iloc[:, 0])
        unnamed = given.isna() | given.isin(
            [name for name in given.categories if name.strip().casefold() in ("", "na", "nan", "none")]
        )
        return pd.factorize(np.where(unnamed, -1 - own, given.codes))[0]

    def bridges(self) -> int:
        """How many materials were measured in more than one batch."""
        return (
            int((pd.Series(self.combined().codes).groupby(self.subjects()).nunique() > 1).sum())
            if self.replicates.shape[1]
            else 0
        )

    def combined(self) -> pd.Categorical:
        """One label per combination of the batch keys."""
        first, *rest = (pd.Series(labels(column)) for _, column in self.batch.items())
        return labels(first.astype(str).str.cat([key.astype(str) for key in rest], sep=" & ") if rest else first)

    def check(self, reference: object, *, alone: bool = False) -> None:
        """Refuse a design that can't be corrected, and warn of one that is risky. `alone` allows one batch."""
        if alone and len(self.combined().categories) == 1:
            return
        bridged = self.bridges() > 0
        if self.replicates.shape[1] and not bridged:
            warn(f"No value of {self.replicates.columns[0]!r} occurs in two batches, so no replicate bridges them.")
        for _, protected in self.protect.items():
            _check_type(protected)
        for name, column in self.batch.items():
            if len(lone := check_batches(str(name), labels(column))):
                warn(f"In {name!r}, these batches have one sample and are corrected only slightly: {listed(lone)}.")
            for _, protected in self.protect.items():
                _check_protected(column, protected, bridged=bridged)
        if reference is None:
            return
        first = self.batch.iloc[:, 0]
        require(label(reference), labels(first).categories, f"batch in {first.name!r} called")
        for name, column in self.protect.items():
            if column.nunique() > 1 and nested(first, column) and not bridged:
                raise ValueError(
                    f"Each batch holds one value of {name!r}, so batches are aligned within each protected group, "
                    f"and no one batch can be the reference. Leave out {arg('reference')}."
                )


def check_batches(name: str, batch: pd.Categorical) -> pd.Index:
    """Refuse what is no batch column, and return the batches of one sample."""
    sizes = batch.value_counts()
    lone = sizes.index[sizes == 1]
    if len(sizes) < 2:
        raise ValueError(
            f"The column {name!r} holds one batch only, {listed(sizes.index)}. Correction needs two or more. To keep "
            f"it as a reference for later batches, give {arg('save_model')}."
        )
    if len(lone) > len(batch) / 2:
        raise ValueError(
            f"The column {name!r} has {len(sizes):,} values for {len(batch):,} samples, so it looks like sample ids "
            "or a measurement. Give the column that groups the samples into batches."
        )
    return lone


def _check_type(column: pd.Series) -> None:
    """Warn of groups that are coded as numbers, and of amounts that a stray word has turned into groups."""
    found = pd.Series(column.unique())
    numbers = pd.to_numeric(found.astype(str), errors="coerce")
    if (
        is_continuous(column)
        and len(found) <= min(CODED_GROUPS, len(column) / 2)
        and (numbers.sort_values().diff()[1:] == 1).all()
    ):
        warn(
            f"{column.name!r} holds the numbers {listed(map(label, sorted(found)))}, so it is protected as an amount, "
            "by a "
            "straight line. If they stand for groups, make it categorical, or give the groups names."
        )
    elif numbers.notna().sum() > max(CODED_GROUPS, len(found) / 2) and numbers.isna().any():
        warn(
            f"{column.name!r} holds {listed(found[numbers.isna()])} among its numbers, so each value is protected as a "
            "group of its own. If it is an amount, mend those cells."
        )


def _check_protected(batch: pd.Series, protected: pd.Series, *, bridged: bool) -> None:
    if protected.nunique() < 2:
        return
    if is_continuous(protected):
        means = protected.groupby(labels(batch), observed=True).transform("mean")
        uneven = means.var() / protected.var() > UNEVEN**2 + batch.nunique() / len(batch)
    else:
        if protected.nunique() > len(protected) * 0.8:
            raise ValueError(f"The protected column {protected.name!r} looks like sample ids. Protect a grouping.")
        table = cross_table(batch, protected)
        if nested(protected, batch) and not bridged:
            raise ValueError(
                f"Each group of {protected.name!r} lies in one batch of {batch.name!r}, so the two can't be told "
                f"apart by any method, unless some samples were measured in both: name those with {arg('replicates')}. "
                "Otherwise leave the data as it is.\n" + table.to_string(max_rows=20, max_cols=12)
            )
        uneven = association(table.to_numpy()) > UNEVEN and chi2_contingency(table, correction=False).pvalue < 0.2
    if uneven:
        warn(
            f"{protected.name!r} is spread unevenly over {batch.name!r}, so tests for it on the corrected values give "
            "too many hits. Test the raw values, with the batch in the model."
        )


@dataclass
class Coding:
    """How one protected or removed column becomes numbers: one-hot over `levels`, or standardised without them."""

    name: str
    levels: list[str]
    mean: float = 0.0
    spread: float = 1.0

    @classmethod
    def fit(cls, column: pd.Series, *, continuous: bool) -> "Coding":
        if continuous:
            return cls(str(column.name), [], float(column.mean()), float(column.std(ddof=0)) or 1.0)
        return cls(str(column.name), list(labels(column).categories))

    def __call__(self, column: pd.Series) -> np.ndarray:
        if not self.levels:
            return ((column.to_numpy(float) - self.mean) / self.spread).astype(np.float32)[:, None]
        found = labels(column)
        if unknown := [name for name in found.categories if name not in self.levels]:
            raise ValueError(f"The model has not seen {listed(unknown)} in {self.name!r}. Fit it with every group.")
        return np.eye(len(self.levels), dtype=np.float32)[found.set_categories(self.levels).codes]


def encode(codings: list[Coding], frame: pd.DataFrame, role: str) -> list[np.ndarray]:
    """Each coded column. They are matched by name where the names are the model's, and else by position."""
    names = [coding.name for coding in codings]
    if frame.shape[1] != len(names):
        wanted = f"{arg(role)} values for {listed(names)}" if names else f"no {arg(role)} values"
        raise ValueError(f"The model was fitted with {wanted}, and got {frame.shape[1]} such columns. Give the same.")
    frame = frame[names] if set(frame) == set(names) else frame
    return [coding(column) for coding, (_, column) in zip(codings, frame.items(), strict=True)]
