"""The normal distribution."""

import torch
from torch import Tensor


def normal(generator: torch.Generator, like: Tensor, *shape: int) -> Tensor:
    """Drawn on the CPU, since a device's own generator would act as another seed."""
    return torch.randn(shape, generator=generator).to(like.device)


def normal_cdf(values: Tensor) -> Tensor:
    return torch.erfc(values * -(0.5**0.5)).mul_(0.5)


def normal_quantile(chance: Tensor) -> Tensor:
    """Several times as fast as `ndtri`, and exact enough down to a tail of one in a million."""
    return torch.erfinv(chance.clamp(1e-6, 1 - 1e-6).mul_(2).sub_(1)).mul_(2**0.5)
