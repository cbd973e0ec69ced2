"""Small networks from plain tensors. torch's modules would draw on the global random state."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.optim.adam import adam as adam_function

from .normal import normal


def layer(generator: torch.Generator, like: Tensor, inputs: int, outputs: int) -> Tensor:
    """Weights, with the bias as their last column."""
    return normal(generator, like, outputs, inputs + 1) / (3 * (inputs + 1)) ** 0.5


def dense(values: Tensor, weights: Tensor) -> Tensor:
    return linear(values, weights[:, :-1], weights[:, -1])


def adam_step(weights: list[Tensor], rate: float, *, maximize: bool = False) -> partial[None]:
    """A step, given the gradients. torch's Adam class imports the compiler, which takes 1.4 s; its function doesn't."""
    state: dict[str, Any] = {
        "exp_avgs": [torch.zeros_like(weight) for weight in weights],
        "exp_avg_sqs": [torch.zeros_like(weight) for weight in weights],
        "state_steps": [weight.new_zeros(()) for weight in weights],
    }
    fixed: dict[str, Any] = {"max_exp_avg_sqs": [], "amsgrad": False, "weight_decay": 0, "eps": 1e-8, "fused": True}
    return partial(adam_function, weights, lr=rate, beta1=0.5, beta2=0.99, maximize=maximize, **state, **fixed)


def adam(weights: list[Tensor], rate: float) -> Callable[[Tensor], None]:
    """A step, given the loss."""
    step = adam_step(weights, rate)
    return lambda loss: step([part.contiguous() for part in torch.autograd.grad(loss, weights)])
