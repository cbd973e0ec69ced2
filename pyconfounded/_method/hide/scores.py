"""A monotone map per gene to roughly normal scores, in which a shift respects the gene's range and modes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._numerics.normal import normal_cdf, normal_quantile
from ..._numerics.tables import interpolate, look_up
from . import settings


def smooth_shares(below: Tensor, count: Tensor, knots: Tensor) -> Tensor:
    """Knots x ...: a CDF, from how many of `count` standard values lie `below` each of the even `knots`.

    Its gap from the normal one is shrunk, and blurred over several values, so that it shows none of them.
    """
    normal = normal_cdf(knots)
    gaps = (below.movedim(0, -1) - count[..., None] * normal) / (count[..., None] + settings.NORMAL_PRIOR)
    frequencies = 2 * torch.pi * torch.fft.rfftfreq(2 * len(knots), device=knots.device) / (knots[1] - knots[0])
    kernel = (-(settings.BLUR * frequencies / (count[..., None] + 1)).square() / 2).exp()
    gaps = torch.fft.irfft(torch.fft.rfft(gaps, 2 * len(knots)) * kernel)[..., : len(knots)]
    return (normal + gaps).clamp(1e-6, 1 - 1e-6).cummax(dim=-1).values.movedim(-1, 0)


@dataclass
class Curve:
    """Beyond its table, a score rises by one for each SD."""

    mean: Tensor
    sd: Tensor
    table: Tensor  # knots x genes
    reach: float = 4.0  # the SDs that the table spans on each side of the mean

    @classmethod
    def fit(cls, values: Tensor, mask: Tensor) -> "Curve":
        """From the values where `mask` is 1. `values` holds no NaN."""
        count = mask.sum(dim=0)
        mean = (values * mask).sum(dim=0) / count.clamp_min(1)
        centred = (values - mean) * mask
        sd = (centred.square().sum(dim=0) / count.clamp_min(1)).sqrt() + 1e-4 * mean.abs() + 1e-20
        knots = torch.linspace(-cls.reach, cls.reach, settings.CURVE_KNOTS, device=values.device)[:, None]
        bins = centred.div_(sd).add_(cls.reach).mul_((len(knots) - 1) / (2 * cls.reach)).ceil_().clamp_(0, len(knots))
        below = values.new_zeros(len(knots) + 1, len(sd)).scatter_add_(0, bins.long(), mask).cumsum(dim=0)[:-1]
        shares = smooth_shares(below, count, knots[:, 0])
        return cls(mean, sd, table=normal_quantile(shares).lerp(knots, 0.05))  # which keeps it rising in a gap

    def scores(self, values: Tensor) -> Tensor:
        standard = (values - self.mean) / self.sd
        inside = standard.clamp(-self.reach, self.reach)
        return look_up(self.table, inside, self.reach) + (standard - inside)

    def values(self, scores: Tensor) -> Tensor:
        inside = scores.clamp(self.table[0], self.table[-1])
        knots = torch.linspace(-self.reach, self.reach, len(self.table), device=scores.device)
        standard = interpolate(inside.T, self.table.T, knots.expand(len(self.sd), -1)).T + (scores - inside)
        return torch.addcmul(self.mean, standard, self.sd)
