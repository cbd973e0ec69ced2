"""Move values that have a floor, so that what is at the floor stays there, and nothing goes under it.

A height h above the floor is read as log(1 + x), and a move by d multiplies x:

    h' = log(1 + x exp(d))

Far above the floor, that is h + d.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus


def response(height: Tensor) -> Tensor:
    """dh / dd, from 0 at the floor to 1 far above it."""
    return -torch.expm1(-height.clamp_min(0))


def moved_above(floors: Tensor, logs: Tensor, *, level: Tensor, shift: Tensor, reshaping: Tensor) -> Tensor:
    """`logs + shift + reshaping`, bent near the floors. All but those are samples x genes.

    Near the floor, a gene at `level` responds to a move only in part, so the shift is enlarged to make up for that:
    at most twofold, which is right for a count of one.
    """
    moved = logs + (shift + reshaping)
    if not floors.isfinite().any():
        return moved
    move = shift / response(level - floors).clamp_min(0.5) + reshaping
    height = logs - floors
    bent = floors + softplus(height + response(height).log() + move)
    bent = torch.where((height <= 0) | (move == 0), logs, bent)
    return torch.where(floors.isfinite(), bent, moved)
