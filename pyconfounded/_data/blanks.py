"""Blanks: a protected group that holds only an instrument's noise. A batch's effect on samples is not theirs."""

import numpy as np
import pandas as pd
import torch

from .._design.columns import is_continuous, labels
from .._matrix.values import dense_rows
from .description import Description, telling_rows
from .sampling import Sample

MOST_BLANKS = 1 / 3  # of the samples
CLEAR_DROP = 3.0  # SDs


def blank_groups(sample: Sample, description: Description) -> dict[str, list[str]]:
    """For each protected column, the groups that are called blanks or look like them."""
    groupings = {name: column for name, column in sample.design.protect.items() if not is_continuous(column)}
    if description.is_cells or not groupings:
        return {}
    rows = telling_rows(sample.matrix.shape)
    logs = pd.DataFrame(description.scale.plain.to_log(torch.as_tensor(dense_rows(sample.matrix, rows))).numpy())
    found: dict[str, list[str]] = {}
    for name, column in groupings.items():
        groups = labels(column.iloc[rows])
        levels, variances = (logs.groupby(groups, observed=True).agg(figure) for figure in ("mean", "var"))
        usual, noise = levels.loc[groups.value_counts().idxmax()], np.sqrt(variances.mean().median())
        for group, own in levels.iterrows():
            is_blank = "blank" in str(group).casefold() or _is_noise(own, usual, noise)
            if is_blank and np.mean(groups == group) < MOST_BLANKS:
                found.setdefault(str(name), []).append(str(group))
    return found


def _is_noise(own: pd.Series, usual: pd.Series, noise: float) -> bool:
    """The features that are high in samples lie among their lowest, and hardly above the other features."""
    is_high = usual > usual.median()
    high, low = own[is_high].median(), own[~is_high].median()
    rise = usual[is_high].median() - usual[~is_high].median()
    return bool(high < usual.quantile(0.25) - CLEAR_DROP * noise and abs(high - low) < rise / 2)
