"""The counterfactual for the genes: read each value's quantile under its own batch off the target."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._numerics.entries import Entries, non_zero
from ..._numerics.normal import normal_cdf, normal_quantile
from ..._numerics.pieces import by_runs, is_positive, least_positive, run_size
from . import shape
from .decoder import Detection, Inputs, Level, Problem
from .rows import Rows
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


@dataclass
class Hurdle:
    to_scores: Curve
    to_values: Curve
    level: Level
    detection: Detection | None
    keys: Tensor
    zeros_special: bool
    floor: Tensor | None  # keeps non-negative data so
    reference: int | None
    shape: Tensor | None = None

    @classmethod
    def fit(cls, values: Tensor, problem: Problem, keys: Tensor, *, has_floor: bool, redraws: bool) -> "Hurdle":
        """With `redraws`, zeros may be filled and made."""
        sample = Sample(values, has_floor, complete=not values.sum().isnan())
        start, step, table, rate, level, least = sample.by_genes(_describe)
        to_scores, traits = Curve(start, step, table.T.contiguous()), _traits(rate, level)
        self = cls(
            to_scores,
            to_scores.inverse(),
            Level.fit(problem, sample, to_scores, traits),
            Detection.fit(problem, sample, traits) if has_floor and redraws else None,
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

        def move(index: slice, is_reference: int) -> tuple[Tensor]:
            given = sample.values[index]
            values = given if sample.complete else given.nan_to_num()
            if is_reference:
                at = self._present(values)
                scores, stays = self.to_scores(at.of(values), at.column), values.new_ones(())
            else:
                at, scores, stays = self._counterfactual(values, problem.inputs[index], rows[index])
            bins = at.filled(values, shape.bin_of(scores, knots).mul_(stays).to(torch.uint8))
            return (bins if sample.complete else bins.masked_fill_(given.isnan(), 0),)

        reference = rows.batch == (-1 if self.reference is None else self.reference)
        return by_runs(move, reference, run_size(sample.values))[0]

    def _present(self, values: Tensor) -> Entries:
        return non_zero(values if self.zeros_special else torch.ones_like(values))

    def _counterfactual(self, values: Tensor, inputs: Inputs, rows: Rows) -> tuple[Entries, Tensor, Tensor]:
        """The entries that may hold a value under the target, their scores, and 1 for those that do."""
        if self.detection is None:
            at = self._present(values)
        else:
            at, own_chance, goal_chance, drawn = self.detection.predict(values, inputs, rows, self.keys)
        value, (own, goal) = at.of(values), self.level.predict(inputs, rows, at)
        residual, stays = self.to_scores(value, at.column).sub_(own.mean).div_(own.spread), torch.ones_like(value)
        if self.detection is not None:
            # Beyond the bounds float32 has no quantiles left, so the excess is carried over as it is.
            bounded, measured = residual.clamp(-3, 4), is_positive(value.abs())
            tail = drawn.lerp_(own_chance * normal_cdf(-bounded), measured) / goal_chance
            residual = (residual - bounded) * measured - normal_quantile(tail.clamp_max(0.999))
            stays = is_positive(1 - tail)
            # Only a value near the detection limit may become zero.
            stays = stays.maximum(is_positive(value - inputs.limit.index_select(0, at.row)))
        return at, goal.mean.addcmul_(residual, goal.spread), stays

    def __call__(self, values: Tensor, inputs: Inputs, rows: Rows) -> Tensor:
        """`values` holds no NaN."""
        at, scores, stays = self._counterfactual(values, inputs, rows)
        if self.shape is not None:
            first, last = rows.slices[0][0], rows.slices[-1][0]
            cell = at.column + ((rows.batch - first) * values.shape[1]).int().index_select(0, at.row)
            scores += shape.read(self.shape[first : last + 1].flatten(0, 1), scores, cell)
        result = self.to_values(scores, at.column)
        if self.floor is not None:
            result = result.maximum(self.floor.index_select(0, at.column))
        return at.filled(values, result * stays)
