"""Ridge regression, linear or logistic, of many genes on one design."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from .entries import non_zero
from .linalg import LANES
from .pieces import run_sums

MOST_STEPS = 24
SETTLED = 0.02  # nats gained by a step. A gene's weights have about half a nat of sampling noise each.


@dataclass
class Regression:
    """Columns, the first of which is the intercept, and a term for each group of consecutive samples.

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

    @classmethod
    def of(cls, columns: Tensor, precision: Tensor, group: Tensor, group_precision: float) -> "Regression":
        sizes = group.bincount()
        starts = sizes.cumsum(0) - sizes
        means = run_sums(columns.double(), starts) / sizes[:, None]
        centred, prior = columns - means[group], precision.diag() + group_precision * means.T @ means
        root = torch.linalg.inv(torch.linalg.cholesky(prior)).T
        curvature, axes = torch.linalg.eigh(root.T @ (centred.T @ centred) @ root)
        spare = (0, -len(axes) % LANES)  # columns of zeros
        rotation, curvature = pad(root @ axes, spare), pad(curvature, spare)
        columns, means, curvature = (centred @ rotation).float(), (means @ rotation).float(), curvature.clamp_min(0)
        return cls(columns, group, starts, means, rotation.float(), curvature.float()[:, None], group_precision)

    def linear(self, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The weights of the columns and of the groups. `values` are samples x genes, and 0 where `mask` is.

        Each gene is solved exactly, with the levels eliminated first. Gradients are slow here, and round badly.
        """
        counts = run_sums(mask, self.starts)
        start = values.sum(0) / counts.sum(0).clamp_min(1)
        inside, between = self._split(self._correlate(torch.addcmul(values, mask, start, value=-1)).T[..., None], 1)
        gram, sums = self._moments(mask)
        sums, sizes = sums.sub_(self.means, alpha=self.group_precision), counts.T[..., None] + self.group_precision
        shares = (sums / sizes).mT
        gram.baddbmm_(shares, sums, alpha=-1).diagonal(0, 1, 2).add_(1)
        slopes = torch.linalg.solve_ex(gram, inside - shares @ between).result
        return self._unturned(torch.cat([slopes, (between - sums @ slopes) / sizes], 1)[..., 0].T, start)

    def logistic(self, values: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """As `linear`, by conjugate gradients with a Newton step length per gene.

        A gene stops when it has settled. On a CPU it then costs nothing further; a GPU would have to wait to find out.
        """
        start = torch.logit((values.sum(0) + 0.25) / ((len(values) if mask is None else mask.sum(0)) + 0.5))
        weights = values.new_zeros(len(self.curvature) + len(self.means), len(start))
        place, going = torch.arange(len(start), device=start.device), torch.ones_like(start)
        solved, direction, last, last_size = weights.clone(), weights, weights, going
        logits, room = start.expand_as(values).clone(), values.new_empty(2, values.numel())
        for _ in range(MOST_STEPS):
            first, second = room[:, : logits.numel()].view(2, *logits.shape)
            chance = torch.sigmoid(logits, out=first)
            errors, information = torch.sub(values, chance, out=second), chance.addcmul_(chance, chance, value=-1)
            if mask is not None:
                errors, information = errors.mul_(mask), information.mul_(mask)
            gradient, known = self._correlate(errors) - self._pull(weights), run_sums(information, self.starts)
            scaled = gradient / torch.cat(
                [self.curvature * known.sum(0) / len(logits) + 1, known + self.group_precision]
            )
            carry = (scaled * (gradient - last)).sum(0) / (last_size + 1e-12)
            last, last_size, kept = gradient, (gradient * scaled).sum(0), direction * carry.clamp_min(0)
            # After an overshoot the old direction can cancel the descent, and the gene would seem settled.
            direction = scaled + kept * ((gradient * kept).sum(0) > -last_size / 2)
            slopes, levels = self._split(direction)
            change = torch.index_select(levels, 0, self.group, out=second).addmm_(self.columns, slopes)
            bend = information.mul_(change).mul_(change).sum(0) + (direction * self._pull(direction)).sum(0)
            slope = (gradient * direction).sum(0)
            limit = 4 / (torch.abs(change, out=first).amax(0) + 1e-6)  # Newton overshoots near a chance of 0 or 1
            step = (going * slope / (bend + 1e-12)).clamp(-limit, limit)
            logits.addcmul_(change, step)
            weights, going = weights + step * direction, going * (step * slope > 2 * SETTLED)
            solved.index_copy_(1, place, weights)
            if not logits.is_cuda and going.mean() < 0.6:
                if not len(left := going.nonzero()[:, 0]):
                    break
                parts = (place, going, last_size, weights, direction, last, logits, values)
                place, going, last_size, weights, direction, last, logits, values = (_take(p, left) for p in parts)
                mask = mask if mask is None else _take(mask, left)
        return self._unturned(solved, start)

    def _split(self, weights: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
        return weights.tensor_split([self.columns.shape[1]], dim)

    def _unturned(self, weights: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        """The intercept's prior is centred on `start`, the gene's mean."""
        slopes, levels = self._split(weights)
        weights = self.rotation @ slopes
        weights[0] += start
        return weights, levels - self.means @ slopes

    def _correlate(self, errors: Tensor) -> Tensor:
        return torch.cat([self.columns.T @ errors, run_sums(errors, self.starts)])

    def _pull(self, weights: Tensor) -> Tensor:
        """The prior's precision times the weights."""
        slopes, levels = self._split(weights)
        pull = self.group_precision
        return torch.cat([slopes - pull * self.means.T @ levels, pull * (levels - self.means @ slopes)])

    def _moments(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        """For each gene, the Gram of its own samples and their sums by group.

        Those of all samples are known, so a gene that most samples have is measured on the ones that lack it.
        """
        common = (mask.mean(0) > 0.5).float()
        entries = non_zero((mask - common).to(torch.int8).T)
        firsts = torch.arange(len(common), device=mask.device)[:, None] * len(mask) + self.starts
        starts = torch.searchsorted(entries.place, firsts.flatten())
        own = entries.column.tensor_split(starts[len(self.starts) :: len(self.starts)].tolist())
        width = self.columns.shape[1]
        gram, half = mask.new_empty(len(common), width, width), width // 2 // LANES * LANES
        for result, samples in zip(gram, own, strict=True):
            part = self.columns.index_select(0, samples)
            result[:half], result[half:, half:] = part[:, :half].T @ part, part[:, half:].T @ part[:, half:]
        gram[:, half:, :half] = gram[:, :half, half:].mT  # which spares a quarter of the work
        sums = run_sums(self.columns, starts, entries.column.long()).view(len(common), *self.means.shape)
        sign = 1 - 2 * common[:, None, None]
        gram.mul_(sign).diagonal(0, 1, 2).addcmul_(common[:, None], self.curvature.T)
        return gram, sums.mul_(sign)


def _take(values: Tensor, genes: Tensor) -> Tensor:
    return values.gather(-1, genes.expand(*values.shape[:-1], -1))
