"""The decoder: each gene's distribution given the latent, under the sample's own batch and under the target.

A gene has a chance of being detected (not zero), and a normal score when it is.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..._numerics import draws
from ..._numerics.entries import Entries, kernels_for, non_zero, product_at
from ..._numerics.glm import Regression
from ..._numerics.pieces import tiled_product
from ..._numerics.tables import ramp
from ..target import Target
from . import settings
from .rows import Rows
from .sample import Sample, Strip
from .scores import Curve
from .shrink import leftover, shared_part


@dataclass
class Inputs:
    """What the decoder is told about samples."""

    features: Tensor  # the biology: an intercept, the latent, its clusters, the protected columns and the depth
    nuisance: Tensor  # what the encoder took out beyond a shift, and the continuous confounders
    limit: Tensor  # up to this, a value of the sample is near its detection limit

    def __getitem__(self, index: slice) -> "Inputs":
        return Inputs(self.features[index], self.nuisance[index], self.limit[index])


@dataclass
class Problem:
    """What all parts of a decoder are fitted from."""

    inputs: Inputs
    regression: Regression  # on the features, the nuisance and the batch
    rank: int
    rows: Rows
    target: Target
    corrects: bool  # False leaves the batches as they are, and removes only the continuous confounders
    generator: torch.Generator

    @classmethod
    def of(
        cls, inputs: Inputs, rank: int, rows: Rows, target: Target, corrects: bool, generator: torch.Generator
    ) -> "Problem":
        design = rows.protected.shape[1] + rows.depth.shape[1]
        clusters, free = inputs.features.shape[1] - 1 - rank - design, settings.FREE_PRECISION
        counts = (1, rank, clusters, design, rank, rows.removed.shape[1])
        priors = (free, settings.LATENT_PRECISION, settings.CLUSTER_PRECISION, free, settings.LATENT_PRECISION, free)
        precision = torch.cat([inputs.features.new_full((n,), p) for n, p in zip(counts, priors, strict=True)])
        columns = torch.cat([inputs.features, inputs.nuisance], 1)
        regression = Regression.of(columns, precision, rows.batch, settings.BATCH_PRECISION)
        return cls(inputs, regression, rank, rows, target, corrects, generator)


@dataclass
class Linear:
    """A linear predictor whose batch terms can be swapped for the target's."""

    biology: Tensor  # features x genes
    nuisance: Tensor
    own: Tensor  # batches x genes
    goal: Tensor  # batches x genes

    @classmethod
    def of(cls, problem: Problem, weights: Tensor, own: Tensor) -> "Linear":
        biology, nuisance = weights.tensor_split([problem.inputs.features.shape[1]])
        return cls(biology, nuisance, own, own)

    def aim(self, problem: Problem, traits: Tensor) -> Tensor:
        """The batch terms of each batch's target.

        Where batches differ in depth, only the part of a gene's slope on depth that like genes share is trusted across
        that gap. The rest of the gap counts as batch effect.
        """
        aim, depth = problem.target.mix @ self.own, problem.rows.depth
        if not depth.shape[1]:
            return aim
        slopes = self.biology[-1:]
        peculiar = slopes - shared_part(slopes, torch.ones_like(slopes), traits)
        return aim - problem.target.contrast @ problem.rows.means(depth) @ peculiar

    def traits(self, shared: Tensor, rank: int) -> Tensor:
        """Add the genes' loadings on the latent: a shift along it is the encoder's finding, and no noise."""
        return torch.cat([shared, self.biology[1 : 1 + rank].T], 1)


def _lean(gaps: Tensor, errors: Tensor, target: Target, rate: Tensor) -> Tensor:
    """What to add to the target's logit, given each batch's gap from it.

    Zeroing the low values of a deep batch discards measurements, and turns a gradual response into a step. So where
    batches differ much, the target leans toward the deepest, and never past it. Rare genes stay in the middle, as
    filled zeros would outnumber their real values.
    """
    spread = (target.mix @ (gaps.square() - errors.square())).clamp_min(0).sqrt()
    deepest = torch.stack([(gaps - errors)[peers].amax(0) for peers in target.peers.unique(dim=0)])
    deepest = deepest[target.peers.unique(dim=0, return_inverse=True)[1]].clamp_min(0)
    return settings.LEAN * deepest * ramp(spread, *settings.LEAN_SPREAD) * ramp(rate, *settings.LEAN_RATE)


def _balance(problem: Problem, logit: Linear, aim: Tensor, strip: Strip) -> tuple[Tensor, Tensor, Tensor]:
    """An average of logits would lose detections. Solve for the target that keeps their number.

    Also gives each batch's detections in excess of that target, and its information.
    """
    rows, inputs, genes, goal = problem.rows, problem.inputs, strip.genes, aim[:, strip.genes]
    mix, sizes = problem.target.mix, rows.sizes[:, None]
    base, room = inputs.features @ logit.biology[:, genes], torch.empty_like(strip.mask)

    def logits(terms: Tensor) -> Tensor:
        return torch.index_select(terms.contiguous(), 0, rows.batch, out=room).add_(base)

    def chances(logits: Tensor) -> Tensor:
        return logits.sigmoid_() if strip.observed is None else logits.sigmoid_().mul_(strip.observed)

    counts = rows.sums(chances(logits(logit.own[:, genes]).addmm_(inputs.nuisance, logit.nuisance[:, genes])))
    for step in range(5):
        chance = chances(logits(goal))
        excess, information = counts - rows.sums(chance), rows.sums(chance.addcmul_(chance, chance, value=-1))
        if step < 4:
            goal = goal + (mix @ (excess / sizes) / (mix @ (information / sizes)).clamp_min(1e-4)).clamp(-1, 1)
    return goal, excess, information


def _bounded(own: Tensor, goal: Tensor, varies: Tensor) -> tuple[Tensor, Tensor]:
    return own.clamp_min_(1e-6), torch.lerp(own, goal.clamp_min_(1e-6), varies)


@dataclass
class Detection:
    logit: Linear
    varies: Tensor  # 0 for a gene that was never zero, or always

    @classmethod
    def fit(cls, problem: Problem, sample: Sample, traits: Tensor) -> "Detection":
        def regress(strip: Strip) -> tuple[Tensor, ...]:
            count = strip.mask.sum(0)
            varies = (count > 0) & (count < (len(strip.mask) if strip.observed is None else strip.observed.sum(0)))
            return *problem.regression.logistic(strip.mask, strip.observed), count, varies.float()

        weights, own, count, varies = sample.by_genes(regress)
        logit = Linear.of(problem, weights, own)
        if problem.corrects:
            aim = logit.aim(problem, traits)
            goal, excess, information = sample.by_genes(lambda strip: _balance(problem, logit, aim, strip))
            information += 0.3
            gaps, errors = excess / information, problem.target.error(1 / information)
            if problem.target.reference is None:
                goal = goal + _lean(gaps, errors, problem.target, count / len(sample.values))
            logit.goal = goal + leftover(gaps, errors, logit.traits(traits, problem.rank))
        return cls(logit, varies)

    def predict(
        self, values: Tensor, inputs: Inputs, rows: Rows, keys: Tensor
    ) -> tuple[Entries, Tensor, Tensor, Tensor]:
        """The entries that may be detected under the target, their chance under the batch and under it, and a draw.

        A zero spans a range of upper-tail quantiles, from its chance to 1, so one is drawn.
        """
        logit, kernels = self.logit, kernels_for(values)
        shared, extra = tiled_product(inputs.features, logit.biology), tiled_product(inputs.nuisance, logit.nuisance)
        if kernels:
            row, gene, own, goal, draw = kernels.may_be_detected(
                values, shared, extra, logit.own, logit.goal, rows.batch, draws.mixed(rows.keys.int()), keys
            )
            own, goal = _bounded(own.sigmoid_(), goal.sigmoid_(), self.varies.index_select(0, gene))
            return (
                Entries(gene.add(row, alpha=len(keys)).long(), row, gene),
                own,
                goal,
                draw.lerp_(own.new_ones(()), own),
            )
        own, goal = (shared + rows.own(logit.own)).add_(extra).sigmoid_(), shared.add_(rows.own(logit.goal)).sigmoid_()
        own, goal = _bounded(own, goal, self.varies)
        drawn = draws.uniform(rows.keys, keys).lerp_(own.new_ones(()), own)
        at = non_zero(values.bool() | (drawn < goal))
        return at, at.of(own), at.of(goal), at.of(drawn)


class Normal(NamedTuple):
    mean: Tensor
    spread: Tensor


@dataclass
class Level:
    mean: Linear
    own_spread: Tensor  # batches x genes
    goal_spread: Tensor  # batches x genes

    @classmethod
    def fit(cls, problem: Problem, sample: Sample, to_scores: Curve, traits: Tensor) -> "Level":
        rows, target, features = problem.rows, problem.target, problem.inputs.features
        columns = torch.cat([features, problem.inputs.nuisance], 1)

        def regress(strip: Strip) -> tuple[Tensor, ...]:
            at = non_zero(strip.mask)
            scores = at.filled(strip.mask, to_scores(at.of(strip.values), at.column + strip.genes.start))
            weights, own = problem.regression.linear(scores, strip.mask)
            residuals = scores.sub_(rows.own(own)).addmm_(columns, weights, alpha=-1)
            return weights, own, rows.sums(strip.mask), rows.sums(residuals.mul_(strip.mask).square_())

        weights, own, counts, squares = sample.by_genes(regress)
        mean = Linear.of(problem, weights, own)
        total = counts.sum(0).clamp_min(1)
        spent = ((0.7 * features.shape[1] + len(counts)) / total).clamp_max(0.6)
        squares = squares / (1 - spent)
        variance = (squares.sum(0) + 0.3) / (total + 2)
        prior = settings.OFFSET_PRIOR
        own = ((squares + prior * variance) / (counts + prior)).log() / 2
        goal = own
        if problem.corrects:
            goal = target.mix @ own + leftover(target.contrast @ own, target.error(0.5 / (counts + prior)), traits)
            # The latent's axes were chosen to be the largest, so what they leave understates the noise.
            errors = target.error(variance * (1 + problem.rank / len(features)) / (counts + 1))
            aim = mean.aim(problem, traits)
            mean.goal = aim + leftover(mean.own - aim, errors, mean.traits(traits, problem.rank))
        return cls(mean, own.exp(), goal.exp())

    def predict(self, inputs: Inputs, rows: Rows, at: Entries) -> tuple[Normal, Normal]:
        """The distribution of those entries' scores, under the batch and under its target."""
        cell = at.column + (rows.batch * self.own_spread.shape[1]).index_select(0, at.row)
        tables = (self.mean.own, self.mean.goal, self.own_spread, self.goal_spread)
        own, goal, own_spread, goal_spread = (table.reshape(-1).index_select(0, cell) for table in tables)
        base = product_at(inputs.features, self.mean.biology, at)
        own, goal = own + base + product_at(inputs.nuisance, self.mean.nuisance, at), goal + base
        return Normal(own, own_spread), Normal(goal, goal_spread)
