"""Ridge regression, linear or logistic, of many genes on one design."""

import torch
from torch import Tensor

STEPS = 10
CACHED_VALUES = 2**20  # on a CPU, genes are solved in groups that stay in its cache


def _solve(design: Tensor, curvature: Tensor, values: Tensor, mask: Tensor, start: Tensor, logistic: bool) -> Tensor:
    """Conjugate gradients with a Newton step length per gene. Arrays are genes x samples, and the prior is N(0, I)."""
    weights = values.new_zeros(len(values), design.shape[1])
    direction, last, last_size = weights, weights, torch.ones_like(start)
    linear = start.expand_as(values).clone()
    information, errors = mask, (values - linear).mul_(mask)
    for _ in range(STEPS):
        if logistic:
            chance = linear.sigmoid()
            errors = (values - chance).mul_(mask)
            information = chance.addcmul_(chance, chance, value=-1).mul_(mask)
        gradient = errors @ design - weights
        scaled = gradient / (curvature * information.mean(1, keepdim=True) + 1)
        carry = (scaled * (gradient - last)).sum(1, keepdim=True) / (last_size + 1e-12)
        direction = scaled + direction * carry.clamp_min(0)
        last, last_size = gradient, (gradient * scaled).sum(1, keepdim=True)
        change = direction @ design.T
        weighted = change * information
        bend = torch.linalg.vecdot(weighted, change) + direction.square().sum(1)
        step = ((gradient * direction).sum(1) / (bend + 1e-12))[:, None]
        if logistic:  # Newton overshoots where the chance is near 0 or 1
            limit = 4 / (torch.maximum(change.amax(1), -change.amin(1))[:, None] + 1e-6)
            step = step.clamp(-limit, limit)
            linear.addcmul_(change, step)
        else:
            errors.addcmul_(weighted, step, value=-1)
        weights = weights + step * direction
    return weights


def regress(design: Tensor, precision: Tensor, values: Tensor, mask: Tensor, *, logistic: bool) -> Tensor:
    """Columns x genes weights that minimise the masked loss plus `precision / 2 * weights**2`.

    The first column of the design is the intercept, whose prior is centred on the gene's mean.
    """
    scaled = (design * precision.rsqrt()).double()
    curvature, rotation = torch.linalg.eigh(scaled.T @ scaled)
    rotated = (scaled @ rotation).float()
    curvature = curvature.clamp_min(0).float()
    total, count = (values * mask).sum(0), mask.sum(0)
    start = torch.logit((total + 0.25) / (count + 0.5)) if logistic else total / count.clamp_min(1)
    group = values.shape[1] if design.is_cuda else max(64, CACHED_VALUES // len(design))
    parts = zip(*(array.split(group) for array in (values.T, mask.T, start[:, None])), strict=True)
    solved = torch.cat([_solve(rotated, curvature, v.contiguous(), m.contiguous(), s, logistic) for v, m, s in parts])
    weights = (rotation.float() * precision.rsqrt()[:, None]) @ solved.T
    weights[0] += start
    return weights
