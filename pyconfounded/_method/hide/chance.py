"""Take out of the gaps between batches what chance doesn't explain.

Of a gap d, d / r is left. r is d² over the squared gap of the same rank among the genes, between batches that are drawn
by lot, and at least 1. That is a posterior mean, so new samples get as little of the fitted ones' noise as they can.

The fitted batches then agree better than random ones, which gives them away too. With `spare`, a gap goes that part of
the way to the size of chance, d / sqrt(r). That costs new samples, so it is spent only as far as they have gained.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..._numerics.linalg import ridge
from . import settings


@dataclass
class Contrasts:
    """Weights on the samples, which take any of their values to each batch's excess over like samples of all."""

    weights: Tensor  # (the real batches, then draws of false ones) x batches x samples
    mix: Tensor  # batches: their shares of the target

    @classmethod
    def of(cls, batch: Tensor, given: Tensor, mix: Tensor, generator: torch.Generator) -> "Contrasts":
        """`given` is samples x columns in which batches may differ, each with a N(0, 1) prior on its slope."""
        given = given.double()
        solver = ridge(given.T @ given, given.T)

        def unexplained(rows: Tensor) -> Tensor:
            return rows - rows @ given @ solver

        real = unexplained(one_hot(batch, len(mix)).T.double())
        signs = torch.randint(2, (settings.NULL_BATCHES // len(mix) + 2, 1, len(batch)), generator=generator) * 2 - 1
        false = unexplained(real * signs.to(real.device))
        false *= real.norm(dim=1, keepdim=True) / (false.norm(dim=2, keepdim=True) + 1e-9)
        return cls(torch.cat([real[None], false]).float(), mix)

    def from_target(self, terms: Tensor) -> Tensor:
        """The last axes are batches x genes."""
        return terms - (self.mix @ terms)[..., None, :]


def by_chance(gaps: Tensor, nulls: Tensor, counts: Tensor, spare: float = 0) -> Tensor:
    """What is left of batches x genes of gaps, whose variances are inverse to `counts`. `nulls` has draws first."""
    by_rank = (nulls.square() * counts).sort(dim=-1).values.mean(dim=0)
    own = gaps.square() * counts
    due = torch.empty_like(own).scatter_(-1, own.argsort(dim=-1, stable=True), by_rank)
    ratio = own / (due + 1e-12) + 1e-3
    return gaps / ratio.clamp_min(1) ** (1 - spare) / ratio ** (spare / 2)
