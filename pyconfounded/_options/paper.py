"""The published network's settings."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from .._runtime.spelling import arg


@dataclass(frozen=True, kw_only=True)
class Paper:
    """Settings of the published network. Pass one as `method=`; `method="paper"` is `Paper()`.

    The defaults are the network as it was run for the published tables. `Paper.supplement()` is the one that the
    supplement describes.

    Parameters
    ----------
    ae_layers
        Hidden layers on each side of the autoencoder's code.
    disc_layers
        `None` for a discriminator of 1024-512-512-128 units, or its number of layers, each 256 wide.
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
    as_run
        Follow the source where the supplement is silent: a Glorot start, minibatches with replacement, a one-vs-rest
        loss, batch norm with a shift only, and no linear scaling of a gene that is inside [0, 1] already.
    draw
        Decode the output from a draw of the code, which is seeded. Otherwise decode it from the code's mean.
    """

    ae_layers: int = 2
    disc_layers: int | None = None
    code_size: int = 20
    scaling: str = "linear"
    loss_weight: float = 1.0
    learning_rate: float = 1e-4
    iterations: int = 10_000
    minibatch_size: int = 100
    early_stopping: int | None = None
    as_run: bool = True
    draw: bool = True

    @classmethod
    def supplement(cls, **changes: Any) -> "Paper":
        """The supplement's settings, with any changes. As they stand, the output stays near each gene's mean."""
        sizes: dict[str, Any] = {"ae_layers": 1, "disc_layers": 10, "code_size": 200, "minibatch_size": 256}
        kind: dict[str, Any] = {"scaling": "sigmoid", "as_run": False, "draw": False}
        return cls(**(sizes | kind | changes))

    def __post_init__(self) -> None:
        if self.scaling not in ("linear", "sigmoid"):
            raise ValueError(f'{arg("scaling")} must be "linear" or "sigmoid", not {self.scaling!r}.')
        lowest, optional = (
            {"ae_layers": 0, "code_size": 1, "iterations": 1, "minibatch_size": 2},
            {"disc_layers": 0, "early_stopping": 1},
        )
        for name, least in (
            lowest | {key: low for key, low in optional.items() if getattr(self, key) is not None}
        ).items():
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
