"""Whether a gap along the axes that vary inside batches is a batch effect, or a different mix of sample types.

Along the gap, samples follow a mixture of a few types, of which each batch has its own shares:

    x ~ sum_k share[b, k] N(centre[k], variance[b])

If the gap is an effect, the batches' types line up once it is removed. If it is their mix, they line up as they are.
"""

import math

import torch
from torch import Tensor

from ..._numerics.pieces import group_means
from ..._stats.grid import belief, log_likelihood
from .. import settings

EM_ROUNDS = 60


def _mixture_fit(points: Tensor, batch: Tensor) -> Tensor:
    """The log likelihood of the mixture, fitted to points on a line."""
    low, high = points.quantile(points.new_tensor([0.05, 0.95]))
    centres = low + (high - low) * torch.linspace(0, 1, settings.TYPES, device=points.device)
    least_variance = 1e-3 * points.var() + 1e-30
    variance = points.var() / settings.TYPES**2 + least_variance
    sizes = batch.bincount()[:, None]
    shares = points.new_full((len(sizes), settings.TYPES), 1 / settings.TYPES)
    for _ in range(EM_ROUNDS):
        fits = shares.log()[batch] + log_likelihood((points[:, None] - centres).square(), variance)
        members = fits.softmax(dim=1)
        centres = (points / variance.flatten()) @ members / (members / variance).sum(dim=0).clamp_min(1e-30)
        squares = (members * (points[:, None] - centres).square()).sum(dim=1, keepdim=True)
        own = group_means(squares, batch).lerp(squares.mean(), settings.TYPES / (sizes + settings.TYPES))
        variance = own[batch] + least_variance
        shares = group_means(members, batch).lerp(members.mean(dim=0), settings.POOLED_SHARES)
    return fits.logsumexp(dim=1).sum()


def uneven_types(*, aligned: Tensor, gaps: Tensor, batch: Tensor) -> float:
    """The belief, from 0 to 1, that the gaps are a mix of types. `aligned` places each sample without its gap."""
    lines_up = _mixture_fit(aligned + gaps, batch) - _mixture_fit(aligned, batch)
    beyond_luck = (gaps.square().sum() / (aligned.var() + 1e-30) - batch.max()) / 2
    return float(belief(lines_up.minimum(beyond_luck) - math.log(settings.CLEAR_ODDS)))
