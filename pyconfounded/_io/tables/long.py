"""Tables with a row for each sample and gene."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from ..._design.columns import nested
from ..._runtime.messages import require
from ..._runtime.spelling import arg
from .grid import Grid
from .numbers import TEXT, Numbers

MOST_COLUMNS = 40
MOST_MEASURES = 3  # columns of numbers that belong to neither the sample nor the gene


def refuse_if_long(grid: Grid, numbers: Numbers, rows: np.ndarray) -> None:
    """Two columns of names cross: each pair of them has one row."""
    if len(grid.header) > MOST_COLUMNS:
        return
    is_text = (numbers.kinds[rows] == TEXT).mean(axis=0) > 0.5
    codes = {at: pd.factorize(grid.text(rows, [at])[:, 0])[0] for at in np.flatnonzero(is_text)}
    keys = [at for at, own in codes.items() if 3 <= own.max() < len(rows) / 3]
    for one, other in combinations(keys, 2):
        size = codes[other].max() + 1
        if not len(np.unique(codes[one] * size + codes[other])) == len(rows) >= size * (codes[one].max() + 1) / 2:
            continue
        columns = numbers.values[rows][:, ~is_text].T
        if sum(not (nested(codes[one], own) or nested(codes[other], own)) for own in columns) <= MOST_MEASURES:
            raise ValueError(
                f"{grid.path.name} looks like a long table, with a row for each {grid.header[one]!r} and "
                f"{grid.header[other]!r}. Name its sample, gene and value columns with {arg('long')}. If it is a "
                f"matrix, name its {arg('genes')}."
            )


def long_columns(grid: Grid, names: Sequence[str], rows: np.ndarray) -> list[int]:
    if len(set(names)) != 3 or len(names) != 3:
        raise ValueError(f"{arg('long')} takes three columns: the sample, the gene and the value.")
    folded = {name.casefold(): name for name in grid.header}
    names = [name if name in grid.header else folded.get(name.casefold(), name) for name in names]
    for name in names:
        require(name, grid.header, "column")
    columns = [grid.header.index(name) for name in names]
    if (is_blank := (grid.text(rows, columns[:2]) == "").any(axis=1)).any():
        raise ValueError(
            f"{grid.place(rows[is_blank.argmax()], columns[1])} has no sample or no gene. Delete that row."
        )
    return columns


def axis_of(names: np.ndarray, others: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's code; and for each name, the other columns that have one value for it."""
    codes, found = pd.factorize(names)
    own = others[[name for name in others if nested(codes, others[name])]]
    return codes, own.iloc[np.unique(codes, return_index=True)[1]].set_axis(pd.Index(found, dtype=object))
