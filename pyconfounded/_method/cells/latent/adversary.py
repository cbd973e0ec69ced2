"""A small network moves the latent until a discriminator can't name the batch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot, silu
from torch.optim.adam import adam

from ...._numerics.normal import normal
from ... import settings


def _layer(generator: torch.Generator, like: Tensor, inputs: int, outputs: int, gain: float = 0.6) -> Tensor:
    """Weights with the bias as their last row."""
    return normal(generator, like, inputs + 1, outputs) * gain / (inputs + 1) ** 0.5


def _dense(values: Tensor, layer: Tensor) -> Tensor:
    return torch.addmm(layer[-1], values, layer[:-1])


def _adam(weights: list[Tensor], rate: float, *, maximize: bool) -> Callable[..., None]:
    """A step, given the gradients. torch's Adam class imports the compiler, which takes 1.4 s; its function doesn't."""
    means, squares = ([torch.zeros_like(weight.requires_grad_()) for weight in weights] for _ in range(2))
    moments: dict[str, Any] = {
        "exp_avgs": means,
        "exp_avg_sqs": squares,
        "state_steps": [w.new_zeros(()) for w in weights],
    }
    fixed: dict[str, Any] = {"max_exp_avg_sqs": [], "amsgrad": False, "weight_decay": 0, "eps": 1e-8, "fused": True}
    return partial(adam, weights, lr=rate, beta1=0.5, beta2=0.99, maximize=maximize, **(moments | fixed))


@dataclass
class Mover:
    hidden: Tensor
    batches: Tensor
    output: Tensor
    losses: Tensor  # every tenth step, on held-out samples: the discriminator, composition alone, the mean squared move

    def __call__(self, latent: Tensor, batch: Tensor) -> Tensor:
        """What to subtract from a latent that is scaled to unit spread inside its clusters."""
        # On a GPU, the gradient of indexing is summed in no fixed order, and that of a product is.
        own = (
            one_hot(batch, len(self.batches)).float() @ self.batches
            if latent.is_cuda
            else self.batches.index_select(0, batch)
        )
        return _dense(silu(_dense(latent / 2, self.hidden) + 3 * own), self.output)


def train(latent: Tensor, batch: Tensor, composition: Tensor, moves: Tensor, generator: torch.Generator) -> Mover:
    """Train the mover against a discriminator whose logits are offset by `composition`.

    The offset, the log share of each batch in the sample's clusters, leaves it nothing to earn from composition. The
    mover learns only while the discriminator beats that offset on held-out samples, and its weights are averaged.
    """
    rank, batches, width = latent.shape[1], composition.shape[1], settings.WIDTH
    discriminator = [_layer(generator, latent, *shape) for shape in pairwise((rank, width, width, batches))]
    weights = [
        _layer(generator, latent, rank, width),
        normal(generator, latent, batches, width) / 10,
        _layer(generator, latent, width, rank, gain=0),
    ]
    losses = latent.new_zeros(-(-settings.STEPS // 10), 3)
    mover, may_move = Mover(weights[0], weights[1], weights[2], losses), moves[batch, None]
    average = [weight.clone() for weight in weights]
    judging, moving = (
        _adam(discriminator, settings.LEARNING_RATE, maximize=False),
        _adam(weights, settings.LEARNING_RATE, maximize=True),
    )

    def play(index: Tensor, noise: Tensor | float) -> tuple[Tensor, Tensor]:
        points, own, free, offset = (column.index_select(0, index) for column in (latent, batch, may_move, composition))
        move = mover(points, own) * free
        hidden = silu(_dense(silu(_dense((points - move + noise) / 2, discriminator[0])), discriminator[1]))
        return cross_entropy(_dense(hidden, discriminator[2]) + offset, own), move.square().mean()

    order = torch.randperm(len(latent), generator=generator).to(latent.device)
    held, rest = order.tensor_split([min(len(latent) // 5, 1000)])
    blind, tells = cross_entropy(composition[held], batch[held]), False
    minibatches = rest[
        torch.randint(len(rest), (settings.STEPS, settings.MINIBATCH), generator=generator).to(rest.device)
    ]
    noises = settings.INPUT_NOISE * normal(generator, latent, settings.STEPS, settings.MINIBATCH, rank)
    for step in range(settings.STEPS):
        if step % 10 == 0:
            with torch.no_grad():
                loss, distance = play(held, 0.0)
            losses[step // 10], tells = torch.stack([loss, blind, distance]), bool(loss < blind)
        with torch.enable_grad():
            loss, distance = play(minibatches[step], noises[step])
            gradients = torch.autograd.grad(
                loss - settings.MOVE_COST * distance, discriminator + weights if tells else discriminator
            )
        judging([gradient.contiguous() for gradient in gradients[:3]])
        if tells:
            moving([gradient.contiguous() for gradient in gradients[3:]])
        for mean, weight in zip(average, weights, strict=True):
            mean.lerp_(weight.detach(), 0.02)
    return Mover(average[0], average[1], average[2], losses)
