"""A binary label: which samples have one, and how they are split."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._design.columns import label, words_for_none
from .._runtime.messages import listed, log

MIN_POSITIVES, MIN_SHARE = 15, 0.05
_POSITIVE = {"1", "true", "yes", "positive", "mutant", "mutated"}


def binary(column: pd.Series) -> np.ndarray:
    """1, 0, or NaN where the label is unknown. Of two words that don't say which is positive, the rarer is."""
    words = column.astype(object).map(label, na_action="ignore").astype(object)
    words = words.mask(words.isin(words_for_none(column)))
    sizes = words.value_counts().sort_index().sort_values(kind="stable")
    if len(sizes) != 2:
        raise ValueError(
            f"The label {column.name!r} needs two classes, and has {len(sizes):,}"
            + (f" ({listed(sizes.index)})." if len(sizes) else ": it is unknown for every sample.")
        )
    named = [word for word in sizes.index if word.casefold() in _POSITIVE]
    positive = max(sizes.index, key=int) if set(sizes.index) == {"1", "2"} else (named or list(sizes.index))[0]
    if not named or positive not in named:
        log.info(f"In {column.name!r}, {positive!r} is taken as positive.")
    return np.where(words.isna(), np.nan, words == positive)


def in_valid_groups(truth: np.ndarray, groups: pd.Series, name: str) -> np.ndarray:
    """The labels, made unknown outside the groups that have more than 15, and more than 5%, positives."""
    grouped = pd.Series(truth).groupby(np.asarray(groups, object))
    valid = (grouped.transform("sum") > MIN_POSITIVES) & (grouped.transform("mean") > MIN_SHARE)
    if not valid.any():
        most = int(max(grouped.sum(), default=0))
        raise ValueError(
            f"No {groups.name!r} has more than {MIN_POSITIVES}, and {MIN_SHARE:.0%}, positives for {name!r}. The most "
            f"is {most}. Choose a commoner target."
        )
    return np.where(valid, truth, np.nan)


@dataclass
class Split:
    seed: int
    fold: int
    held_out: str
    train: np.ndarray
    holdout: np.ndarray
    test: np.ndarray


def _dealt(rows: np.ndarray, truth: np.ndarray, strata: np.ndarray, hands: int, rng: np.random.Generator) -> np.ndarray:
    """A hand for each row, such that each gets its share of every class in every stratum."""
    return np.lexsort((rng.random(len(rows)), strata[rows], truth[rows])).argsort() % hands


def splits(
    name: str, truth: np.ndarray, strata: np.ndarray, folds: int, seeds: range, groups: np.ndarray | None
) -> Iterator[Split]:
    """Folds or, with `groups`, each group in turn as the test. The rest splits 2:1 into training and holdout."""

    def rarer(rows: np.ndarray) -> int:
        return int(min(truth[rows].sum(), (1 - truth[rows]).sum()))

    known = np.flatnonzero(~np.isnan(truth))
    if rarer(known) < (needed := max(2 * folds, 6)):
        raise ValueError(
            f"The label {name!r} has {truth[known].sum():.0f} positives and {(1 - truth[known]).sum():.0f} negatives, "
            f"and {folds} folds need {needed} of each. Use fewer folds, or more samples."
        )
    named = []
    if groups is not None:
        present = sorted(set(groups[known]))
        named = [g for g in present if rarer(known[groups[known] == g]) and rarer(known[groups[known] != g]) >= 3]
        if not named:
            raise ValueError(f"No group can be held out for {name!r}: it and the rest must each have both classes.")
        if skipped := [group for group in present if group not in named]:
            log.info(f"For {name!r}, {listed(skipped)} can't be held out: it or the rest lacks a class.")
    for seed in seeds:
        rng = np.random.default_rng(seed)
        hands = _dealt(known, truth, strata, folds, rng)
        tests = (
            [("", hands == at) for at in range(folds)] if groups is None else [(g, groups[known] == g) for g in named]
        )
        for fold, (held_out, tested) in enumerate(tests):
            rest = known[~tested]
            aside = _dealt(rest, truth, strata, 3, rng) == 0
            yield Split(seed, fold, held_out, rest[~aside], rest[aside], known[tested])
