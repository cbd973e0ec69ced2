"""Choose the assumption about the batches' composition, and say why."""

from dataclasses import dataclass

from torch import Tensor

from . import settings


@dataclass
class Composition:
    name: str  # "same" or "different"
    reason: str
    cells: bool  # the samples are many, and often miss a gene that others detect


def _dropout(values: Tensor) -> float:
    """The chance that a gene above its least value in one sample is at it in another. Scaling doesn't hide that."""
    some = values[:: len(values) // 2000 + 1]
    seen = (some > some.nan_to_num(float("inf")).amin(0)).sum(0) / (~some.isnan()).sum(0).clamp_min(1)
    return float((seen * (1 - seen)).sum() / seen.sum().clamp_min(1e-9))


def choose(
    asked: str,
    values: Tensor,
    samples: int,
    batches: int,
    *,
    has_zeros: bool,
    bridges: int = 0,
    protects: bool = False,
    embedding: bool = False,
) -> Composition:
    """`values` may be a part of all `samples`."""
    cells = samples >= settings.FEWEST_CELLS and _dropout(values) >= settings.CELL_DROPOUT
    large = samples / batches >= (settings.LARGE_SPARSE_BATCH if has_zeros else settings.LARGE_BATCH)
    if asked != "auto":
        return Composition(asked, "it was asked for", cells)
    if cells:
        return Composition("different", "genes drop out as they do in single cells", cells)
    if embedding and samples >= settings.FEWEST_CELLS and not bridges:
        return Composition("different", "an embedding of many samples is most likely one of cells", cells)
    if bridges >= settings.FEWEST_BRIDGES and not protects:
        return Composition("different", "replicates bridge the batches, and nothing is protected", cells)
    if large and not bridges:
        return Composition("different", "the batches are larger than those of a designed bulk experiment", cells)
    return Composition("same", "the data looks like a bulk experiment", cells)
