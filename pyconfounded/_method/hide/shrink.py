"""How much of an estimated batch term is sampling noise, and so stays in the data.

Batches of the same samples would differ that much too, so removing it moves the data away from the truth. The genes'
z-scores are mapped by rank onto those that noise alone gives. The squared ratio is the share of a term's variance that
is noise, and the posterior mean leaves that share.
"""

import torch
from torch import Tensor

from ..._numerics.normal import normal_quantile


def noise_share(sizes: Tensor, null: Tensor) -> Tensor:
    """The share of each statistic that the null statistic of the same rank accounts for, along the last axis."""
    limit = torch.empty_like(sizes).scatter_(-1, sizes.argsort(-1), null.sort(-1).values.expand_as(sizes))
    return (limit / sizes.clamp_min(1e-9)).clamp_max(1)


def shared_part(estimates: Tensor, errors: Tensor, traits: Tensor) -> Tensor:
    """The part of batches x genes estimates that follows the genes' traits, by weighted least squares."""
    weights, traits = errors.double().pow(-2), traits.double()
    gram = (weights @ (traits[:, :, None] * traits[:, None]).flatten(1)).unflatten(1, (-1, traits.shape[1]))
    ridge = torch.diag_embed(1e-3 * gram.diagonal(0, 1, 2) + 1e-21)
    return (torch.linalg.solve(gram + ridge, (weights * estimates) @ traits) @ traits.T).float()


def leftover(estimates: Tensor, errors: Tensor, traits: Tensor) -> Tensor:
    """What to leave of batches x genes estimates.

    Whatever follows the genes' `traits` is shared between genes, so it is no noise, and none of it is left.
    """
    genes = estimates.shape[1]
    rest = estimates - shared_part(estimates, errors, traits)
    null = normal_quantile(0.5 + (torch.arange(genes, device=rest.device) + 0.5) / (2 * genes))
    left = rest * noise_share((rest / errors).square(), null.square())
    return left - shared_part(left, errors, traits)
