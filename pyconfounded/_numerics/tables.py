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
