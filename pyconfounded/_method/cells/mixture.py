"""A Gaussian mixture of the cells' points, in which each batch moves each cluster.

For a cell of batch b,

    point ~ sum_c share[b, c] N(centre[c] + move[b, c], variance)
    move[b] ~ N(0, prior[b] K)

K is mostly constant, which is a shift, and for the rest smooth over the clusters' centres. Batches with like
loadings share a part of their moves. The fit is by EM.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits
from torch import Tensor

from ..._numerics import blocks
from ..._numerics.threads import each
from .. import settings
from .evidence import Evidence
from .runs import Runs


def k_means(points: Tensor, clusters: int, generator: torch.Generator) -> Tensor:
    """The centres. They are found on one thread, as the rounding depends on the number."""
    rows = points.cpu().numpy().astype(float)
    rows = rows[np.lexsort((rows.sum(axis=1), rows[:, 0]))]  # so that the cells' order changes nothing
    distinct = rows[np.diff(rows, axis=0, prepend=np.nan).any(axis=1)]
    seed = int(torch.randint(2**31, (1,), generator=generator))
    with threadpool_limits(1):
        found = KMeans(min(clusters, len(distinct)), n_init=1, max_iter=10, random_state=seed).fit(distinct)
    return torch.as_tensor(found.cluster_centers_, dtype=points.dtype, device=points.device)


def closeness(points: Tensor, centres: Tensor, variance: float, product: Callable[..., Tensor] = torch.mm) -> Tensor:
    """Cells x clusters: the log density, up to a constant for each cell."""
    origin = centres.mean(dim=0)
    centres = centres - origin
    return (product(points - origin, centres.T) - centres.square().sum(dim=1) / 2) / variance


@dataclass
class Mixture:
    centres: Tensor  # clusters x dimensions
    variance: float
    moves: Tensor  # batches x clusters x dimensions
    log_shares: Tensor  # batches x clusters

    def own_members(self, points: Tensor, runs: Runs) -> Tensor:
        """Soft clusters of cells that are not aligned: as their own batch has the clusters, and under its shares."""
        origin = self.centres.mean(dim=0)
        centres = self.centres - origin + self.moves
        offsets = self.log_shares - centres.square().sum(dim=2) / (2 * self.variance)
        return runs.times(points - origin, centres.mT / self.variance, offsets).softmax(dim=1)

    def move(self, points: Tensor, runs: Runs) -> Tensor:
        """What its batch adds to each point."""
        return runs.times(self.own_members(points, runs), self.moves)

    def members(self, states: Tensor) -> Tensor:
        """Soft clusters of cells that are aligned."""
        return closeness(states, self.centres, self.variance).softmax(dim=1)


@dataclass
class Doubt:
    """Along a continuum, a gap may as well be another part of it. Between distinct types it may not."""

    axes: Tensor  # dimensions x dimensions
    variances: Tensor  # of such a gap, along each

    @classmethod
    def of(cls, members: Tensor, centres: Tensor, variance: float) -> "Doubt":
        """From the share of a shift that cells would follow by changing their clusters."""
        centres = centres - centres.mean(dim=0)
        fitted = members @ centres
        unsure = (centres.T * members.sum(dim=0)) @ centres - fitted.T @ fitted
        follows, axes = torch.linalg.eigh(unsure / (len(members) * variance))
        follows = follows.clamp(0, 0.95)
        return cls(axes, variances=variance * follows / (1 - follows))

    def believed(self, prior: Tensor, reach: Tensor, power: float = 1) -> Tensor:
        """Batches x dimensions x dimensions: takes a gap to the part of it that is technical."""
        share = prior[:, None] / (prior[:, None] + (1 - reach[:, None]) * self.variances + 1e-30)
        return (self.axes * share[:, None].pow(power)) @ self.axes.T


def fit_mixture(
    points: Tensor, runs: Runs, evidence: Evidence, *, own_share: float, generator: torch.Generator
) -> tuple[Mixture, Tensor]:
    """Also gives each batch's prior. `own_share` is that of an effect's squared size which falls on any one axis."""
    cells, rank = points.shape
    reach = evidence.reach
    least = evidence.size * (own_share + settings.AXIS_SHARE * (1 + 3 * reach) / rank)
    gaps = evidence.target.contrast @ runs.means(points)
    composition = settings.EVENNESS * runs.centred(points).square().mean(dim=0)
    shifts = gaps * least[:, None] / (least[:, None] + composition + 1e-30)

    states = points - runs.own(shifts)
    clusters = min(max(cells // settings.CELLS_PER_CLUSTER, 4), settings.MOST_CLUSTERS)
    centres = k_means(states, clusters, generator)
    noise = float(torch.cdist(states, centres).amin(dim=1).square().median() + 1e-6 * states.var()) / rank + 1e-30
    moves = shifts[:, None].repeat(1, len(centres), 1)
    mixture = Mixture(centres, settings.KERNEL_WIDTH * noise, moves, log_shares=torch.zeros_like(moves[..., 0]))
    doubt = Doubt.of(mixture.members(states), centres, mixture.variance)

    prior = least
    for step in range(settings.ROUNDS if least.any() else 1):
        pressed = reach if step > 0.6 * settings.ROUNDS else torch.ones_like(reach)
        members = _assign(mixture, points, runs, pressed=pressed, evenness=evidence.evenness)
        counts = runs.sums(members)
        means = runs.cross(members, points) / (counts[..., None] + 1e-6)
        moves = _posterior_moves(means, noise / (counts + 1e-4), prior, evidence.factors, _smooth(mixture, noise))
        mixture.moves = moves @ doubt.believed(prior, reach)
        states = points - runs.times(members, mixture.moves)
        mixture.centres = (members.T @ states + 1e-3 * mixture.centres) / (counts.sum(dim=0)[:, None] + 1e-3)
        # A wider prior allows larger moves, which widen it again, so this needs distinct types more than a move does.
        prior = least * _widening(moves, counts, doubt, noise, least).pow(reach.square())
    return mixture, prior


def _assign(mixture: Mixture, points: Tensor, runs: Runs, *, pressed: Tensor, evenness: float) -> Tensor:
    """Soft clusters, after a few steps on the batches' shares.

    Where `pressed` is 1, those are Sinkhorn steps of unbalanced transport, which bring counterparts together. Where it
    is 0 a batch has shares of its own, so that cells go back from the states that it lacks.
    """
    members = mixture.own_members(points, runs)
    first = mixture.log_shares
    counts_under = runs.reweighted_sums(members)
    sizes = runs.sizes[:, None]
    for _ in range(3):
        counts = counts_under((mixture.log_shares - first).exp())
        due = sizes / len(points) * counts.sum(dim=0)
        even = evenness * (mixture.log_shares + ((due + 1) / (counts + 1)).log())
        mixture.log_shares = (counts / sizes + 1e-3).log().lerp(even, pressed[:, None])
    members *= runs.own((mixture.log_shares - first).exp())
    return members.div_(members.sum(dim=1, keepdim=True))


def _smooth(mixture: Mixture, noise: float) -> Tensor:
    """K. It falls off between types, and not between the clusters of one, which would let those merge."""
    squares = torch.cdist(mixture.centres, mixture.centres).square() / (noise * mixture.centres.shape[1])
    return 1 - settings.UNEVEN_MOVE * -torch.expm1(-squares / settings.TYPE_DISTANCE)


def _posterior_moves(means: Tensor, errors: Tensor, prior: Tensor, factors: Tensor, kernel: Tensor) -> Tensor:
    """Batches x clusters x dimensions, from the clusters' `means` in each batch and their error variances.

    The centres and the factors' moves come from generalised least squares, and each batch's own move from the rest.
    """
    kernel = kernel.double()
    loadings = torch.cat([torch.ones_like(prior[:, None]), factors * prior.sqrt()[:, None]], dim=1).double()
    own = (prior * (1 - factors.square().sum(dim=1)))[:, None, None]
    terms = loadings.shape[1]
    some_batches = blocks.cut(len(means), len(means) if means.is_cuda else blocks.STRIP[0])

    def equations(some: slice) -> tuple[Tensor, Tensor, Tensor]:
        precision = (own[some] * kernel + torch.diag_embed(errors[some])).inverse().mT  # which is contiguous
        pairs = (loadings[some, :, None] * loadings[some, None]).flatten(1)
        weighted = precision @ means[some].double()
        return precision, pairs.T @ precision.flatten(1), loadings[some].T @ weighted.flatten(1)

    precisions, normals, sums = zip(*each(equations, some_batches, means.device), strict=True)
    normal = reduce(torch.add, normals).view(terms, terms, *kernel.shape).transpose(1, 2).flatten(0, 1).flatten(1)
    jitter = 1e-4 * torch.eye(len(kernel), device=kernel.device)
    normal += torch.block_diag(0 * kernel, *[(kernel + jitter).inverse()] * (terms - 1))
    effects = torch.linalg.solve(normal, reduce(torch.add, sums).view(len(normal), -1)).view(terms, *means.shape[1:])

    def moves(at: int) -> Tensor:
        """With P the precision and r the rest, (P⁻¹ - errors) P r is a batch's own move."""
        some = some_batches[at]
        rest = means[some] - torch.tensordot(loadings[some], effects, 1)
        return (means[some] - effects[0] - errors[some, :, None] * (precisions[at] @ rest)).float()

    return torch.cat(each(moves, range(len(some_batches)), means.device))


def _widening(moves: Tensor, counts: Tensor, doubt: Doubt, noise: float, least: Tensor) -> Tensor:
    """For each batch, how far its moves exceed the prior, along the axes that are in little doubt."""
    weights = 1 / (1 + doubt.variances / noise)
    squares = ((moves @ doubt.axes).square() @ weights * counts).sum(dim=1) / (weights.sum() * counts.sum(dim=1))
    return (3 * squares / (least + 1e-30)).clamp(1, settings.MOST_WIDENING)
