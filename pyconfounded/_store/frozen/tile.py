"""What a step of format 2 is applied to."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

Entries = dict[str, Any]  # of one part of the document


@dataclass
class Tile:
    """Samples of one batch. Each tensor has a row per sample."""

    batch: int
    logs: Tensor
    groups: Tensor
    protected: Tensor  # the groups, the amounts, and the indicators of crossed keys
    removed: Tensor
    depth: Tensor
    hashes: Tensor
