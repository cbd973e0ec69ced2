"""Refuse a matrix in which some samples are logs, and others are not."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._runtime.messages import listed
from .profile import BASE_ROWS, LARGEST_LOG, WHOLE, Profile, tail
from .sampling import Sample

GAP = 3.0  # between the largest values of the two sets; samples of one kind have tops all along the way
TAIL = 2.0  # between their tails, which other units, another depth or a stray value leave as they are


def check_logged_alike(sample: Sample, names: pd.Index | None) -> None:
    """`names` are those of the data's samples."""
    matrix = sample.matrix
    tops = matrix.max(axis=1).toarray().ravel() if sp.issparse(matrix) else np.fmax.reduce(matrix, axis=1)
    unlogged = np.flatnonzero(tops > LARGEST_LOG)
    logged = np.flatnonzero((tops > 0) & (tops <= LARGEST_LOG))
    if not len(unlogged) or not len(logged) or tops[unlogged].min() < GAP * float(tops[logged].max()):
        return
    logs, others = (matrix[rows[:: len(rows) // BASE_ROWS[1] + 1]] for rows in (logged, unlogged))
    if Profile.of(logs).fractional < 1 - WHOLE or tail(others) < TAIL * tail(logs):
        return
    fewer = min(unlogged, logged, key=len)
    batch = np.asarray(sample.design.combined())
    rows = sample.rows[fewer]
    if np.isin(batch, batch[fewer]).sum() == len(fewer):
        who = f"The batches {listed(pd.unique(batch[fewer]))}"
    else:
        who = f"The samples {listed((f'row {row + 1}' for row in rows) if names is None else names[rows])}"
    fault = "don't look logged, while the others do" if fewer is unlogged else "look logged, while the others don't"
    raise ValueError(
        f"{who} {fault}: their values reach {tops[fewer].max():,.4g}, and those of the others "
        f"{np.nanmax(np.delete(tops, fewer)):,.4g}. Put all samples on one scale."
    )
