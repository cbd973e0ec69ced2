"""The posterior mean of each batch's difference in spread and in skew.

Their sampling noise depends on the genes' tails and correlations, so it is measured, by permuting the batches. An
estimate's trend over the genes' levels, and its rest, are then each shrunk by one factor.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..._numerics.pieces import group_means
from ..._numerics.threads import each
from ..._stats.grid import belief, log_likelihood, prior_grid
from .. import settings
from ..target import Target

NULL_VALUES = 2**21  # the permutations see this many at most
MOST_NOISE = 0.5  # a difference in log SD beyond this is one of units, and makes no batch the cleaner one
MOST_SKEW = 0.5  # past 1, the correction would no longer keep the values' order


def moments(residuals: Tensor, weight: Tensor, batch: Tensor, target: Target, unit: Tensor | float = 1) -> Tensor:
    """(log spread, skew) x batches x genes, less the target's. A batch with too few values has no difference.

    `unit` is batches x 1: their overall spread, over that of all.
    """
    batches = len(target.mix)
    share = group_means(weight, batch, batches).clamp_min(1e-9)
    counts = share * batch.bincount(minlength=batches)[:, None]
    means = group_means(residuals * weight, batch, batches) / share
    centred = residuals - means.index_select(0, batch)
    sizes = centred.abs() * weight
    spread = group_means(sizes, batch, batches) / share * (counts / (counts - 1).clamp_min(1)).sqrt()
    typical = (residuals.abs() * weight).sum(dim=0) / weight.sum(dim=0).clamp_min(1) + 1e-30
    # Adding k |z| to a normal z gives z |z| the mean 2 (1 - 2 / pi) k.
    signed = group_means(sizes * centred, batch, batches)
    square = group_means(sizes * centred.abs(), batch, batches) + 1e-30
    log_spread = (spread / typical + settings.SPREAD_FLOOR * unit).log()
    found = torch.stack([log_spread, signed / square / (2 - 4 / math.pi)])
    enough = counts > 1.5
    say = counts * enough
    pooled = (found * say).sum(dim=1, keepdim=True) / say.sum(dim=0).clamp_min(1)
    return target.contrast @ torch.where(enough, found, pooled) * enough


def _parts(found: Tensor, trend: Tensor) -> Tensor:
    """(The trend over the genes' levels, the rest) x the shape of `found`."""
    basis = torch.linalg.qr(trend).Q
    smooth = found @ basis @ basis.T
    return torch.stack([smooth, found - smooth])


@dataclass
class Shrinkage:
    share: Tensor  # (trend, rest) x (log spread, skew) x batches: how much of an estimate is effect
    unit: Tensor  # for `moments`
    variance: Tensor  # batches: the posterior's, of a gene's log spread

    @classmethod
    def fit(
        cls,
        residuals: Tensor,
        weight: Tensor,
        batch: Tensor,
        *,
        strata: Tensor,
        target: Target,
        trend: Tensor,
        log_odds: Tensor,
        ties: float,
        generator: torch.Generator,
    ) -> "Shrinkage":
        """From samples x some genes. Batches are permuted within `strata`, so a group's own spread is no effect.

        `log_odds` are those of an effect in each batch, from its means. `ties` is that of the `Profiles`.
        """
        in_order = strata.argsort(stable=True)

        def squared_length(codes: Tensor, unit: Tensor | float = 1) -> Tensor:
            return _parts(moments(residuals, weight, codes, target, unit), trend).square().sum(dim=3)

        def permuted(draw: Tensor) -> Tensor:
            order = (strata + draw.to(batch.device)).argsort()
            return squared_length(torch.empty_like(batch).index_copy_(0, in_order, batch[order]))

        draws = [torch.rand(len(batch), generator=generator, dtype=torch.float64) for _ in range(settings.PERMUTATIONS)]
        null = torch.stack(each(permuted, draws, batch.device))
        noise = null.mean(dim=0)
        sizes = (residuals.abs() * weight).mean(dim=1, keepdim=True) + 1e-30
        unit = (group_means(sizes, batch, len(target.mix)) / sizes.mean()).clamp(1e-3, 1)
        ratio = squared_length(batch, unit) / (noise + 1e-12)
        # The squared length of noise is close to a scaled chi-square with these degrees of freedom.
        dof = (2 * noise.square() / (null.var(dim=0) + 1e-12)).clamp_max(residuals.shape[1])
        grid = prior_grid(residuals)
        fits = dof[..., None] * log_likelihood(ratio[..., None], 1 + grid)
        share = fits.softmax(dim=3) @ (grid / (1 + grid))
        share *= null.std(dim=0) > 1e-4 * noise  # else no permutation changed anything
        own_log_odds = (fits.logsumexp(dim=3) - math.log(len(grid)) - fits[..., 0]).amax(dim=(0, 1))
        share *= 1 - ties * (1 - belief(log_odds + own_log_odds + math.log(settings.EFFECT_ODDS)))
        return cls(share=share, unit=unit, variance=(share * noise).sum(dim=0)[0] / residuals.shape[1])

    def log_gain_and_skew(self, found: Tensor, *, target: Target, trend: Tensor) -> tuple[Tensor, Tensor]:
        """Each is batches x genes. `found` has the `moments` of all genes."""
        parts = _parts(found, trend).mul_(self.share[..., None])
        log_sd, skew = parts.sum(dim=0)
        # A spread that like genes share is noise, of which the target has the batches' mean precision, so that a clean
        # batch is not made as noisy as the others. The rest is a gene's scale, of which it has their mean.
        log_noise = parts[0, 0].clamp(-MOST_NOISE, MOST_NOISE)
        mix = target.mix.clamp_min(0)
        mix = mix / mix.sum(dim=1, keepdim=True)
        log_gain = (mix @ (log_sd - log_noise).expm1()).log1p() - (mix @ (-2 * log_noise).expm1()).log1p() / 2 - log_sd
        log_gain -= 1.5 * self.variance[:, None]  # the gain with the least expected squared error, if its log is normal
        return log_gain, skew.clamp(-MOST_SKEW, MOST_SKEW)
