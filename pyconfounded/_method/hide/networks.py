"""Two networks that move the genes' residuals, for what no gene shows by itself.

    move = reach (silu(inputs @ hidden) * gate[batch]) @ output

The target's gate is zero. The first network reads the state, and learns by least squares how a batch bends each gene
along it. The second reads the residuals, and learns against a discriminator how a batch makes genes depend on each
other. Each trains only while held-out samples show that there is something to learn.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot, silu

from ..._numerics.layers import adam, dense, layer
from ..._numerics.linalg import principal_axes, product, ridge
from ..._numerics.normal import normal
from ..._numerics.pieces import tiled_product
from . import settings
from .rows import Rows

HELD_OUT = 1000  # at most, and else a fifth


@dataclass
class Network:
    hidden: Tensor  # units x inputs, with the bias last
    gates: Tensor  # batches x units
    output: Tensor  # units x genes

    def __call__(self, inputs: Tensor, rows: Rows) -> Tensor:
        units = silu(tiled_product(inputs, self.hidden[:, :-1].T) + self.hidden[:, -1])
        return tiled_product(units * self.gates.index_select(0, rows.batch) * rows.reach, self.output)


class _Training:
    """A network with its running average, and the samples that it may learn from."""

    def __init__(self, inputs: Tensor, genes: int, rows: Rows, mix: Tensor, generator: torch.Generator) -> None:
        self.inputs = inputs
        self.indicators = one_hot(rows.batch, len(mix)).float()  # on a GPU, indexing's gradient has no fixed order
        self.reach = rows.reach
        self.mix = mix
        self.weights = [
            layer(generator, inputs, inputs.shape[1], settings.WIDTH).requires_grad_(),
            normal(generator, inputs, len(mix), settings.WIDTH).requires_grad_(),
            inputs.new_zeros(settings.WIDTH, genes).requires_grad_(),
        ]
        self.averages = [weight.detach().clone() for weight in self.weights]
        order = torch.randperm(len(inputs), generator=generator).to(inputs.device)
        self.held, rest = order.tensor_split([min(len(order) // 5 + 1, HELD_OUT)])
        shape = (settings.MOST_STEPS // settings.CHECK_STEPS, settings.CHECK_STEPS, min(settings.MINIBATCH, len(rest)))
        self.rounds = rest[torch.randint(len(rest), shape, generator=generator).to(rest.device)]

    def units_and_move(self, samples: Tensor, weights: list[Tensor]) -> tuple[Tensor, Tensor]:
        hidden, gates, output = weights
        units = silu(dense(self.inputs.index_select(0, samples), hidden))
        gate = (self.indicators[samples] * self.reach[samples]) @ (gates - self.mix @ gates)
        return units, (units * gate) @ output

    def average(self) -> None:
        for average, weight in zip(self.averages, self.weights, strict=False):
            average.lerp_(weight.detach(), 1 / settings.CHECK_STEPS)

    def network(self) -> Network:
        """A small batch's move is shrunk: the little that it shows of its own is mostly its samples' biology."""
        sizes = self.indicators.sum(dim=0)[:, None]
        hidden, gates, output = (average.clone() for average in self.averages[:3])
        return Network(hidden, (gates - self.mix @ gates) * sizes / (sizes + settings.ADVERSARY_AXES), output)


def _beyond_chance(gains: Tensor, errors: float = 3) -> float:
    """The mean of held-out samples' gains, less that many standard errors. Under ten samples can't reach three."""
    return float((gains.sum() - errors * gains.norm()) / len(gains))


@torch.no_grad()
def fit_bends(residuals: Tensor, rows: Rows, mix: Tensor, generator: torch.Generator) -> Network | None:
    """What all batches share comes first: a regression on the features, and a second output that is then dropped."""
    features = rows.features.double()
    solver = ridge(features.T @ features, features.T)
    shared = solver.float() @ residuals
    training = _Training(rows.state, residuals.shape[1], rows, mix, generator)
    training.weights.append(residuals.new_zeros(residuals.shape[1], settings.WIDTH + 1).requires_grad_())
    training.averages.append(training.weights[-1].detach().clone())
    step = adam(training.weights, settings.LEARNING_RATE)

    def errors(samples: Tensor, weights: list[Tensor]) -> tuple[Tensor, Tensor]:
        units, move = training.units_and_move(samples, weights[:3])
        rest = torch.addmm(residuals.index_select(0, samples), rows.features[samples], shared, alpha=-1)
        return rest - dense(units, weights[3]), move

    best, best_gain, waited = None, 0.0, 0
    for minibatches in training.rounds:
        for samples in minibatches:
            with torch.enable_grad():
                step(torch.add(*errors(samples, training.weights)).square().mean())
            training.average()
        error, move = errors(training.held, training.averages)
        gain = _beyond_chance((error.square() - (error + move).square()).mean(dim=1))
        best, best_gain, waited = (training.network(), gain, 0) if gain > best_gain else (best, best_gain, waited + 1)
        if waited == settings.PATIENCE * (1 + (best is not None)):
            break
    return best


@torch.no_grad()
def fit_adversary(
    residuals: Tensor, rows: Rows, mix: Tensor, generator: torch.Generator
) -> tuple[Network | None, Tensor]:
    """Also gives looks x 3, on held-out samples: the discriminator's loss, a blind one's, and the mean squared move.

    The blind one reads the given columns and the state. The discriminator adds to its logits, and so can earn
    nothing from batches that hold different kinds of sample. Both players see the residuals along their principal axes:
    on all genes the discriminator would learn the samples by heart.
    """
    rank = max(min(settings.ADVERSARY_AXES, len(residuals) // settings.SAMPLES_PER_AXIS, residuals.shape[1]), 1)
    axes = principal_axes(residuals, rank, generator)
    points = product(residuals, axes)
    sd = points.std() + 1e-6
    points /= sd
    training = _Training(points, rank, rows, mix, generator)
    blind = _blind_logits(rows, training)
    judge = [layer(generator, points, *shape) for shape in pairwise((rank, settings.WIDTH, len(mix)))]
    judge_step = adam([weights.requires_grad_() for weights in judge], settings.LEARNING_RATE)
    network_step = adam(training.weights, settings.LEARNING_RATE / 4)

    def judged(samples: Tensor, move: Tensor) -> Tensor:
        return dense(dense(points[samples] + move, judge[0]).abs(), judge[1]) * rows.reach[samples] + blind[samples]

    held = training.held
    unaided = cross_entropy(blind[held], rows.batch[held])
    surprise = training.indicators[held] - blind[held].softmax(dim=1)
    history, has_moved, tells, waited = [], False, False, 0
    for minibatches in training.rounds:
        for samples in minibatches:
            with torch.enable_grad():
                move = training.units_and_move(samples, training.weights)[1]
                noise = normal(generator, points, *move.shape) * settings.NOISE
                judge_step(cross_entropy(judged(samples, move.detach() + noise), rows.batch[samples]))
                if tells:  # it aims at the blind one's guess, and not at a wrong one
                    loss = cross_entropy(judged(samples, move + noise), blind[samples].softmax(dim=1))
                    network_step(loss + settings.MOVE_COST * move.square().mean())
            training.average()
        move = training.units_and_move(held, training.weights)[1]
        logits = judged(held, move)
        history.append(torch.stack([cross_entropy(logits, rows.batch[held]), unaided, move.square().mean()]))
        gains = ((logits - blind[held]).softmax(dim=1) * surprise * rows.reach[held]).sum(dim=1)
        tells = _beyond_chance(gains, 1 if has_moved else 3) > 0  # it takes more to start than to go on
        has_moved |= tells
        waited = 0 if tells else waited + 1
        if waited == settings.PATIENCE * (1 + (not has_moved)):
            break
    if not has_moved:
        return None, torch.stack(history)
    learnt = training.network()
    hidden = torch.cat([learnt.hidden[:, :-1] @ (axes / sd).T, learnt.hidden[:, -1:]], dim=1)
    return Network(hidden, learnt.gates, output=learnt.output @ (axes * sd).T), torch.stack(history)


def _blind_logits(rows: Rows, training: _Training) -> Tensor:
    """Samples x batches, by ridge regression of the indicators."""
    given = torch.cat([rows.given, rows.state], dim=1).double()
    shares = given @ ridge(given.T @ given, given.T @ training.indicators.double())
    return shares.float().clamp_min(0).add_(training.indicators.mean(dim=0) / 20).log_()
