"""What the least values of a matrix mean: a floor that stands for "not detected", or a zero for "not measured"."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .._matrix.values import Matrix
from .profile import STRAY, least_value, some_rows

SEEN_VALUES = 2**20
FEWEST_ROWS = 8
PILE = 0.01  # of a sample's values; so many tie at its least one only if that is a count of zero or of one


@dataclass
class Floor:
    """On the model's scale."""

    at_zero: bool  # zero is the least of the logs, and means "not detected"
    pile: float = PILE

    def __call__(self, logs: Tensor) -> Tensor:
        """Samples x 1. A sample has a floor of its own if many of its values tie at its least one, as after voom."""
        least = logs.nan_to_num(torch.inf).amin(dim=1, keepdim=True)
        ties = (logs == least).sum(dim=1, keepdim=True) - 1
        return torch.where(ties > max(self.pile * logs.shape[1], 2), least, 0 if self.at_zero else -torch.inf)


def _some_rows(matrix: Matrix) -> Iterator[np.ndarray]:
    return some_rows(matrix, max(SEEN_VALUES // matrix.shape[1], FEWEST_ROWS))


def floor_of(matrix: Matrix, *, above: float = -np.inf) -> float | None:
    """The least value `above` any placeholder, if many are tied at it, as at log(0 + pseudocount). No stray decides."""
    rows = [row[row >= above] for row in _some_rows(matrix)]
    values = np.concatenate(rows)
    strays = max(2, int(STRAY * len(values)))
    if len(values) <= strays:
        return None
    least = float(values.min())
    if (values == least).sum() <= strays:  # otherwise the many ties would make this slow
        least = float(np.partition(values, strays)[strays])
    by_design = len(rows) if least else 0  # quantile normalisation gives each sample every value once
    return least if (values == least).sum() > strays + by_design else None


def zero_is_missing(matrix: Matrix, least: float) -> bool:
    """Whether zeros lie under all measured values, from `least` up. In normalised counts, many tie at one count."""
    if least_value(matrix) < least:
        return False
    ties = measured = negative = 0
    for row in _some_rows(matrix):
        positive = row[row > 0]
        measured += len(positive)
        negative += (row < 0).sum()
        ties += (positive == positive.min()).sum() - 1 if len(positive) else 0
    return bool(ties < PILE * measured and negative <= STRAY * measured)
