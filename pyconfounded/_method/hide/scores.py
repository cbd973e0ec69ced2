"""A monotone map per gene to roughly normal scores, in which a shift respects the gene's range and modes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._numerics.entries import look_up
from ..._numerics.normal import normal_quantile
from ..._numerics.tables import interpolate
from . import settings


@dataclass
class Curve:
    """An increasing function per gene, tabulated at even steps and continued at its mean slope."""

    start: Tensor
    step: Tensor
    table: Tensor

    def __call__(self, values: Tensor, gene: Tensor) -> Tensor:
        slope = (self.table[:, -1] - self.table[:, 0]) / (self.table.shape[1] - 1)
        return look_up(self.table, self.start, self.step, slope, gene, values)

    def inverse(self) -> "Curve":
        knots = self.table.shape[1]
        ticks = torch.arange(2 * knots, device=self.table.device)
        start, step = self.table[:, 0], (self.table[:, -1] - self.table[:, 0]) / (2 * knots - 1)
        inputs = self.start[:, None] + self.step[:, None] * ticks[:knots]
        return Curve(start, step, interpolate(start[:, None] + step[:, None] * ticks, self.table, inputs))


def normal_scores(values: Tensor, mask: Tensor) -> Curve:
    """Fit on the values where `mask` is 1."""
    count, bins = mask.sum(0), max(4, min(len(values) // 4, 192))
    centred = values * mask
    mean = centred.sum(0) / count.clamp_min(1)
    centred.addcmul_(mask, mean, value=-1)
    low, high = centred.amin(0), centred.amax(0)
    pad = 1e-3 * (high - low) + 1e-5 * mean.abs() + 1e-6 * mean.abs().mean() + 1e-30
    low, step = low - pad, (high - low + 2 * pad) / bins
    spread = (centred.square().sum(0) / count.clamp_min(1)).sqrt() + pad
    below = values.new_zeros(bins + 1, values.shape[1])
    below[1:].scatter_add_(0, centred.sub_(low).div_(step).clamp_(0, bins - 1).long(), mask)
    below = below.cumsum(0)
    line = (low + step * torch.arange(bins + 1, device=values.device)[:, None]) / spread
    empirical = 0.95 * count.square() / (count.square() + settings.HALF_EMPIRICAL**2)
    table = torch.lerp(line, normal_quantile((below + 0.5) / (count + 1)), empirical)
    return Curve(mean + low, step, table.T.contiguous())
