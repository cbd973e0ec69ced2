"""A small network moves the state until a discriminator can't name the batch."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, silu

from .linalg import normal

STEPS = 300
MINIBATCH = 256
MIN_SAMPLES = 300  # with fewer, a held-out fifth can't tell learning from memorising
MOVE_COST = 0.4
INPUT_NOISE = 0.1
WIDTH = 96


def _layer(generator: torch.Generator, inputs: int, outputs: int, gain: float = 0.6) -> Tensor:
    """Weights with the bias as their last row."""
    return normal(generator, inputs + 1, outputs) * gain / (inputs + 1) ** 0.5


def _dense(values: Tensor, layer: Tensor) -> Tensor:
    return torch.addmm(layer[-1], values, layer[:-1])


@dataclass
class Mover:
    hidden: Tensor
    batches: Tensor
    output: Tensor
    losses: Tensor  # every tenth step, on held-out samples: the discriminator, composition alone, the mean squared move

    def __call__(self, state: Tensor, batch: Tensor) -> Tensor:
        """What to subtract from a state that is scaled to unit spread inside its clusters."""
        return _dense(silu(_dense(state / 2, self.hidden) + 3 * self.batches.index_select(0, batch)), self.output)


def train(state: Tensor, batch: Tensor, composition: Tensor, moves: Tensor, generator: torch.Generator) -> Mover:
    """Train the mover against a discriminator whose logits are offset by `composition`.

    The offset, the log share of each batch in the sample's clusters, leaves it nothing to earn from composition. The
    mover learns only while the discriminator beats that offset on held-out samples, and its weights are averaged.
    """
    rank, batches = state.shape[1], composition.shape[1]
    judge = [_layer(generator, *shape) for shape in ((rank, WIDTH), (WIDTH, WIDTH), (WIDTH, batches))]
    weights = [_layer(generator, rank, 64), normal(generator, batches, 64) / 10, _layer(generator, 64, rank, gain=0)]
    losses = state.new_zeros(-(-STEPS // 10), 3)
    mover = Mover(weights[0], weights[1], weights[2], losses)
    average = [weight.clone() for weight in weights]
    judging, moving = (
        torch.optim.Adam([w.requires_grad_() for w in part], rate, betas=(0.5, 0.99), fused=True, maximize=maximize)
        for part, rate, maximize in ((judge, 3e-3, False), (weights, 2e-3, True))
    )

    def play(index: Tensor, noise: Tensor | float) -> tuple[Tensor, Tensor]:
        move = mover(state[index], batch[index]) * moves[batch[index], None]
        hidden = silu(_dense(silu(_dense((state[index] - move + noise) / 2, judge[0])), judge[1]))
        return cross_entropy(_dense(hidden, judge[2]) + composition[index], batch[index]), move.square().mean()

    order = torch.randperm(len(state), generator=generator, device=state.device)
    held, rest = order.tensor_split([min(len(state) // 5, 1000)])
    blind, tells = cross_entropy(composition[held], batch[held]), False
    for step in range(STEPS):
        if step % 10 == 0:
            with torch.no_grad():
                loss, distance = play(held, 0.0)
            losses[step // 10], tells = torch.stack([loss, blind, distance]), bool(loss < blind)
        index = rest[torch.randint(len(rest), (MINIBATCH,), generator=generator, device=state.device)]
        with torch.enable_grad():
            loss, distance = play(index, INPUT_NOISE * normal(generator, MINIBATCH, rank))
            (loss - MOVE_COST * distance).backward()
        judging.step()
        if tells:
            moving.step()
        judging.zero_grad()
        moving.zero_grad()
        for mean, weight in zip(average, weights, strict=True):
            mean.lerp_(weight.detach(), 0.02)
    return Mover(average[0], average[1], average[2], losses)
