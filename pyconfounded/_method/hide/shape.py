"""The last step on the scores: give each batch the distribution that like samples of all batches have."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..._numerics.layout import DENSE, Stored
from ..._numerics.normal import normal_cdf
from ..._numerics.pieces import by_columns
from ..._numerics.tables import interpolate
from ..._numerics.threads import each
from . import settings
from .chance import Contrasts, by_chance
from .scores import smooth_shares


def fit_shape(scores: Tensor, batch: Tensor, contrasts: Contrasts, reach: float) -> Tensor:
    """Batches x knots x genes: what to add to a score. `scores` has NaN where there is none.

    A batch's CDF differs from its target's by a Brownian bridge, if by chance. So the gap is taken apart along that
    bridge's leading axes, which are smooth, and each part is shrunk.
    """
    knots = torch.linspace(-reach, reach, settings.SHAPE_KNOTS, device=scores.device)
    normal = normal_cdf(knots)
    axes = torch.linalg.eigh((torch.minimum(normal[:, None], normal) - normal[:, None] * normal).cpu()).eigenvectors
    axes = axes[:, -settings.SHAPE_TERMS :].to(scores.device)
    draws, batches, _ = contrasts.weights.shape
    weights = torch.cat([one_hot(batch, batches).float(), contrasts.weights.flatten(0, 1).T], dim=1)

    def tally(strip: Tensor, _: slice) -> tuple[Tensor, Tensor, Tensor]:
        """Each score is an entry of a sparse matrix, with a column for each gene and bin."""
        bins = (strip + reach).mul_((len(knots) - 1) / (2 * reach)).ceil_().clamp_(0, len(knots)).add_(1)
        layout, bins = DENSE.stored(bins.nan_to_num_())
        layout = Stored(layout.starts, layout.gene * (len(knots) + 1) + bins.int() - 1, layout.genes * (len(knots) + 1))
        sums = layout.cross(torch.ones_like(bins), weights).unflatten(0, (strip.shape[1], -1)).cumsum(dim=1)
        own, weighted = sums.permute(1, 2, 0).tensor_split([batches], dim=1)
        counts = own[-1]
        shares = own.sum(dim=1, keepdim=True) / counts.sum(dim=0).clamp_min(1)
        gaps = (weighted - shares * weighted[-1])[:-1].unflatten(1, (draws, batches)) / counts.clamp_min(1)
        return counts, own[:-1], torch.tensordot(axes.T, contrasts.from_target(gaps), 1)

    counts, below, parts = by_columns(tally, scores)
    squares = (parts[:-1].square() * counts).sum(dim=(2, 3))  # the last part is much like the mean, which is done
    gained = (squares[:, 0] / (squares[:, 1:].mean(dim=1) + 1e-30) - 1).sum()  # in units of chance
    spare = float((gained / 2).clamp(0, 1))  # the mean and the spread each cost one
    excesses = each(lambda part: part[0] - by_chance(part[0], part[1:], counts, spare), list(parts), scores.device)
    change = torch.tensordot(axes, torch.stack(excesses), 1)
    own = smooth_shares(below, counts, knots).movedim(0, -1)
    target = (own - change.movedim(0, -1)).sort(dim=-1).values + 1e-4 * knots  # so that flat stretches invert
    moved = interpolate(own + 1e-4 * knots, target, knots.expand_as(own)).clamp(-reach - 1, reach + 1)
    return (moved - knots).mT.contiguous()
