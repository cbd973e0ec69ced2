"""Ridge regression, linear or logistic, of many genes on one design."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .linalg import eye
from .pieces import TILE
from .threads import each

MOST_STEPS = 24
SETTLED = 0.02  # nats gained by a step. A gene's weights have about half a nat of sampling noise each.
CACHED_VALUES = 2**20  # on a CPU, genes are solved in groups that stay in its cache


@dataclass
class _Design:
    """Columns and an indicator for each group, in coordinates in which the prior is N(0, I) and the Gram is diagonal.

    Indicators of many groups are never written out, so that they cost no more than those of a few.
    """

    columns: Tensor
    group: Tensor | None  # None if the columns hold all, and are in those coordinates already
    to_weights: Tensor
    curvature: Tensor

    @classmethod
    def of(cls, columns: Tensor, group: Tensor, precision: Tensor) -> "_Design":
        wide, sizes = columns.double(), group.bincount().double()
        sums = wide.new_zeros(len(sizes), wide.shape[1]).index_add_(0, group, wide)
        gram = torch.cat([torch.cat([wide.T @ wide, sums.T], 1), torch.cat([sums, sizes.diag()], 1)])
        spread = precision.double().rsqrt()
        curvature, rotation = torch.linalg.eigh(gram * spread * spread[:, None])
        self = cls(columns, group, (rotation * spread[:, None]).float(), curvature.clamp_min(0).float())
        return self if len(sizes) > columns.shape[1] / 2 else replace(self, columns=self.rows(slice(None)), group=None)

    def rows(self, index: Tensor | slice) -> Tensor:
        if self.group is None:
            return self.columns[index]
        first, rest = self.to_weights.tensor_split([self.columns.shape[1]])
        return self.columns[index] @ first + rest[self.group[index]]

    def predict(self, weights: Tensor) -> Tensor:
        if self.group is None:
            return weights @ self.columns.T
        first, rest = (weights @ self.to_weights.T).tensor_split([self.columns.shape[1]], 1)
        return rest.gather(1, self.group.expand(len(rest), -1)).addmm_(first, self.columns.T)

    def correlate(self, errors: Tensor) -> Tensor:
        if self.group is None:
            return errors @ self.columns
        sums = errors.new_zeros(len(errors), len(self.to_weights) - self.columns.shape[1])
        sums.scatter_add_(1, self.group.expand(len(errors), -1), errors)
        return torch.cat([errors @ self.columns, sums], 1) @ self.to_weights


def _solve(design: _Design, values: Tensor, mask: Tensor, start: Tensor, logistic: bool) -> Tensor:
    """Conjugate gradients with a Newton step length per gene. Arrays are genes x samples, and the prior is N(0, I).

    A gene stops when it has settled. On a CPU it then costs nothing further; a GPU would have to wait to find that out.
    """
    weights, place = (
        values.new_zeros(len(values), len(design.curvature)),
        torch.arange(len(values), device=values.device),
    )
    solved, direction, last, last_size, going = weights.clone(), weights, weights, start * 0 + 1, start * 0 + 1
    state = start.expand_as(values).clone() if logistic else (values - start).mul_(mask)  # the logits, or the errors
    for _ in range(MOST_STEPS):
        errors, information = state, mask
        if logistic:
            chance = state.sigmoid()
            errors = (values - chance).mul_(mask)
            information = chance.addcmul_(chance, chance, value=-1).mul_(mask)
        gradient = design.correlate(errors) - weights
        scaled = gradient / (design.curvature * information.mean(1, keepdim=True) + 1)
        carry = (scaled * (gradient - last)).sum(1, keepdim=True) / (last_size + 1e-12)
        direction = scaled + direction * carry.clamp_min(0)
        last, last_size = gradient, (gradient * scaled).sum(1, keepdim=True)
        change = design.predict(direction)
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


def _solve_exactly(design: _Design, values: Tensor, mask: Tensor, start: Tensor) -> Tensor:
    """The linear model, from each gene's own samples alone. With few, gradients are slow and round badly."""
    present, rows = mask.topk(max(int(mask.sum(1).max()), 1), sorted=False)
    own = design.rows(rows).mul_(present[..., None])
    gram = (own.mT @ own).double() + eye(own.shape[2], own)
    products = (own.mT @ (values.gather(1, rows) - start)[..., None]).double()
    return torch.linalg.solve_ex(gram, products).result[..., 0].float()


def regress(
    columns: Tensor, group: Tensor, precision: Tensor, values: Tensor, mask: Tensor, *, logistic: bool
) -> Tensor:
    """(Columns, then groups) x genes weights that minimise the masked loss plus `precision / 2 * weights**2`.

    The first column is the intercept, whose prior is centred on the gene's mean.
    """
    design, samples, width = _Design.of(columns, group, precision), len(columns), len(precision)
    values, mask = (torch.cat([part.T for part in array.split(TILE)], 1) for array in (values, mask))
    total, count = torch.linalg.vecdot(values, mask), mask.sum(1)
    start = torch.logit((total + 0.25) / (count + 0.5)) if logistic else total / count.clamp_min(1)
    cheaper = (count + width / 3) * width**2 <= MOST_STEPS * design.columns.numel()
    order, rare = count.argsort(stable=True), 0 if logistic else int(cheaper.sum())
    size, solved = (
        max(64, CACHED_VALUES * (16 if values.is_cuda else 1) // samples),
        values.new_empty(len(start), width),
    )

    def solve(piece: tuple[Tensor, bool]) -> None:
        genes, exactly = piece
        own = values[genes], mask[genes], start[genes, None]
        solved[genes] = _solve_exactly(design, *own) if exactly else _solve(design, *own, logistic)

    pieces = [(genes, True) for genes in order[:rare].split(size // 4)]
    pieces += [(genes, False) for genes in order[rare:].split(size)]
    each(solve, [piece for piece in pieces if len(piece[0])], values.device)
    weights = design.to_weights @ solved.T
    weights[0] += start
    return weights
