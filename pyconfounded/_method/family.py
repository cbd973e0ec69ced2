"""Choose between the bulk model and the cell model. The values and the options decide, and never their number."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .._design.design import Design
from .._numerics.pieces import by_rows, least_positive
from .._options.options import Options
from . import settings


@dataclass
class Family:
    name: str  # "bulk" or "cells"
    composition: str  # "same" or "different"; or "auto", which the bulk model weighs by itself
    reason: str


def dropout(logs: Tensor, *, has_floor: bool) -> float:
    """The chance that a gene which one sample detects is undetected in another. `logs` is samples x genes.

    Without a floor, a gene's undetected values are those tied at its least one, as in cells that were scaled.
    """
    least = 0 if has_floor else logs.nan_to_num(torch.inf).amin(dim=0)
    measured = (~logs.isnan()).sum(dim=0)
    undetected = (logs <= least).sum(dim=0)
    if not has_floor:
        undetected = (undetected - 1).clamp_min(0)
    detected = (measured - undetected) / measured.clamp_min(1)
    missed = undetected / (measured - 1).clamp_min(1)
    return float((detected * missed).sum() / detected.sum().clamp_min(1e-9))


def library_size(logs: Tensor) -> float:
    """A typical sample's molecules, if its least value above the floor stands for one."""

    def molecules(part: Tensor) -> Tensor:
        linear = part.nan_to_num().clamp_min_(0).double().expm1_()
        return linear.sum(dim=1) / least_positive(linear, 1)

    return float(by_rows(molecules, logs).median())


def drops_out(logs: Tensor, *, has_floor: bool) -> bool:
    """Whether genes are missed as in single cells. No bulk library is small, so a small one needs less to show it."""
    depth = min(library_size(logs) / settings.CELL_LIBRARY, 1) if has_floor else 1
    return dropout(logs, has_floor=has_floor) > settings.CELL_DROPOUT * depth


def choose_family(logs: Tensor, design: Design, options: Options, *, has_floor: bool) -> Family:
    """`logs` are some of the samples."""
    asked = options.composition
    bridges = design.bridges()
    if bridges >= settings.FEWEST_BRIDGES and asked == "auto" and not design.terms:
        return Family("bulk", "different", "replicates bridge the batches, and nothing is protected")
    cells = not bridges and drops_out(logs, has_floor=has_floor)
    if asked != "auto":
        by_state = cells or (asked == "different" and not bridges)
        return Family("cells" if by_state else "bulk", asked, "it was asked for")
    if cells:
        return Family("cells", "different", "genes drop out as they do in single cells")
    if options.use_rep is not None and not bridges:
        return Family("cells", "different", "an embedding is most likely one of cells")
    return Family("bulk", "auto", "the data looks like a bulk experiment")


def telling_rows(shape: tuple[int, ...]) -> np.ndarray:
    """Evenly spaced rows that are enough to tell the family."""
    count = max(min(settings.FAMILY_ROWS, settings.FAMILY_VALUES // shape[1]), 2)
    return np.unique(np.linspace(0, shape[0] - 1, count).astype(int))
