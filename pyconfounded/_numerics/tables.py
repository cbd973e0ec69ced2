"""Piecewise-linear functions."""

import torch
from torch import Tensor


def look_up(table: Tensor, at: Tensor, reach: float, group: Tensor | None = None) -> Tensor:
    """Interpolate samples x genes in a knots x genes table, or in each sample's group's. Knots span ±`reach` evenly."""
    last = table.shape[-2] - 1
    position = (at + reach).mul_(last / (2 * reach))
    left = position.floor().clamp_(0, last - 1)
    places = left.long() if group is None else left.long().add_(group[:, None] * (last + 1))
    table = table.flatten(0, -2)
    return torch.lerp(table.gather(0, places), table[1:].gather(0, places), position.sub_(left))


def interpolate(at: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Piecewise-linear interpolation along the last axis, with any leading axes."""
    right = torch.searchsorted(knots.contiguous(), at.contiguous()).clamp(1, knots.shape[-1] - 1)
    low, high = knots.gather(-1, right - 1), knots.gather(-1, right)
    return torch.lerp(values.gather(-1, right - 1), values.gather(-1, right), (at - low) / (high - low).clamp_min(1e-9))
