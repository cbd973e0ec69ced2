"""The decoder: each gene's distribution given the latent, under the sample's own batch and under the target.

A gene has a chance of being detected (not zero), and a normal score when it is.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._numerics.glm import regress
from ..._numerics.tables import ramp
from .. import settings
from ..rows import Rows
from ..target import Target
from .interaction import Interaction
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
    precision: Tensor  # of the priors on the features' and the nuisance's weights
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
        return cls(inputs, precision, rank, rows, target, corrects, generator)


@dataclass
class Linear:
    """A linear predictor whose batch terms can be swapped for the target's."""

    biology: Tensor  # features x genes
    nuisance: Tensor
    own: Tensor  # batches x genes
    goal: Tensor  # batches x genes
    interaction: Interaction | None = None

    @classmethod
    def fit(cls, problem: Problem, values: Tensor, mask: Tensor, *, logistic: bool) -> "Linear":
        inputs, rows = problem.inputs, problem.rows
        precision = torch.cat([problem.precision, torch.full_like(rows.sizes(), settings.BATCH_PRECISION)])
        columns = torch.cat([inputs.features, inputs.nuisance], 1)
        weights = regress(columns, rows.batch, precision, values, mask, logistic=logistic)
        biology, nuisance, own = weights.split([inputs.features.shape[1], inputs.nuisance.shape[1], len(rows.sizes())])
        return cls(biology, nuisance, own, own)

    def fitted(self, problem: Problem) -> Tensor:
        inputs = problem.inputs
        return self.own[problem.rows.batch].addmm_(inputs.features, self.biology).addmm_(inputs.nuisance, self.nuisance)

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

    def predict(self, inputs: Inputs, batch: int) -> tuple[Tensor, Tensor]:
        """Under the batch and under its target, before any interaction."""
        base = inputs.features @ self.biology
        own = (base + self.own[batch]).addmm_(inputs.nuisance, self.nuisance)
        return own, base.add_(self.goal[batch])


def _error_scale(chance: Tensor) -> Tensor:
    return (chance + 0.02).addcmul_(chance, chance, value=-1).sqrt_()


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


@dataclass
class Detection:
    logit: Linear
    varies: Tensor  # 0 for a gene that was never zero, or always

    @classmethod
    def fit(cls, problem: Problem, detected: Tensor, observed: Tensor, traits: Tensor) -> "Detection":
        rows, mix, sizes = problem.rows, problem.target.mix, problem.rows.sizes()[:, None]
        logit = Linear.fit(problem, detected, observed, logistic=True)
        if problem.corrects:
            chance, base = logit.fitted(problem).sigmoid_(), problem.inputs.features @ logit.biology
            counts, goal = rows.sums(chance.mul_(observed)), logit.aim(problem, traits)
            # An average of logits would lose detections. Solve for the target that keeps their number.
            for step in range(5):
                torch.index_select(goal, 0, rows.batch, out=chance).add_(base).sigmoid_().mul_(observed)
                excess, information = counts - rows.sums(chance), rows.sums(chance.addcmul_(chance, chance, value=-1))
                if step < 4:
                    goal = goal + (mix @ (excess / sizes) / (mix @ (information / sizes)).clamp_min(1e-4)).clamp(-1, 1)
            information += 0.3
            gaps, errors = excess / information, problem.target.error(1 / information)
            if problem.target.reference is None:
                goal = goal + _lean(gaps, errors, problem.target, detected.mean(0))
            logit.goal = goal + leftover(gaps, errors, logit.traits(traits, problem.rank))
        count = detected.sum(0)
        return cls(logit, ((count > 0) & (count < observed.sum(0))).float())

    def predict(self, inputs: Inputs, batch: int, reference: int | None) -> tuple[Tensor, Tensor]:
        """The chance of a non-zero under the batch and under its target."""
        own, goal = (logit.sigmoid_() for logit in self.logit.predict(inputs, batch))
        if self.logit.interaction is not None:
            for chance, code in ((own, batch), (goal, reference)):
                if code is not None:
                    change = self.logit.interaction(inputs.features, code).mul_(_error_scale(chance))
                    room = chance * -0.8
                    chance += change.clamp_(room, room + 0.8)
        own.clamp_min_(1e-6)
        return own, torch.lerp(own, goal.clamp_min_(1e-6), self.varies)


@dataclass
class Level:
    mean: Linear
    own_spread: Tensor  # batches x genes
    goal_spread: Tensor  # batches x genes

    @classmethod
    def fit(cls, problem: Problem, scores: Tensor, mask: Tensor, traits: Tensor) -> "Level":
        rows, target, features = problem.rows, problem.target, problem.inputs.features
        mean = Linear.fit(problem, scores, mask, logistic=False)
        residuals, counts = (scores - mean.fitted(problem)).mul_(mask), rows.sums(mask)
        total = counts.sum(0).clamp_min(1)
        spent = ((0.7 * features.shape[1] + len(counts)) / total).clamp_max(0.6)
        squares = rows.sums(residuals.square_()) / (1 - spent)
        variance = (squares.sum(0) + 0.3) / (total + 2)
        prior = settings.OFFSET_PRIOR
        own = ((squares + prior * variance) / (counts + prior)).log() / 2
        goal = own
        if problem.corrects:
            goal = target.mix @ own + leftover(target.contrast @ own, target.error(0.5 / (counts + prior)), traits)
            # The latent's axes were chosen to be the largest, so what they leave understates the noise.
            errors = target.error(variance * (1 + problem.rank / len(scores)) / (counts + 1))
            aim = mean.aim(problem, traits)
            mean.goal = aim + leftover(mean.own - aim, errors, mean.traits(traits, problem.rank))
        return cls(mean, own.exp(), goal.exp())

    def predict(self, inputs: Inputs, batch: int, reference: int | None) -> tuple[Tensor, Tensor]:
        """The mean score under the batch and under its target."""
        own, goal = self.mean.predict(inputs, batch)
        if self.mean.interaction is not None:
            for mean, code in ((own, batch), (goal, reference)):
                if code is not None:
                    mean += self.mean.interaction(inputs.features, code)
        return own, goal
