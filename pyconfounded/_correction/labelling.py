"""Learn labels in an embedding, and give them to other samples there."""

import numpy as np
import pandas as pd
import torch

from .._data.sampling import MOST_CELLS, covering_sample
from .._design.design import named
from .._method.labels import FEWEST_OF_A_LABEL, Labeller
from .._numerics.threads import CPU
from .._runtime.devices import plain_torch, to_device
from .._runtime.messages import listed, log


def labelled_rows(column: pd.Series) -> np.ndarray:
    """Those to learn from."""
    given = named(column)
    sizes = given.value_counts()
    rare = sizes.index[sizes < FEWEST_OF_A_LABEL]
    rows = np.flatnonzero((given.codes >= 0) & ~given.isin(rare))
    if not len(rows):
        raise ValueError(
            f"No label of {column.name!r} has {FEWEST_OF_A_LABEL} samples. Name a column of groups, such as cell types."
        )
    if len(rare):
        log.info(f"No sample gets the labels {listed(rare)}, as they have under {FEWEST_OF_A_LABEL} samples.")
    return rows[covering_sample(given.codes[rows].astype(int), MOST_CELLS, np.random.default_rng(0))]


@plain_torch()
def labeller_of(column: pd.Series, points: np.ndarray, batch: pd.Categorical) -> Labeller:
    """Each has an entry for every one of the `labelled_rows`."""
    return Labeller.fit(str(column.name), torch.as_tensor(points), np.asarray(named(column), str), batch.codes)


@plain_torch()
def label_columns(
    labeller: Labeller, points: np.ndarray, support: np.ndarray
) -> dict[str, np.ndarray | pd.Categorical]:
    label, confidence = to_device(labeller, CPU)(torch.as_tensor(points), torch.tensor(support).float().nan_to_num(1))
    return {
        f"{labeller.name}_predicted": pd.Categorical.from_codes(label.numpy(), labeller.labels),
        f"{labeller.name}_confidence": confidence.numpy(),
    }
