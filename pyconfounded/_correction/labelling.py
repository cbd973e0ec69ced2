"""Give a model its reference's labels, and label mapped samples with them."""

import numpy as np
import pandas as pd
import torch

from .._apply.job import Job
from .._data.sampling import MOST_CELLS, covering_sample
from .._design.design import named
from .._method.mapping.labels import FEWEST_OF_A_LABEL, Labeller
from .._method.model import ResidualModel
from .._numerics.threads import CPU
from .._runtime.devices import plain_torch, to_device
from .._runtime.messages import listed, log


def labeller_of(job: Job, column: pd.Series) -> Labeller:
    """`job` gives the reference's embedding."""
    given = named(column)
    sizes = given.value_counts()
    rare = sizes.index[sizes < FEWEST_OF_A_LABEL]
    rows = np.flatnonzero((given.codes >= 0) & ~given.isin(rare))
    if not len(rows):
        raise ValueError(
            f"No label of {column.name!r} has {FEWEST_OF_A_LABEL} samples. Name a column of groups, such as cell types."
        )
    if len(rare):
        log.info(f"The model won't give the labels {listed(rare)}, as they have under {FEWEST_OF_A_LABEL} samples.")
    rows = rows[covering_sample(given.codes[rows].astype(int), MOST_CELLS, np.random.default_rng(0))]
    points = torch.as_tensor(job[rows].run().embedding)
    with plain_torch():
        return Labeller.fit(str(column.name), points, np.asarray(given, str)[rows])


@plain_torch()
def label_columns(job: Job, embedding: np.ndarray, support: np.ndarray) -> dict[str, np.ndarray | pd.Categorical]:
    """Each mapped sample's label and its confidence; or nothing, if the model has no labels."""
    if not isinstance(job.model, ResidualModel) or job.model.labeller is None:
        return {}
    labeller = to_device(job.model.labeller, CPU)
    label, confidence = labeller(torch.as_tensor(embedding), torch.as_tensor(support))
    return {
        f"{labeller.name}_predicted": pd.Categorical.from_codes(label.numpy(), labeller.labels),
        f"{labeller.name}_confidence": confidence.numpy(),
    }
