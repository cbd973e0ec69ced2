"""The state's last step: a small network moves it until a discriminator can't name the batch."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, one_hot, silu
from torch.optim.adam import adam

from ..._numerics import blocks
from ..._numerics.normal import normal
from .. import settings
from .runs import Runs


def _layer(generator: torch.Generator, like: Tensor, inputs: int, outputs: int) -> Tensor:
    """Weights with the bias as their last column. torch's modules would draw on the global random state."""
    return normal(generator, like, outputs, inputs + 1) / (3 * (inputs + 1)) ** 0.5


def _dense(values: Tensor, layer: Tensor) -> Tensor:
    return linear(values, layer[:, :-1], layer[:, -1])


def _adam(weights: list[Tensor], *, maximize: bool) -> partial[None]:
    """A step, given the gradients. torch's Adam class imports the compiler, which takes 1.4 s; its function doesn't."""
    state: dict[str, Any] = {
        "exp_avgs": [torch.zeros_like(weight) for weight in weights],
        "exp_avg_sqs": [torch.zeros_like(weight) for weight in weights],
        "state_steps": [weight.new_zeros(()) for weight in weights],
    }
    fixed: dict[str, Any] = {"max_exp_avg_sqs": [], "amsgrad": False, "weight_decay": 0, "eps": 1e-8, "fused": True}
    return partial(adam, weights, lr=settings.LEARNING_RATE, beta1=0.5, beta2=0.99, maximize=maximize, **state, **fixed)


@dataclass
class Mover:
    hidden: Tensor
    batches: Tensor  # batches x hidden units
    output: Tensor
    losses: Tensor  # every tenth step, on held-out cells: the discriminator, composition alone, the mean squared move

    def __call__(self, states: Tensor, batch: Tensor) -> Tensor:
        """What to subtract from states that are scaled to unit spread inside their clusters."""
        if states.is_cuda:  # there the gradient of indexing is summed in no fixed order, and that of a product is
            own = one_hot(batch, len(self.batches)).float() @ self.batches
        else:
            own = self.batches.index_select(0, batch)
        return _dense(silu(_dense(states / 2, self.hidden) + 3 * own), self.output)


def _neighbours(states: Tensor, runs: Runs) -> Tensor:
    """Each cell's nearest other one, among a run of its own batch."""
    nearest = []
    for _, own in runs.slices:
        for rows in blocks.cut(own.stop, settings.NEIGHBOUR_POOL, start=own.start):
            distances = torch.cdist(states[rows], states[rows]).fill_diagonal_(torch.inf)
            nearest.append(distances.argmin(dim=1) + rows.start)
    return torch.cat(nearest)


def train(states: Tensor, runs: Runs, composition: Tensor, weight: Tensor, generator: torch.Generator) -> Mover:
    """Train the mover against a discriminator whose logits are offset by `composition`, cells x batches.

    The offset, the log share of each batch in the cell's clusters, leaves it nothing to earn from composition. The
    mover pays for its move, and for parting a cell from its neighbour. It learns only while the discriminator beats the
    offset on held-out cells. Each batch's move is scaled by its `weight`.
    """
    rank = states.shape[1]
    width = settings.WIDTH
    judge = [_layer(generator, states, *shape) for shape in pairwise((rank, width, width, len(weight)))]
    losses = states.new_zeros(-(-settings.STEPS // 10), 3)
    mover = Mover(
        hidden=_layer(generator, states, rank, width),
        batches=normal(generator, states, len(weight), width) / 10,
        output=states.new_zeros(rank, width + 1),
        losses=losses,
    )
    learnt = [mover.hidden, mover.batches, mover.output]
    averages = [layer.clone() for layer in learnt]
    judge_step = _adam([layer.requires_grad_() for layer in judge], maximize=False)
    mover_step = _adam([layer.requires_grad_() for layer in learnt], maximize=True)
    neighbour = _neighbours(states, runs)

    def play(cells: Tensor, noise: Tensor | float) -> tuple[Tensor, Tensor, Tensor]:
        batch = runs.batch[cells]
        points = states[cells]
        move = mover(points, batch)
        parting = move - mover(states[neighbour[cells]], batch)
        hidden = (points - weight[batch, None] * move + noise) / 2
        for layer in judge[:-1]:
            hidden = silu(_dense(hidden, layer))
        loss = cross_entropy(_dense(hidden, judge[-1]) + composition[cells], batch)
        return loss, move.square().mean(), parting.square().mean()

    order = torch.randperm(len(states), generator=generator).to(states.device)
    held, rest = order.tensor_split([min(len(states) // 5 + 1, 1000)])
    blind = cross_entropy(composition[held], runs.batch[held])
    draws = torch.randint(len(rest), (settings.STEPS, settings.MINIBATCH), generator=generator).to(rest.device)
    for step, draw in enumerate(draws):
        if step % 10 == 0:
            with torch.no_grad():
                loss, distance, _ = play(held, 0.0)
            losses[step // 10] = torch.stack([loss, blind, distance])
            tells = bool(loss < blind)
        with torch.enable_grad():
            loss, distance, parting = play(rest[draw], normal(generator, states, len(draw), rank) / 10)
            gain = loss - settings.MOVE_COST * (distance + 10 * parting)
            gradients = [each.contiguous() for each in torch.autograd.grad(gain, judge + learnt if tells else judge)]
        judge_step(gradients[:3])
        if tells:
            mover_step(gradients[3:])
        for average, layer in zip(averages, learnt, strict=True):
            average.lerp_(layer.detach(), 0.02)
    return Mover(hidden=averages[0], batches=averages[1], output=averages[2], losses=losses)
