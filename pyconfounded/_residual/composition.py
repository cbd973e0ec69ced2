"""Choose the assumption about the batches' composition, and say why."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from scipy.special import chdtri
from torch import Tensor

from .._numerics.linalg import gram_inverse, principal_axes
from . import settings


@dataclass
class Composition:
    name: str  # "same" or "different"
    reason: str
    cells: bool  # the samples are many, and often miss a gene that others detect
    has_types: bool = False


def _dropout(values: Tensor) -> float:
    """The chance that a gene above its least value in one sample is at it in another. Scaling doesn't hide that."""
    some = values[:: len(values) // 2000 + 1]
    seen = (some > some.nan_to_num(float("inf")).amin(0)).sum(0) / (~some.isnan()).sum(0).clamp_min(1)
    return float((seen * (1 - seen)).sum() / seen.sum().clamp_min(1e-9))


def _three_means(points: Tensor) -> Tensor:
    """The least sum of squares that three clusters leave of points on a line."""
    ordered = points.double().sort().values
    sums = torch.cat([ordered.new_zeros(1), ordered.cumsum(0)])
    cuts = torch.arange(0, len(sums), len(sums) // 200 + 1, device=points.device)
    low, high = cuts[:, None], cuts.maximum(cuts[:, None])
    spans = ((0 * low, low), (low, high), (high, len(ordered) + 0 * high))
    explained = [(sums[end] - sums[start]).square() / (end - start).clamp_min(1) for start, end in spans]
    return ordered.square().sum() - (explained[0] + explained[1] + explained[2]).max()


def types_differ(values: Tensor, batch: Tensor, protected: Tensor, generator: torch.Generator) -> bool:
    """Whether the batches differ along an axis on which their samples fall into distinct types."""
    sizes = batch.bincount()
    if not (large := (sizes >= settings.FEWEST_FOR_TYPES).nonzero()[:, 0].tolist()) or len(sizes) < 2:
        return False
    values = values[:, :: values.shape[1] // 2000 + 1]
    values, members = (values - values.nanmean(0)).nan_to_num(), torch.nn.functional.one_hot(batch).float()
    design = torch.cat([members, protected], 1)
    slopes = gram_inverse(design) @ (design.T @ values)
    within = values - design @ slopes
    axes = principal_axes(within, min(settings.RANK // 3, *within.shape), generator)
    gaps = (slopes[: len(sizes)] - sizes.float() @ slopes[: len(sizes)] / len(batch)) @ axes * sizes.sqrt()[:, None]
    direction = torch.linalg.svd(gaps, full_matrices=False).Vh[0]
    parts = [within[batch == code] @ (axes @ direction) for code in large]
    parts = [part.clamp(*part.quantile(part.new_tensor([0.1, 0.9]))) for part in parts]  # a few outliers are no type
    total, left = (
        float(sum(map(measure, parts))) for measure in (lambda part: (part - part.mean()).square().sum(), _three_means)
    )
    statistic = float((gaps @ direction).square().sum()) * sum(map(len, parts)) / max(total, 1e-30)
    return left < settings.TYPES_LEAVE * total and statistic > chdtri(len(sizes) - 1, 0.01)


def choose(
    asked: str,
    values: Tensor,
    samples: int,
    batches: int,
    *,
    has_zeros: bool,
    has_types: Callable[[], bool] = lambda: False,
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
    if not bridges and has_types():
        return Composition(
            "different", "the samples fall into distinct types, which the batches hold in different shares", cells, True
        )
    return Composition("same", "the data looks like a bulk experiment", cells)
