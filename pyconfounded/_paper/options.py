"""The published network's settings."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from .._core.spelling import arg


@dataclass(frozen=True, kw_only=True)
class Paper:
    """Settings of the published network. Pass one as `method=`; `method="paper"` is `Paper()`.

    Parameters
    ----------
    ae_layers
        Hidden layers on each side of the autoencoder's code.
    disc_layers
        Hidden layers of the discriminator.
    code_size
        The length of the code, which is also the embedding.
    scaling
        How each gene is taken to [0, 1]: `"sigmoid"`, of its z-score, or `"linear"`, over its range.
    loss_weight
        Lambda, the weight of the discriminator's loss in the autoencoder's.
    learning_rate, iterations, minibatch_size
        Of Adam.
    early_stopping
        Stop after this many steps without a new lowest dual loss.
    """

    ae_layers: int = 1
    disc_layers: int = 10
    code_size: int = 200
    scaling: str = "sigmoid"
    loss_weight: float = 1.0
    learning_rate: float = 1e-4
    iterations: int = 10_000
    minibatch_size: int = 256
    early_stopping: int | None = None

    def __post_init__(self) -> None:
        if self.scaling not in ("linear", "sigmoid"):
            raise ValueError(f'{arg("scaling")} must be "linear" or "sigmoid", not {self.scaling!r}.')
        lowest = {"ae_layers": 0, "disc_layers": 0, "code_size": 1, "iterations": 1, "minibatch_size": 2}
        for name, least in (lowest | ({} if self.early_stopping is None else {"early_stopping": 1})).items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < least:
                raise ValueError(f"{arg(name)} must be a whole number from {least}, not {value!r}.")
            object.__setattr__(self, name, int(value))
        for name in ("loss_weight", "learning_rate"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf or not self.learning_rate:
                raise ValueError(
                    f"{arg('learning_rate')} must be a number above 0, and {arg('loss_weight')} a number from 0."
                )
            object.__setattr__(self, name, float(value))
