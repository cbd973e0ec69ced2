"""The counterfactual for a block of genes: read each value's quantile under its own batch off the target."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..._numerics import draws
from ..._numerics.normal import normal_cdf, normal_quantile
from ..._numerics.pieces import TILE, least_positive, true_entries
from ..._numerics.threads import each
from . import shape
from .decoder import Detection, Inputs, Level, Problem
from .sample import Sample, Strip
from .scores import Curve, normal_scores


def _describe(strip: Strip) -> tuple[Tensor, ...]:
    """Each gene's curve to scores, its detection rate, its mean level and its least positive value."""
    curve, count = normal_scores(strip.values, strip.mask), strip.mask.sum(0)
    level, least = strip.values.sum(0) / count.clamp_min(1), least_positive(strip.values, 0)
    return curve.start, curve.step, curve.table.T, count / len(strip.mask), level, least


def _traits(rate: Tensor, level: Tensor) -> Tensor:
    """Genes x traits on which a batch effect commonly depends."""
    rate, level = torch.logit(rate.clamp(0.01, 0.99)), level - level.mean()
    return torch.stack([torch.ones_like(rate), rate, rate.square(), level, level.square()], 1)


def _positive(values: Tensor) -> Tensor:
    return values.clamp_min_(0).sign_()


class Entries(NamedTuple):
    index: Tensor  # flat positions
    gene: Tensor
    scores: Tensor
    stays: Tensor  # 0 for a value that becomes zero


@dataclass
class GeneBlock:
    to_scores: Curve
    to_values: Curve
    level: Level
    detection: Detection | None
    keys: Tensor
    zeros_special: bool
    floor: Tensor | None  # keeps non-negative data so
    reference: int | None
    shape: Tensor | None = None
    fade: Tensor | None = None  # release 0.1.0 scaled values by how seldom they had been zeros
    zeroes_any: bool = False  # as release 0.1.0 did; else only a value near the detection limit may become zero

    @classmethod
    def fit(cls, values: Tensor, problem: Problem, zeros: str, keys: Tensor) -> "GeneBlock":
        sample = Sample(values, zeros != "none", complete=not values.sum().isnan())
        start, step, table, rate, level, least = sample.by_genes(_describe)
        to_scores, traits = Curve(start, step, table.T.contiguous()), _traits(rate, level)
        self = cls(
            to_scores,
            to_scores.inverse(),
            Level.fit(problem, sample, to_scores, traits),
            Detection.fit(problem, sample, traits) if zeros == "fill" else None,
            keys,
            sample.zeros_special,
            least.nan_to_num(posinf=0) / 2 if sample.zeros_special else None,
            problem.target.reference,
        )
        if problem.corrects:
            self.shape = shape.fit_shape(self._bins(sample, problem), problem)
        return self

    def _bins(self, sample: Sample, problem: Problem) -> Tensor:
        """Samples x genes: the shape's bin of each counterfactual score, or 0 where there is none."""
        rows, knots = problem.rows, shape.knot_count(problem.rows)
        bins = torch.zeros_like(sample.values, dtype=torch.uint8)

        def move(piece: tuple[int, slice]) -> None:
            code, tile = piece
            given = sample.values[tile].contiguous()
            values = given if sample.complete else given.nan_to_num()
            if code == self.reference:
                index, gene = true_entries(values if self.zeros_special else torch.ones_like(values))
                scores, stays = self.to_scores(values.view(-1)[index], gene), values.new_ones(())
            else:
                index, _, scores, stays = self._counterfactual(values, problem.inputs[tile], rows.keys[tile], code)
            bins[tile].view(-1).index_copy_(0, index, shape.bin_of(scores, knots).mul_(stays).to(torch.uint8))
            if not sample.complete:
                bins[tile].masked_fill_(given.isnan(), 0)

        size = len(bins) if bins.is_cuda else TILE
        tiles = [
            (code, slice(start, min(start + size, part.stop)))
            for code, part in rows.slices
            for start in range(part.start, part.stop, size)
        ]
        each(move, tiles, bins.device)
        return bins

    def _counterfactual(self, values: Tensor, inputs: Inputs, keys: Tensor, batch: int) -> Entries:
        """The entries that may not be zero under the target. Flags are floats, on which torch is several times as fast."""
        present = values if self.zeros_special else torch.ones_like(values)
        if self.detection is not None:
            own_chance, goal_chance = self.detection.predict(inputs, batch, self.reference)
            # A zero spans a range of upper-tail quantiles, so draw one.
            drawn = draws.uniform(keys, self.keys).lerp_(own_chance.new_ones(()), own_chance)
            present = (goal_chance - drawn).clamp_min_(0).addcmul_(values.sign(), values)
        index, gene = true_entries(present)

        def at(dense: Tensor) -> Tensor:
            return dense.reshape(-1).index_select(0, index)

        own_mean, goal_mean = self.level.predict(inputs, batch, self.reference)
        value = at(values)
        residual = self.to_scores(value, gene).sub_(at(own_mean)).div_(self.level.own_spread[batch].index_select(0, gene))
        stays = torch.ones_like(value)
        if self.detection is not None:
            # Beyond the bounds float32 has no quantiles left, so the excess is carried over as it is.
            bounded, measured = residual.clamp(-3, 4), value.sign().abs_()
            tail = at(drawn).lerp_(normal_cdf(-bounded).mul_(at(own_chance)), measured).div_(at(goal_chance))
            residual = residual.sub_(bounded).mul_(measured).sub_(normal_quantile(tail.clamp_max(0.999)))
            stays = _positive(1 - tail)
            if not self.zeroes_any:
                stays.clamp_min_(_positive(value - inputs.limit.index_select(0, index // values.shape[1])))
        spread = self.level.goal_spread[batch].index_select(0, gene)
        return Entries(index, gene, at(goal_mean).addcmul_(residual, spread), stays)

    def __call__(self, values: Tensor, inputs: Inputs, keys: Tensor, batch: int) -> Tensor:
        """Correct rows of one batch. `values` holds no NaN."""
        index, gene, scores, stays = self._counterfactual(values, inputs, keys, batch)
        if self.shape is not None:
            scores += shape.read(self.shape[batch], scores, gene)
        result = self.to_values(scores, gene)
        if self.floor is not None:
            result.clamp_min_(self.floor.index_select(0, gene))
        if self.fade is not None:
            result *= shape.read(self.fade, scores, gene)
        return values.new_zeros(values.numel()).index_copy_(0, index, result.mul_(stays)).view(values.shape)
