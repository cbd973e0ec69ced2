"""Refuse a design that can't be corrected, and warn of one that is risky."""

import pandas as pd
from scipy.stats.contingency import association, chi2_contingency

from .._runtime.messages import listed, require, warn
from .._runtime.spelling import arg, how_to_test
from .columns import CODED_GROUPS, cross_table, is_continuous, label, labels, nested, stray_words
from .design import NO_KEY, UNKNOWN, Design

UNEVEN = 0.3  # Cramér's V, or a correlation ratio, from which a protected column counts as unevenly spread


def check(design: Design, *, reference: object = None, allow_one_batch: bool = False) -> None:
    """One batch is always enough if there are columns to remove, or an order."""
    one_batch = len(design.combined().categories) == 1
    if one_batch and (allow_one_batch or NO_KEY in design.batch or design.remove.shape[1] or design.order.shape[1]):
        return
    if design.replicates.shape[1] and not (design.bridges() or design.order.shape[1]):
        warn(f"No value of {design.replicates.columns[0]!r} occurs in two batches, so no replicate bridges them.")
    for name, protected in design.protect.items():
        if name in design.terms:
            _check_type(protected)
    for name, column in design.batch.items():
        lone = check_batches(str(name), labels(column))
        if len(lone):
            warn(f"In {name!r}, these batches have one sample and are mapped onto the others: {listed(lone)}.")
        for _, protected in design.protect.items():
            _check_protected(column, protected)
    if reference is not None:
        _check_reference(design, label(reference))


def lost_columns(obs: pd.DataFrame, design: Design) -> str | None:
    """A message, if other columns have one value per batch, and so lose their effect along with the batches'."""
    used, batches = {name for frame in design.frames.values() for name in frame}, len(design.combined().categories)
    lost = [
        name
        for name, column in obs.items()
        if name not in used
        and not str(name).endswith(("_support", "_predicted", "_confidence"))
        and 1 < len((own := column.factorize(use_na_sentinel=False))[1]) <= batches
        and any(nested(batch, own[0]) for _, batch in design.batch.items())
        and not any(nested(guard, own[0]) for _, guard in design.protect.items())
    ]
    if not lost or design.bridges():
        return None
    return (
        f"Each batch holds one value of {listed(lost)}, so those differences are removed along with the batch "
        f"effect. If they are biology, keep them with {arg('protect')}, which needs several batches per group."
    )


def kept_in_genes(design: Design) -> str | None:
    """A message for cells, if a protected column holds whole batches."""
    batch = design.combined()
    names = [name for name, column in design.protect.items() if column.nunique() > 1 and nested(batch, column)]
    if not names:
        return None
    return (
        f"Each batch holds one value of {listed(names)}. Its effect is kept in the genes. The embedding is aligned "
        "across it, so that its groups share their cell types."
    )


def check_fitted(fitted: Design, reference: str | None) -> None:
    """`fitted` is without the samples that have too much leverage."""
    if reference is not None and reference not in labels(fitted.batch.iloc[:, 0]).categories:
        raise ValueError(f"The batch {reference!r} has too few samples to be the {arg('reference')}. Choose another.")


def _check_reference(design: Design, reference: str) -> None:
    first = design.batch.iloc[:, 0]
    require(reference, labels(first).categories, f"batch in {first.name!r} called")
    for name, column in design.protect.items():
        if column.nunique() > 1 and nested(first, column) and not design.bridges():
            raise ValueError(
                f"Each batch holds one value of {name!r}, so batches are aligned within each protected group, "
                f"and no one batch can be the reference. Leave out {arg('reference')}."
            )


def check_batches(name: str, batch: pd.Categorical) -> pd.Index:
    """Refuse what is no batch column, and return the batches of one sample."""
    sizes = batch.value_counts()
    sizes = sizes[~sizes.index.astype(str).str.startswith(UNKNOWN)]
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


def check_grouping(column: pd.Series) -> None:
    if not is_continuous(column) and column.nunique() > len(column) * 0.8:
        raise ValueError(f"The column {column.name!r} looks like sample ids. Give one that groups the samples.")


def _check_type(column: pd.Series) -> None:
    """Warn of groups that are coded as numbers, and of amounts that a stray word has turned into groups."""
    found = pd.Series(column.unique())
    is_few = len(found) <= min(CODED_GROUPS, len(column) / 2)
    if is_continuous(column) and is_few and (found.sort_values().diff()[1:] == 1).all():
        warn(
            f"{column.name!r} holds the numbers {listed(map(label, sorted(found)))}, so it is protected as a "
            "continuous covariate. If they stand for groups, make it categorical, or give the groups names."
        )
    elif words := stray_words(column):
        warn(
            f"{column.name!r} holds {listed(words)} among its numbers, so each value is protected as a "
            "group of its own. If it is a continuous covariate, mend those entries."
        )


def _check_protected(batch: pd.Series, protected: pd.Series) -> None:
    if protected.nunique() < 2:
        return
    if is_continuous(protected):
        means = protected.groupby(labels(batch), observed=True).transform("mean")
        uneven = means.var() / protected.var() > UNEVEN**2 + batch.nunique() / len(batch)
    else:
        check_grouping(protected)
        table = cross_table(batch, protected)
        if nested(protected, batch):
            raise ValueError(
                f"Each group of {protected.name!r} lies in one batch of {batch.name!r}, so the two can't be told "
                "apart by any method, unless some specimen was measured in both. Name that with "
                f"{arg('replicates')}, and give it the same {protected.name!r} in each batch. "
                "Otherwise leave the data as it is.\n" + table.to_string(max_rows=20, max_cols=12)
            )
        uneven = association(table.to_numpy()) > UNEVEN and chi2_contingency(table, correction=False).pvalue < 0.2
    if uneven:
        warn(
            f"{protected.name!r} is spread unevenly over {batch.name!r}, so tests for it on the corrected values give "
            f"too many hits. {how_to_test()}"
        )
