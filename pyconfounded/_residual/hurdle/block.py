"""The counterfactual for a block of genes: read each value's quantile under its own batch off the target."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._numerics import draws
from ..._numerics.normal import normal_cdf, normal_quantile
from ..._numerics.pieces import TILE, cached, true_entries
from ..._numerics.threads import each
from . import shape
from .decoder import Detection, Inputs, Level, Problem
from .scores import Curve, normal_scores


def _traits(values: Tensor, mask: Tensor) -> Tensor:
    """Genes x traits on which a batch effect commonly depends: detection rate and level. Masked values are zero."""
    rate = torch.logit(mask.mean(0).clamp(0.01, 0.99))
    level = values.sum(0) / mask.sum(0).clamp_min(1)
    level = level - level.mean()
    return torch.stack([torch.ones_like(rate), rate, rate.square(), level, level.square()], 1)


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
        special = zeros != "none"
        observed, values = (~values.isnan()).float(), values.nan_to_num()
        mask = (values != 0).float() if special else observed
        to_scores, traits = normal_scores(values, mask), _traits(values, mask)
        scores = torch.zeros_like(values)
        for part, chosen, result in zip(*map(cached, (values, mask, scores)), strict=True):
            index, gene = true_entries(chosen > 0)
            result.view(-1)[index] = to_scores(part.view(-1)[index], gene)
        self = cls(
            to_scores,
            to_scores.inverse(),
            Level.fit(problem, scores, mask, traits),
            Detection.fit(problem, mask, observed, traits) if zeros == "fill" else None,
            keys,
            special,
            torch.where(values > 0, values, values.amax()).amin(0) / 2 if special else None,
            problem.target.reference,
        )
        if problem.corrects:
            self._fit_shape(values, observed, scores, mask, problem)
        return self

    def _fit_shape(self, values: Tensor, observed: Tensor, scores: Tensor, mask: Tensor, problem: Problem) -> None:
        """Fit the shape to the counterfactual scores, which overwrite `scores` and `mask`."""
        rows = problem.rows

        def move(piece: tuple[int, slice]) -> None:
            code, tile = piece
            index, _, new = self._counterfactual(values[tile], problem.inputs[tile], rows.keys[tile], code)
            scores[tile].view(-1)[index] = new
            mask[tile].zero_().view(-1)[index] = observed[tile].view(-1)[index]

        size = len(values) if values.is_cuda else TILE
        tiles = [
            (code, slice(start, min(start + size, part.stop)))
            for code, part in rows.slices
            if code != self.reference
            for start in range(part.start, part.stop, size)
        ]
        each(move, tiles, values.device)
        self.shape = shape.fit_shape(scores, mask, problem)

    def _counterfactual(
        self, values: Tensor, inputs: Inputs, keys: Tensor, batch: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The flat positions, genes and scores of the entries that are not zero under the target."""
        present = values.bool() if self.zeros_special else torch.ones_like(values, dtype=torch.bool)
        if self.detection is not None:
            own_chance, goal_chance = self.detection.predict(inputs, batch, self.reference)
            # A zero spans a range of upper-tail quantiles, so draw one.
            drawn = draws.uniform(keys, self.keys).lerp_(own_chance.new_ones(()), own_chance)
            present |= drawn < goal_chance
        index, gene = true_entries(present)

        def at(dense: Tensor) -> Tensor:
            return dense.reshape(-1).index_select(0, index)

        own_mean, goal_mean = self.level.predict(inputs, batch, self.reference)
        value = at(values)
        residual = (self.to_scores(value, gene) - at(own_mean)) / self.level.own_spread[batch].index_select(0, gene)
        if self.detection is not None:
            # Beyond the bounds float32 has no quantiles left, so the excess is carried over as it is.
            bounded, measured = residual.clamp(-3, 4), value != 0
            tail = torch.where(measured, at(own_chance) * normal_cdf(-bounded), at(drawn)) / at(goal_chance)
            residual = (residual - bounded) * measured - normal_quantile(tail.clamp_max(0.999))
            if not self.zeroes_any:
                high = value > inputs.limit.index_select(0, index // values.shape[1])
                tail = torch.where(high, tail.clamp_max(0.999), tail)
            stays, _ = true_entries(tail[None] < 1)
            index, gene, residual = (column.index_select(0, stays) for column in (index, gene, residual))
        spread = self.level.goal_spread[batch].index_select(0, gene)
        return index, gene, at(goal_mean).addcmul_(residual, spread)

    def __call__(self, values: Tensor, inputs: Inputs, keys: Tensor, batch: int) -> Tensor:
        """Correct rows of one batch. `values` holds no NaN."""
        index, gene, scores = self._counterfactual(values, inputs, keys, batch)
        if self.shape is not None:
            scores = scores + shape.read(self.shape[batch], scores, gene)
        result = self.to_values(scores, gene)
        if self.floor is not None:
            result = torch.maximum(result, self.floor.index_select(0, gene))
        if self.fade is not None:
            result *= shape.read(self.fade, scores, gene)
        return values.new_zeros(values.numel()).index_copy_(0, index, result).view(values.shape)
