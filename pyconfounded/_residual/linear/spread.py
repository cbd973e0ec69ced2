"""The posterior mean of each batch's difference in spread and in skew.

Their sampling noise depends on the genes' tails and correlations, so it is measured, by permuting the batches. An
estimate's trend over the genes' levels, and its rest, are then each shrunk by one factor.
"""

import math

import torch
from torch import Tensor

from ..._numerics.threads import each
from .. import settings
from ..target import Target
from .least_squares import group_means
from .location import prior_grid

NULL_VALUES = 2**21  # the permutations see this many at most


def _moments(residuals: Tensor, observed: Tensor, batch: Tensor, target: Target) -> Tensor:
    """(log spread, skew) x batches x genes, less the target's. A batch with too few values has no difference."""
    batches = len(target.mix)
    share = group_means(observed, batch, batches)
    counts = share * batch.bincount(minlength=batches)[:, None]
    centred = (residuals - (group_means(residuals, batch, batches) / share.clamp_min(1e-9))[batch]) * observed
    size, signed, square = (
        group_means(part, batch, batches) for part in (centred.abs(), centred * centred.abs(), centred.square())
    )
    size = size / share.clamp_min(1e-9) * (counts / (counts - 1).clamp_min(1)).sqrt()
    typical = residuals.abs().sum(0) / observed.sum(0).clamp_min(1) + 1e-30
    # Adding k |z| to a normal z gives z |z| the mean 2 (1 - 2 / pi) k.
    moments = torch.stack(
        [(size / typical + settings.SPREAD_FLOOR).log(), signed / (square + 1e-30) / (2 - 4 / math.pi)]
    )
    weights = counts * (counts > 1)
    pooled = (moments * weights).sum(1, keepdim=True) / weights.sum(0).clamp_min(1)
    return target.contrast @ torch.where(counts > 1, moments, pooled) * (counts > 1)


def _parts(moments: Tensor, trend: Tensor) -> Tensor:
    basis = torch.linalg.qr(trend).Q
    smooth = moments @ basis @ basis.T
    return torch.stack([smooth, moments - smooth])


def spread_and_skew(
    residuals: Tensor,
    observed: Tensor,
    batch: Tensor,
    strata: Tensor,
    target: Target,
    trend: Tensor,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor, Tensor]:
    """Batches x genes of log SD and of skew, and each batch's posterior variance of the first.

    Batches are permuted within `strata`, so a protected group's own spread is no batch effect.
    """
    genes = slice(None, None, residuals.numel() // NULL_VALUES + 1)
    part, seen, in_order = (
        residuals[:, genes].contiguous(),
        observed[:, genes].contiguous(),
        strata.argsort(stable=True),
    )

    def permuted(draw: Tensor) -> Tensor:
        shuffled = torch.empty_like(batch).index_copy_(0, in_order, batch[(strata + draw.to(batch.device)).argsort()])
        return _parts(_moments(part, seen, shuffled, target), trend[genes]).square().sum(3)

    draws = [torch.rand(len(batch), generator=generator, dtype=torch.float64) for _ in range(settings.PERMUTATIONS)]
    squares = torch.stack(each(permuted, draws, batch.device))
    ratio = _parts(_moments(part, seen, batch, target), trend[genes]).square().sum(3) / (squares.mean(0) + 1e-12)
    # The squared length of noise is close to a scaled chi-square with these degrees of freedom.
    dof = (2 * squares.mean(0).square() / (squares.var(0) + 1e-12)).clamp_max(part.shape[1])
    grid = prior_grid(residuals)
    fits = -dof[..., None] * (grid.log1p() + ratio[..., None] / (1 + grid)) / 2
    share = fits.softmax(3) @ (grid / (1 + grid)) * (squares.std(0) > 1e-4 * squares.mean(0))
    log_sd, skew = (_parts(_moments(residuals, observed, batch, target), trend) * share[..., None]).sum(0)
    return log_sd, skew, (share * squares.mean(0)).sum(0)[0, :, None] / part.shape[1]
