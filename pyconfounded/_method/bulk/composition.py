"""Whether a gap along the axes that vary inside batches is a batch effect, or a different mix of sample types.

An effect displaces every sample, so removing it brings samples nearer to those of other batches. If the batches only
hold the same types in different shares, removing their gap pulls like samples apart.
"""

import math

import torch
from torch import Tensor

from .. import settings
from .posterior import belief


def _log_distances(points: Tensor, batch: Tensor, noise: Tensor) -> Tensor:
    """Each sample's log squared distance to the nearest one of another batch."""
    squares = torch.cdist(points, points).square().masked_fill(batch[:, None] == batch, torch.inf)
    return (squares.amin(dim=1) + noise).log()


def uneven_types(*, aligned: Tensor, unaligned: Tensor, batch: Tensor) -> float:
    """The belief, from 0 to 1, that the gap is a mix of types. The points are samples x axes, without it and with it.

    Both are scored by the nearest-neighbour estimate of each sample's density among the other batches.
    """
    if len(batch.unique()) < 2:
        return 0.0
    noise = 1e-6 * aligned.var(dim=0).sum() + 1e-30
    evidence = _log_distances(aligned, batch, noise) - _log_distances(unaligned, batch, noise)
    return float(belief(evidence.sum() - math.log(settings.EFFECT_ODDS)))
