"""Ridge regression, linear or logistic, of many genes on one design."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from .linalg import LANES, eye
from .pieces import run_sums

MOST_STEPS = 12
SETTLED = 0.1  # nats gained by a step. A gene's weights have about half a nat of sampling noise each.


@dataclass
class Regression:
    """Columns, the first of which is constant, and a term for each group of consecutive samples.

    Each column's weight has a N(0, 1) prior.

    It is solved for each group's level, and for slopes on columns that are centred inside the groups and then turned,
    so that their prior is N(0, I) and their Gram is diagonal. Levels and slopes are then nearly independent, and many
    groups cost no more than a few. Weights are (slopes, then levels) x genes.
    """

    columns: Tensor
    group: Tensor
    starts: Tensor
    means: Tensor  # groups x columns, turned likewise: a group's term is its level less the slopes at its mean
    rotation: Tensor
    curvature: Tensor
    group_precision: float
    intercept: float  # the first column's value

    @classmethod
    def of(cls, columns: Tensor, group: Tensor, group_precision: float) -> "Regression":
        intercept = float(columns[0, 0])
        sizes = group.bincount()
        starts = sizes.cumsum(0) - sizes
        means = run_sums(columns.double(), starts) / sizes[:, None]
        centred, prior = columns - means[group], eye(columns.shape[1], means) + group_precision * means.T @ means
        root = torch.linalg.inv(torch.linalg.cholesky(prior)).T
        curvature, axes = torch.linalg.eigh(root.T @ (centred.T @ centred) @ root)
        spare = (0, -len(axes) % LANES)  # columns of zeros
        rotation, curvature = pad(root @ axes, spare), pad(curvature, spare)
        columns, means, curvature = (centred @ rotation).float(), (means @ rotation).float(), curvature.clamp_min(0)
        return cls(
            columns, group, starts, means, rotation.float(), curvature.float()[:, None], group_precision, intercept
        )

    def sums(self, values: Tensor) -> Tensor:
        return run_sums(values, self.starts)

    def linear(self, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The weights of the columns and of the groups. `values` are samples x genes, and 0 where `mask` is."""
        return self._solved(values, mask, values.sum(0) / mask.sum(0).clamp_min(1), is_logistic=False)

    def logistic(self, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        start = torch.logit((values.sum(0) + 0.25) / (mask.sum(0) + 0.5))
        return self._solved(values, mask, start, is_logistic=True)

    def _solved(self, values: Tensor, mask: Tensor, start: Tensor, *, is_logistic: bool) -> tuple[Tensor, Tensor]:
        """By conjugate gradients, with a Newton step length per gene. A gene stops when it has settled."""
        weights = values.new_zeros(len(self.curvature) + len(self.means), len(start))
        direction = last_gradient = weights
        going = last_size = torch.ones_like(start)
        predicted = start.expand_as(values).clone()
        for _ in range(MOST_STEPS):
            expected = (predicted.sigmoid() if is_logistic else predicted) * mask
            errors = values - expected
            information = expected.addcmul_(expected, expected, value=-1) if is_logistic else mask
            gradient = self._correlate(errors) - self._pull(weights)
            known = self.sums(information)
            diagonal = torch.cat([self.curvature * known.sum(0) / len(values) + 1, known + self.group_precision])
            scaled = gradient / diagonal
            kept = direction * ((scaled * (gradient - last_gradient)).sum(0) / (last_size + 1e-12)).clamp_min(0)
            last_gradient = gradient
            last_size = (gradient * scaled).sum(0)
            # After an overshoot the old direction can cancel the descent, and the gene would seem settled.
            direction = scaled + kept * ((gradient * kept).sum(0) > -last_size / 2)
            slopes, levels = self._split(direction)
            change = levels.index_select(0, self.group).addmm_(self.columns, slopes)
            bend = torch.mul(information, change, out=errors).mul_(change).sum(0)
            slope = (gradient * direction).sum(0)
            step = going * slope / (bend + (direction * self._pull(direction)).sum(0) + 1e-12)
            if is_logistic:  # Newton overshoots near a chance of 0 or 1
                limit = 4 / (torch.abs(change, out=errors).amax(0) + 1e-6)
                step = step.clamp(-limit, limit)
            predicted.addcmul_(change, step)
            weights = weights + step * direction
            going = going * (step * slope > 2 * SETTLED)
            if not going.any():
                break
        return self._unturned(weights, start)

    def _split(self, weights: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
        return weights.tensor_split([self.columns.shape[1]], dim)

    def _unturned(self, weights: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        """The intercept's prior is centred on `start`, the gene's mean."""
        slopes, levels = self._split(weights)
        weights = self.rotation @ slopes
        weights[0] += start / self.intercept
        return weights, levels - self.means @ slopes

    def _correlate(self, errors: Tensor) -> Tensor:
        return torch.cat([self.columns.T @ errors, run_sums(errors, self.starts)])

    def _pull(self, weights: Tensor) -> Tensor:
        """The prior's precision times the weights."""
        slopes, levels = self._split(weights)
        pull = self.group_precision
        return torch.cat([slopes - pull * self.means.T @ levels, pull * (levels - self.means @ slopes)])
