"""Keep single samples out of what a model stores. Whatever it holds is a mean or a covariance of several."""

import torch
from torch import Tensor

from .._numerics.linalg import signed
from .._numerics.normal import normal

FEWEST_IN_CLUSTER = 5
MOST_OF_AN_AXIS = 1 / 3  # of its variance may be one sample's


def is_one_samples(scores: Tensor) -> Tensor:
    """For samples x axes: marks the axes that are much like a single sample."""
    squares = scores.square()
    return squares.amax(dim=0) > MOST_OF_AN_AXIS * squares.sum(dim=0)


def blended(axes: Tensor, scores: Tensor) -> Tensor:
    """The same space, so all distances stay. The axes of single samples are turned at random with the later half.

    The turn is drawn from the scores, which aren't stored, and so it can't be undone.
    """
    is_own = is_one_samples(scores)
    if not is_own.any():
        return axes
    is_own[len(is_own) // 2 :] = True
    scores = scores[:, is_own]
    weights = normal(torch.Generator().manual_seed(0), scores, len(scores), scores.shape[1])
    left, _, right = torch.linalg.svd((scores / (scores.norm(dim=0) + 1e-30)).T @ weights)
    return torch.cat([axes[:, ~is_own], signed(axes[:, is_own] @ (left @ right))], dim=1)


def large_clusters(points: Tensor, centres: Tensor) -> Tensor:
    """Each point's nearest of the centres that several points share, as a code from 0."""
    distances = torch.cdist(points, centres)
    sizes = distances.argmin(dim=1).bincount(minlength=len(centres))
    return distances[:, sizes >= min(FEWEST_IN_CLUSTER, int(sizes.max()))].argmin(dim=1)
