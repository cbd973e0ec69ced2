"""What the tests of genes and of cell numbers take out of an AnnData."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from .._data.description import Description
from .._data.log2 import Log2
from .._design.columns import CODED_GROUPS, as_names, label, labels, stray_words, words_for_none
from .._design.design import Design, is_missing
from .._design.formula import columns_of, terms_of
from .._inference.design import Hypothesis, Roles
from .._matrix.values import Matrix, row_totals
from .._options.options import check_takes_sizes
from .._runtime.messages import listed, log
from .._runtime.spelling import arg
from .inputs import Names, check_annotated, known_columns, obs_columns


def conditions_of(adata: AnnData, condition: str) -> pd.DataFrame:
    """One column, or those of an interaction."""
    check_annotated(adata)
    if not isinstance(condition, str):
        raise TypeError(f'{arg("condition")} takes one name, or an interaction such as "group:sex".')
    return obs_columns(adata, [condition] if condition in adata.obs else condition.split(":"))


def _is_unknown(column: pd.Series, asked: list[str]) -> pd.Series:
    """A word such as NA is a group only if the contrast names it."""
    return is_missing(column) | labels(column).isin([word for word in words_for_none(column) if word not in asked])


def _check_amounts(column: pd.Series) -> None:
    """As groups, its values would use up the test's power."""
    if words := stray_words(column):
        raise ValueError(f"{column.name!r} holds {listed(words)} among its numbers. Mend those, or name its groups.")
    if column.dtype.kind == "M" and column.nunique() > CODED_GROUPS:
        raise ValueError(f"{column.name!r} holds dates. Give them as numbers of days, or as a batch.")


def roles_of(
    adata: AnnData,
    condition: str,
    contrast: Sequence[object] | None,
    *,
    batch_key: Names | None,
    covariates: Names,
    donors: Sequence[str | None],
) -> tuple[pd.DataFrame, Roles]:
    """The columns of the rows that have a condition, by their positions."""
    conditions = conditions_of(adata, condition)
    is_empty = conditions.apply(_is_unknown, asked=list(map(label, as_names(contrast)))).any(axis=1).to_numpy(bool)
    if is_empty.any():
        log.info(f"Left out {is_empty.sum():,} of {len(is_empty):,} rows, whose {condition!r} is empty or unknown.")
    rows = np.flatnonzero(~is_empty)
    terms, named = terms_of(covariates, adata.obs.columns), [name for name in dict.fromkeys(donors) if name]
    obs = known_columns(adata, [*as_names(batch_key), *columns_of(terms)], batch_key, rows)
    obs = obs.assign(
        **{name: own.iloc[rows] for name, own in [*obs_columns(adata, named).items(), *conditions.items()]}
    )
    for name in [*conditions, *(term for term in terms if term in obs)]:
        _check_amounts(obs[name])
    return obs, Roles(Hypothesis.of(obs[list(conditions)], contrast), terms, as_names(batch_key), named)


def factors_of(adata: AnnData, size_factors: str | None, description: Description) -> np.ndarray | None:
    check_takes_sizes(description, size_factors)
    if size_factors is None:
        return None
    return Design(pd.DataFrame(), size_factors=obs_columns(adata, size_factors)).size_factors.to_numpy(float)[:, 0]


def log2_of(matrix: Matrix, names: pd.Index, description: Description, factors: np.ndarray | None) -> Log2:
    """Of bulk samples."""
    if description.scale.has_sizes and len(empty := names[row_totals(matrix) == 0]):
        raise ValueError(f"The samples {listed(empty)} hold nothing but zeros or missing values. Drop them.")
    return description.scale.log2(np.array(matrix.toarray() if hasattr(matrix, "toarray") else matrix, float), factors)
