"""Leave between batches the gaps that chance would give.

Batches that agree better than random ones do are told apart too: a sample lies opposite the rest of its own batch. So a
gap d becomes a draw from the posterior of its sampling noise,

    left = a d + sqrt(1 - a² r) null        a = min(1, 1 / r)

where null is the gap of batches that are drawn by lot, and r is d² over the squared null gap of the same rank among
the genes. A gap of the size that chance gives stays as it is.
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


def ratios(gaps: Tensor, nulls: Tensor, counts: Tensor) -> Tensor:
    """r, for batches x genes of gaps whose variances are inverse to `counts`. `nulls` has draws first."""
    by_rank = (nulls.square() * counts).sort(dim=-1).values.mean(dim=0)
    own = gaps.square() * counts
    return own / (torch.empty_like(own).scatter_(-1, own.argsort(dim=-1, stable=True), by_rank) + 1e-12)


def excess(gaps: Tensor, nulls: Tensor, counts: Tensor) -> Tensor:
    """What to take out of the gaps. The first of the `nulls` is the draw, at their mean size."""
    ratio = ratios(gaps, nulls, counts)
    kept = 1 / ratio.clamp_min(1)
    sizes = (nulls.square() * counts).sum(dim=-1, keepdim=True)
    share = (1 - kept.square() * ratio).clamp_min(0) * sizes.mean(dim=0) / (sizes[0] + 1e-9)
    left = gaps * kept + share.sqrt() * nulls[0]
    # Genes are correlated, so the two parts can cancel in most of them at once.
    return gaps - left * (sizes.mean(dim=0) / ((left.square() * counts).sum(dim=-1, keepdim=True) + 1e-9)).sqrt()
