"""Ridge regression, linear or logistic, of many genes on one design."""

import torch
from torch import Tensor

from .linalg import eye
from .pieces import TILE
from .threads import each

MOST_STEPS = 24
SETTLED = 0.02  # nats gained by a step. A gene's weights have about half a nat of sampling noise each.
CACHED_VALUES = 2**20  # on a CPU, genes are solved in groups that stay in its cache


def _solve(design: Tensor, curvature: Tensor, values: Tensor, mask: Tensor, start: Tensor, logistic: bool) -> Tensor:
    """Conjugate gradients with a Newton step length per gene. Arrays are genes x samples, and the prior is N(0, I).

    A gene stops when it has settled. On a CPU it then costs nothing further; a GPU would have to wait to find that out.
    """
    weights, place = values.new_zeros(len(values), design.shape[1]), torch.arange(len(values), device=values.device)
    solved, direction, last, last_size, going = weights.clone(), weights, weights, start * 0 + 1, start * 0 + 1
    state = start.expand_as(values).clone() if logistic else (values - start).mul_(mask)  # the logits, or the errors
    for _ in range(MOST_STEPS):
        errors, information = state, mask
        if logistic:
            chance = state.sigmoid()
            errors = (values - chance).mul_(mask)
            information = chance.addcmul_(chance, chance, value=-1).mul_(mask)
        gradient = errors @ design - weights
        scaled = gradient / (curvature * information.mean(1, keepdim=True) + 1)
        carry = (scaled * (gradient - last)).sum(1, keepdim=True) / (last_size + 1e-12)
        direction = scaled + direction * carry.clamp_min(0)
        last, last_size = gradient, (gradient * scaled).sum(1, keepdim=True)
        change = direction @ design.T
        weighted = change * information
        slope = (gradient * direction).sum(1, keepdim=True)
        step = going * slope / (torch.linalg.vecdot(weighted, change) + direction.square().sum(1) + 1e-12)[:, None]
        if logistic:  # Newton overshoots where the chance is near 0 or 1
            limit = 4 / (torch.maximum(change.amax(1), -change.amin(1))[:, None] + 1e-6)
            step = step.clamp(-limit, limit)
        state.addcmul_(change if logistic else weighted, step, value=1 if logistic else -1)
        weights, going = weights + step * direction, going * (step * slope > 2 * SETTLED)
        solved.index_copy_(0, place, weights)
        if not values.is_cuda and going.mean() < 0.8:
            if not len(left := going.nonzero()[:, 0]):
                break
            parts = (weights, place, direction, last, last_size, going, state, values, mask)
            weights, place, direction, last, last_size, going, state, values, mask = (
                p.index_select(0, left) for p in parts
            )
    return solved


def _solve_exactly(design: Tensor, values: Tensor, mask: Tensor, start: Tensor) -> Tensor:
    """The linear model, from each gene's own samples alone. With few, gradients are slow and round badly."""
    present, rows = mask.topk(max(int(mask.sum(1).max()), 1), sorted=False)
    own = design[rows].mul_(present[..., None])
    gram = (own.mT @ own).double() + eye(design.shape[1], design)
    products = (own.mT @ (values.gather(1, rows) - start)[..., None]).double()
    return torch.linalg.solve_ex(gram, products).result[..., 0].float()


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
    (samples, width), order = design.shape, count.argsort(stable=True)
    rare = 0 if logistic else int(((count + width / 3) * width <= MOST_STEPS * samples).sum())  # where that costs less
    group, solved = (
        max(64, CACHED_VALUES * (64 if design.is_cuda else 1) // samples),
        values.new_empty(len(start), width),
    )
    values, mask = (torch.cat([part.T for part in array.split(TILE)], 1) for array in (values, mask))

    def solve(piece: tuple[Tensor, bool]) -> None:
        genes, exactly = piece
        own = values[genes], mask[genes], start[genes, None]
        solved[genes] = _solve_exactly(rotated, *own) if exactly else _solve(rotated, curvature, *own, logistic)

    pieces = [(genes, True) for genes in order[:rare].split(max(group // 4, 1))]
    pieces += [(genes, False) for genes in order[rare:].split(group)]
    each(solve, [piece for piece in pieces if len(piece[0])], design.device)
    weights = (rotation.float() * precision.rsqrt()[:, None]) @ solved.T
    weights[0] += start
    return weights
