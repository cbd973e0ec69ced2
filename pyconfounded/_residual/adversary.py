"""A small network moves the state until a discriminator can't name the batch."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, silu

from .linalg import normal

STEPS = 300
MINIBATCH = 256
MIN_SAMPLES = 300  # with fewer, a held-out fifth can't tell learning from memorising
MOVE_COST = 0.3
INPUT_NOISE = 0.1
WIDTH = 96


def _layer(generator: torch.Generator, inputs: int, outputs: int, gain: float = 0.6) -> Tensor:
    """Weights with the bias as their last row."""
    return normal(generator, inputs + 1, outputs) * gain / (inputs + 1) ** 0.5


def _dense(values: Tensor, layer: Tensor) -> Tensor:
    return torch.addmm(layer[-1], values, layer[:-1])


class _Adam:
    """Adam on leaf tensors. The first use of torch.optim imports the compiler, which takes longer than a whole fit."""

    def __init__(self, weights: list[Tensor], rate: float) -> None:
        self.weights, self.rate, self.steps = [weight.requires_grad_() for weight in weights], rate, 0
        self.sizes = [weight.numel() for weight in weights]
        self.mean, self.square = weights[0].new_zeros(2, sum(self.sizes))

    @torch.no_grad()
    def step(self, gradients: tuple[Tensor, ...]) -> None:
        gradient, self.steps = torch.cat([part.reshape(-1) for part in gradients]), self.steps + 1
        self.mean.lerp_(gradient, 0.5)
        self.square.lerp_(gradient.square_(), 0.01)
        change = self.mean / (self.square / (1 - 0.99**self.steps)).sqrt_().add_(1e-8)
        for weight, part in zip(self.weights, change.split(self.sizes), strict=True):
            weight.sub_(part.view_as(weight), alpha=self.rate / (1 - 0.5**self.steps))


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
    judging, moving = _Adam(judge, 3e-3), _Adam(weights, -2e-3)  # the mover climbs the discriminator's loss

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
            gradients = torch.autograd.grad(loss - MOVE_COST * distance, judge + weights if tells else judge)
        judging.step(gradients[:3])
        if tells:
            moving.step(gradients[3:])
        for mean, weight in zip(average, weights, strict=True):
            mean.lerp_(weight.detach(), 0.02)
    return Mover(average[0], average[1], average[2], losses)
