"""Columns that describe samples: their names, their labels, and how two of them relate."""

from typing import Any

import numpy as np
import pandas as pd

from .._runtime.messages import listed, warn
from .._runtime.spelling import arg

NO_VALUE = ("", "na", "nan", "n/a", "#n/a", "<na>", "null", "unknown", "unlabeled", "unlabelled", "unassigned")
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


def words_for_none(column: pd.Series, *others: str) -> list[str]:
    """Those of its labels that say that a value isn't known."""
    return [name for name in labels(column).categories if name.strip().casefold() in (*NO_VALUE, *others)]


def stray_words(column: pd.Series) -> list[str]:
    """The labels that have turned a column of amounts into groups."""
    found = labels(column).categories
    is_number = pd.to_numeric(found, errors="coerce").notna()
    return list(found[~is_number]) if is_number.sum() > max(CODED_GROUPS, len(found) / 2) else []


def is_continuous(column: pd.Series) -> bool:
    """Numbers are amounts, unless they take two values, where it makes no difference."""
    return pd.api.types.is_numeric_dtype(column) and column.nunique() > 2


def nested(inner: Any, outer: Any) -> bool:
    """Whether each value of `inner` occurs with one value of `outer` only."""
    pairs = pd.DataFrame({"inner": pd.factorize(inner)[0], "outer": pd.factorize(outer)[0]}).drop_duplicates()
    return bool(pairs["inner"].is_unique)


def cross_table(batch: pd.Series, other: pd.Series) -> pd.DataFrame:
    return pd.crosstab(labels(batch), labels(other), rownames=[batch.name], colnames=[other.name])
