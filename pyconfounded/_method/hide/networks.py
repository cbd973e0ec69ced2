"""A network that moves the genes' residuals, for what no gene shows by itself: how they depend on each other.

    move = reach (silu(inputs @ hidden) * gate[batch]) @ output

The target's gate is zero. It learns against a discriminator, and only while held-out samples show that there is
something to learn.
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
    indicators = one_hot(rows.batch, len(mix)).float()  # on a GPU, indexing's gradient has no fixed order
    blind = _blind_logits(rows, indicators)
    hidden, gates = layer(generator, points, rank, settings.WIDTH), normal(generator, points, len(mix), settings.WIDTH)
    weights = [own.requires_grad_() for own in (hidden, gates, points.new_zeros(settings.WIDTH, rank))]
    averages = [own.detach().clone() for own in weights]
    judge = [layer(generator, points, *shape).requires_grad_() for shape in pairwise((rank, settings.WIDTH, len(mix)))]
    judge_step, network_step = adam(judge, settings.LEARNING_RATE), adam(weights, settings.LEARNING_RATE / 4)

    def moved(samples: Tensor) -> Tensor:
        gate = (indicators[samples] * rows.reach[samples]) @ (gates - mix @ gates)
        return (silu(dense(points[samples], hidden)) * gate) @ weights[2]

    def judged(samples: Tensor, move: Tensor) -> Tensor:
        return dense(dense(points[samples] + move, judge[0]).abs(), judge[1]) * rows.reach[samples] + blind[samples]

    order = torch.randperm(len(points), generator=generator).to(points.device)
    held, rest = order.tensor_split([min(len(order) // 5 + 1, HELD_OUT)])
    shape = (settings.MOST_STEPS // settings.CHECK_STEPS, settings.CHECK_STEPS, min(settings.MINIBATCH, len(rest)))
    unaided = cross_entropy(blind[held], rows.batch[held])
    surprise = indicators[held] - blind[held].softmax(dim=1)
    history, has_moved, tells, waited = [], False, False, 0
    for minibatches in rest[torch.randint(len(rest), shape, generator=generator).to(rest.device)]:
        for samples in minibatches:
            with torch.enable_grad():
                move = moved(samples) if has_moved else torch.zeros_like(points[: len(samples)])
                noise = normal(generator, points, *move.shape) * settings.NOISE
                judge_step(cross_entropy(judged(samples, move.detach() + noise), rows.batch[samples]))
                if tells:  # it aims at the blind one's guess, and not at a wrong one
                    loss = cross_entropy(judged(samples, move + noise), blind[samples].softmax(dim=1))
                    network_step(loss + settings.MOVE_COST * move.square().mean())
            for average, weight in zip(averages, weights, strict=True):
                average.lerp_(weight, 1 / settings.CHECK_STEPS)
        logits = judged(held, move := moved(held))
        history.append(torch.stack([cross_entropy(logits, rows.batch[held]), unaided, move.square().mean()]))
        gains = ((logits - blind[held]).softmax(dim=1) * surprise * rows.reach[held]).sum(dim=1)
        tells = bool(gains.sum() > (1 if has_moved else 3) * gains.norm())  # standard errors: more to start than go on
        has_moved |= tells
        waited = 0 if tells else waited + 1
        if waited == settings.PATIENCE * (1 + (not has_moved)):
            break
    if not has_moved:
        return None, torch.stack(history)
    sizes = indicators.sum(dim=0)[:, None]  # the little that a small batch shows of its own is mostly biology
    first, gated, output = averages
    first = torch.cat([first[:, :-1] @ (axes / sd).T, first[:, -1:]], dim=1)
    gated = (gated - mix @ gated) * sizes / (sizes + settings.ADVERSARY_AXES)
    return Network(first, gated, output @ (axes * sd).T), torch.stack(history)


def _blind_logits(rows: Rows, indicators: Tensor) -> Tensor:
    """Samples x batches, by ridge regression of the indicators."""
    given = torch.cat([rows.given, rows.state], dim=1).double()
    shares = given @ ridge(given.T @ given, given.T @ indicators.double())
    return shares.float().clamp_min(0).add_(indicators.mean(dim=0) / 20).log_()
