"""The state's last step: a small network moves it until a discriminator can't name the batch."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot, silu

from ..._numerics import blocks
from ..._numerics.layers import adam_step, dense, layer
from ..._numerics.normal import normal
from ..._numerics.threads import each
from .. import settings
from .runs import Runs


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
        return dense(silu(dense(states / 2, self.hidden) + 3 * own), self.output)


def _neighbours(states: Tensor, runs: Runs) -> Tensor:
    """Each cell's nearest other one, among a run of its own batch."""

    def nearest(rows: slice) -> Tensor:
        pool = states[rows] - states[rows].mean(dim=0)
        distances = torch.addmm(pool.square().sum(dim=1), pool, pool.T, alpha=-2)  # less the cell's own square
        return distances.fill_diagonal_(torch.inf).min(dim=1).indices + rows.start

    pools = [rows for _, own in runs.slices for rows in blocks.cut(own.stop, settings.NEIGHBOUR_POOL, start=own.start)]
    return torch.cat(each(nearest, pools, states.device))


def train(states: Tensor, runs: Runs, composition: Tensor, weight: Tensor, generator: torch.Generator) -> Mover:
    """Train the mover against a discriminator whose logits are offset by `composition`, cells x batches.

    The offset, the log share of each batch in the cell's clusters, leaves it nothing to earn from composition. The
    mover pays for its move, and for parting a cell from its neighbour. It learns only while the discriminator beats the
    offset on held-out cells. Each batch's move is scaled by its `weight`.
    """
    rank = states.shape[1]
    width = settings.WIDTH
    judge = [layer(generator, states, *shape) for shape in pairwise((rank, width, width, len(weight)))]
    losses = states.new_zeros(-(-settings.STEPS // 10), 3)
    mover = Mover(
        hidden=layer(generator, states, rank, width),
        batches=normal(generator, states, len(weight), width) / 10,
        output=states.new_zeros(rank, width + 1),
        losses=losses,
    )
    learnt = [mover.hidden, mover.batches, mover.output]
    averages = [weights.clone() for weights in learnt]
    judge_step = adam_step([weights.requires_grad_() for weights in judge], settings.LEARNING_RATE)
    mover_step = adam_step([weights.requires_grad_() for weights in learnt], settings.LEARNING_RATE, maximize=True)
    neighbour = _neighbours(states, runs)

    def judged(cells: Tensor, move: Tensor, noise: Tensor | float) -> Tensor:
        batch = runs.batch[cells]
        hidden = (states[cells] - weight[batch, None] * move + noise) / 2
        for weights in judge[:-1]:
            hidden = silu(dense(hidden, weights))
        return cross_entropy(dense(hidden, judge[-1]) + composition.index_select(0, cells), batch)

    def moved(cells: Tensor) -> Tensor:
        return mover(states.index_select(0, cells), runs.batch[cells])

    order = torch.randperm(len(states), generator=generator).to(states.device)
    held, rest = order.tensor_split([min(len(states) // 5 + 1, 1000)])
    blind = cross_entropy(composition[held], runs.batch[held])
    draws = torch.randint(len(rest), (settings.STEPS, settings.MINIBATCH), generator=generator).to(rest.device)
    noises = normal(generator, states, settings.STEPS, settings.MINIBATCH, rank) / 10
    for step, (cells, noise) in enumerate(zip(rest[draws], noises, strict=True)):
        if step % 10 == 0:
            with torch.no_grad():
                move = moved(held)
                loss = judged(held, move, 0.0)
            losses[step // 10] = torch.stack([loss, blind, move.square().mean()])
            tells = bool(loss < blind)
        with torch.set_grad_enabled(tells):
            move, beside = moved(torch.cat([cells, neighbour[cells]])).chunk(2) if tells else [moved(cells)] * 2
            cost = move.square().mean() + 10 * (move - beside).square().mean()
        with torch.enable_grad():
            gain = judged(cells, move, noise) - settings.MOVE_COST * cost
            gradients = [part.contiguous() for part in torch.autograd.grad(gain, judge + learnt if tells else judge)]
        judge_step(gradients[:3])
        if tells:
            mover_step(gradients[3:])
        for average, weights in zip(averages, learnt, strict=True):
            average.lerp_(weights.detach(), 0.02)
    return Mover(hidden=averages[0], batches=averages[1], output=averages[2], losses=losses)
