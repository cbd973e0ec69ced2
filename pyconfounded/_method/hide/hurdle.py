"""Each gene's distribution given the state, under a sample's own batch and under the target.

    P(detected) = sigmoid(features @ slopes + removed @ removed_slopes + term[batch])
    score | detected ~ N(given @ slopes + removed @ removed_slopes + term[batch], sd²)

A value's residual is the normal quantile of its place in the first. A zero spans a range of places, so one is drawn.
The target has other terms, and no removed part.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..._numerics import draws
from ..._numerics.glm import Regression
from ..._numerics.normal import normal_cdf, normal_quantile
from ..._numerics.pieces import by_columns, tiled_product
from ..cells.runs import Runs
from . import settings
from .chance import Contrasts, by_chance
from .rows import Rows
from .scores import Curve


@dataclass
class Predictor:
    slopes: Tensor  # columns x genes
    removed_slopes: Tensor
    own: Tensor  # batches x genes
    target: Tensor

    def __call__(self, columns: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """Under the own batch, and under the target."""
        shared = tiled_product(columns, self.slopes)
        own = tiled_product(columns + rows.lag, self.slopes).add_(self.own.index_select(0, rows.batch))
        if rows.removed.shape[1]:
            own += tiled_product(rows.removed, self.removed_slopes)
        return own, shared.add_(self.target.index_select(0, rows.batch))


class Placed(NamedTuple):
    """Samples x genes."""

    residuals: Tensor  # zero where a value is missing
    beyond: Tensor  # what lies past the bound
    mean: Tensor  # under the target, as is the next
    chance: Tensor | None


@dataclass
class Hurdle:
    curve: Curve
    level: Predictor
    sd: Tensor
    detection: Predictor | None  # None where zeros stay
    is_certain: Tensor  # genes that were never zero
    keys: Tensor  # genes: for the draws
    bound: float = 3.0  # SDs; what lies beyond is carried over as it is, as float32 has no far quantiles
    least_chance: float = 1e-3

    def placed(self, logs: Tensor, rows: Rows) -> Placed:
        own, mean = self.level(rows.given, rows)
        standard = self.curve.scores(logs.nan_to_num()).sub_(own).div_(self.sd).masked_fill_(logs.isnan(), 0)
        if self.detection is None:
            bounded = standard.clamp(-self.bound, self.bound)
            return Placed(bounded, standard - bounded, mean, None)
        is_zero = logs == 0
        bounded = standard.masked_fill_(is_zero, 0).clamp(-self.bound, self.bound)
        own, chance = (
            logit.sigmoid_().clamp_min_(self.least_chance).masked_fill_(self.is_certain, 1)
            for logit in self.detection(rows.features, rows)
        )
        drawn = draws.uniform(rows.keys, self.keys).lerp_(own.new_ones(()), own)
        above = torch.where(is_zero, drawn, normal_cdf(-bounded).mul_(own))
        residuals = normal_quantile(above).neg_().masked_fill_(logs.isnan(), 0)
        return Placed(residuals, standard.sub_(bounded), mean, chance)

    def scores(self, logs: Tensor, placed: Placed) -> tuple[Tensor, Tensor]:
        """The scores that these residuals have under the target, and a mask of the values that are then detected."""
        standard, is_detected = placed.residuals, ~logs.isnan()
        if placed.chance is not None:
            above = normal_cdf(-standard).div_(placed.chance)
            is_detected &= above <= 1
            standard = normal_quantile(above.clamp_max_(1 - 1e-3)).neg_()
        return torch.addcmul(placed.mean, standard + placed.beyond, self.sd), is_detected


def fit_hurdle(logs: Tensor, rows: Rows, contrasts: Contrasts, *, redraws: bool, seed: int) -> Hurdle:
    """The samples are sorted by batch. With `redraws`, zero means undetected."""
    curve, level, sd = _fit_level(logs, rows, contrasts, redraws=redraws)
    return Hurdle(
        curve=curve,
        level=level,
        sd=sd,
        detection=_fit_detection(logs, rows, contrasts) if redraws else None,
        is_certain=by_columns(lambda strip, _: ((strip != 0).all(dim=0),), logs)[0],
        keys=draws.gene_keys(len(sd), seed, sd.device),
    )


def with_due_detections(detection: Predictor, residuals: Tensor, logs: Tensor, rows: Rows, weight: float) -> Predictor:
    """With the target's terms mended, so that these residuals give each batch as many detections as it is due."""
    runs = Runs(rows.batch)

    def mend(strip: Tensor, genes: slice) -> tuple[Tensor]:
        is_known = ~logs[:, genes].isnan()
        logits = runs.own(detection.target[:, genes]).addmm_(rows.features, detection.slopes[:, genes])
        margins = (logits - normal_cdf(-strip).logit(1e-7)).masked_fill_(~is_known, -torch.inf)
        chance = logits.sigmoid_().mul_(is_known)
        due = runs.sums(chance)
        spread = runs.sums(chance * (1 - chance))
        change = torch.zeros_like(due)
        for _ in range(4):
            found = runs.sums((margins + runs.own(change) >= 0).float())
            change += (due - found) / (spread + (due - found).abs() + settings.NORMAL_PRIOR)
        return (change,)

    return replace(detection, target=detection.target + weight * by_columns(mend, residuals)[0])


def _regression(columns: Tensor, rows: Rows) -> tuple[Tensor, Regression]:
    columns = torch.cat([columns + rows.lag, rows.removed], dim=1)
    return columns, Regression.of(columns, rows.batch, settings.BATCH_PRECISION)


def _linear(weights: Tensor, rows: Rows, own: Tensor, target: Tensor) -> Predictor:
    slopes, removed_slopes = weights.tensor_split([len(weights) - rows.removed.shape[1]])
    return Predictor(slopes, removed_slopes, own, target)


def _fit_level(logs: Tensor, rows: Rows, contrasts: Contrasts, *, redraws: bool) -> tuple[Curve, Predictor, Tensor]:
    columns, regression = _regression(rows.given, rows)
    shares = rows.batch.bincount()[:, None] / len(logs)

    def fit(strip: Tensor, _: slice) -> tuple[Tensor, ...]:
        mask = (strip > 0 if redraws else ~strip.isnan()).float()
        values = strip.nan_to_num()
        curve = Curve.fit(values, mask)
        scores = curve.scores(values).mul_(mask)
        weights, own = regression.linear(scores, mask)
        errors = scores.sub_(own.index_select(0, rows.batch)).addmm_(columns, weights, alpha=-1).mul_(mask)
        variance = (errors.square().sum(dim=0) + settings.NORMAL_PRIOR) / (mask.sum(dim=0) + settings.NORMAL_PRIOR)
        counts = regression.sums(mask) + settings.BATCH_PRECISION
        errors *= (counts / (counts - 1).clamp_min(1)).sqrt().index_select(0, rows.batch)  # for the batch's own mean
        nulls = contrasts.weights[1:] @ errors / (counts * shares * counts.sum(dim=0)).sqrt()
        return weights, own, nulls, counts, variance.sqrt(), curve.mean, curve.sd, curve.table

    weights, own, nulls, counts, sd, means, sds, table = by_columns(fit, logs)
    gaps = contrasts.from_target(own)
    left = by_chance(gaps, contrasts.from_target(nulls), counts / sd.square())
    return Curve(means, sds, table), _linear(weights, rows, own, target=own - gaps + left), sd


def _fit_detection(logs: Tensor, rows: Rows, contrasts: Contrasts) -> Predictor:
    """The target keeps each gene's number of detections, which the batches' mean logit would not."""
    columns, regression = _regression(rows.features, rows)
    sizes = rows.batch.bincount()[:, None]

    def fit(strip: Tensor, _: slice) -> tuple[Tensor, ...]:
        known = (~strip.isnan()).float()
        detected = (strip > 0).float()
        weights, own = regression.logistic(detected, known)
        shared = columns @ weights
        errors = detected - (shared + own.index_select(0, rows.batch)).sigmoid_().mul_(known)
        seen = regression.sums(detected)
        common = contrasts.mix @ own
        for _step in range(3):
            chance = (shared + common).sigmoid_().mul_(known)
            due = regression.sums(chance)
            slope = contrasts.mix @ ((due - regression.sums(chance.square_())) / sizes)
            common = common + (contrasts.mix @ ((seen - due) / sizes) / (slope + 1e-4)).clamp(-1, 1)
        chance = shared.add_(common).sigmoid_().mul_(known)
        information = regression.sums(chance * (1 - chance)) + settings.BATCH_PRECISION
        errors *= (information.sum(dim=0) / (errors.square().sum(dim=0) + 1)).sqrt()  # as they are under the target
        nulls = contrasts.from_target(contrasts.weights[1:] @ errors / sizes) * sizes / information
        return weights, own, common, regression.sums(detected - chance) / information, nulls, information

    weights, own, common, gaps, nulls, information = by_columns(fit, logs)
    return _linear(weights, rows, own, target=common + by_chance(gaps, nulls, information))
