"""Tests of the numbers of cells. Shares sum to one, so each is read against the types that don't change (Zhou 2022)."""

import numpy as np
import pandas as pd

from .._data.log2 import Log2
from .design import Plan
from .tests import tests_of

CHANGED = 3.0  # standard errors from the median change, past which a type has no part in the reference


def abundance_tests(numbers: np.ndarray, plan: Plan) -> pd.DataFrame:
    """`numbers` is samples x types. A type that a sample lacks has the same small share in any sample."""
    totals = numbers.sum(axis=1, keepdims=True)
    logs = np.log2(numbers / totals + 0.5 / np.median(totals))
    first = tests_of(Log2(logs - logs.mean(axis=1, keepdims=True)), plan)
    change, error = first["log2_fold_change"], first["standard_error"]
    is_near = (1 - np.square((change - change.median()) / error / CHANGED)).clip(0) ** 2 + 1e-6
    say = (is_near / error).fillna(0).to_numpy()
    # A type isn't its own reference, which would hide its noise.
    others = say[:, None] * (1 - np.eye(len(say))) + 1e-30
    table = tests_of(Log2(logs - logs @ (others / others.sum(axis=0))), plan)
    return table.assign(mean_expression=(numbers / totals).mean(axis=0)).rename(
        columns={"mean_expression": "mean_share"}
    )
