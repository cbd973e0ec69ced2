"""Posteriors over a grid of prior variances. An estimate d of an effect e, in units of its noise, has

d ~ N(e, 1),    e ~ N(0, ratio),    E[e | d, ratio] = d ratio / (1 + ratio)
"""

import torch
from torch import Tensor


def prior_grid(like: Tensor) -> Tensor:
    """Of the ratio: zero, and doubling from too small to see to too large to shrink."""
    return torch.cat([like.new_zeros(1), 2 ** torch.arange(-3.0, 13, device=like.device)])


def log_likelihood(squares: Tensor, variance: Tensor) -> Tensor:
    """Of centred normal estimates, up to a constant."""
    return -(variance.log() + squares / variance) / 2


def belief(log_odds: Tensor) -> Tensor:
    """1 - 1 / odds: nearly the chance where that is high, and exactly 0 where the opposite is the likelier."""
    return -torch.expm1(-log_odds.clamp_min(0))
