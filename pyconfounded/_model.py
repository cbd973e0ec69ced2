"""What a fitted model offers, whichever method made it. `_apply` needs no more."""

from dataclasses import dataclass, field
from functools import reduce
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ._data.scale import Scale
from ._design.coding import DesignMatrix
from ._design.design import Design
from ._matrix.values import Matrix
from ._numerics.layout import DENSE, Layout, Stored
from ._numerics.pieces import by_columns, row_pieces


@dataclass
class Block:
    """A model's output for some rows."""

    embedding: Tensor
    support: Tensor  # from 0 to 1: how well other batches cover the row's state; NaN where a model can't tell
    genes: Tensor | None = None  # in the layout of the input
    still: Tensor | None = None  # marks rows that must come back as they are instead
    change: Tensor | None = None  # each gene's summed squared change, on the log scale


class Model(Protocol):
    scale: Scale
    skipped: Tensor  # marks genes that come back as they are
    seed: int

    @property
    def columns(self) -> dict[str, list[str]]:
        """The names of the design's columns that the model reads, as `batch`, `protect`, `remove` and `order`."""

    @property
    def is_sparse(self) -> bool:
        """Whether every zero stays one, so that it can be given the stored values alone."""

    def check(self, design: Design) -> None:
        """Raises a ValueError for a design that the model can't correct."""

    def check_values(self, matrix: Matrix) -> None:
        """Raises a ValueError for values on another scale."""

    def code(self, design: Design) -> DesignMatrix: ...

    def __call__(self, values: Tensor, design: DesignMatrix, *, genes: bool, layout: Layout = DENSE) -> Block:
        """Correct some samples' values. They belong to one part of the model."""

    def losses(self) -> dict[str, np.ndarray]: ...


@dataclass
class SplitCluster:
    """Cells that have hardly a neighbour from another batch."""

    share: float  # of all cells
    markers: list[int]  # the genes' positions


@dataclass
class Findings:
    """What a fit saw of one batch key, for the user's report."""

    found: bool
    gap_over_chance: float
    overlap: Tensor  # per batch, the share of its samples that have counterparts in the batches of its target
    clusters: Tensor
    linked: Tensor  # per batch, whether anything tells its effect from its biology
    uneven_types: float = 0.0  # of bulk samples, the chance that the batches hold types in different shares
    weights: dict[str, Tensor] = field(default_factory=dict)  # of the cell model, each with a value per batch
    split: list[SplitCluster] = field(default_factory=list)
    absent: Tensor | None = None  # of the cell model: a mask of the genes that some batch lacks


@dataclass
class Fit:
    """What a model found in the samples that it was fitted on."""

    findings: list[Findings]
    corrects: bool
    composition: str = "same"
    reason: str = "the published network assumes it"
    absent: list[int] = field(default_factory=list)  # genes that a batch lacks
    drifts: bool = False
    description: str = ""  # what the data was taken as, and why
    hiding: dict[str, float] = field(default_factory=dict)  # how well that went


def constant_genes(values: Tensor) -> Tensor:
    def varies(part: Tensor, _: slice) -> tuple[Tensor]:
        return (part.nan_to_num(-torch.inf).amax(0) > part.nan_to_num(torch.inf).amin(0),)

    return ~by_columns(varies, values)[0]


def squared_change(before: Tensor, after: Tensor, rows: Tensor, layout: Layout = DENSE) -> Tensor:
    """Summed over the marked rows."""
    if isinstance(layout, Stored):
        return layout.cross((after - before).square_().nan_to_num_(), rows.float()[:, None])[:, 0]
    changes = (rows[at].float() @ (after[at] - before[at]).square_().nan_to_num_() for at in row_pieces(before))
    return reduce(torch.add, changes)
