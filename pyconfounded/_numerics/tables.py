"""Piecewise-linear functions."""

import torch
from torch import Tensor


def ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)


def interpolate(at: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Piecewise-linear interpolation along the last axis, with any leading axes."""
    right = torch.searchsorted(knots.contiguous(), at.contiguous()).clamp(1, knots.shape[-1] - 1)
    low, high = knots.gather(-1, right - 1), knots.gather(-1, right)
    return torch.lerp(values.gather(-1, right - 1), values.gather(-1, right), (at - low) / (high - low).clamp_min(1e-9))


def look_up(table: Tensor, gene: Tensor, position: Tensor) -> Tensor:
    """Read a genes x knots table at fractional knot positions, held at its ends."""
    knots = table.shape[1]
    position = position.clamp(0, knots - 1)
    left = position.floor().clamp_max_(knots - 2)
    flat, index = table.reshape(-1), left.int().add_(gene, alpha=knots).reshape(-1)
    low, high = (values.index_select(0, index).view_as(position) for values in (flat, flat[1:]))
    return low.lerp_(high, position.sub_(left))
