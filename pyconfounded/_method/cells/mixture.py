"""A Gaussian mixture of the cells' points, in which each batch moves each cluster.

For a cell of batch b,

    point ~ sum_c share[b, c] N(centre[c] + move[b, c], variance)
    move[b] ~ N(0, prior[b] K)

K is mostly constant, which is a shift, and for the rest smooth over the clusters' centres. The fit is by EM,
until the cells' mean log likelihood settles.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..._numerics import blocks
from ..._numerics.linalg import eye, matrix_power
from ..._numerics.threads import each
from .. import settings
from .clusters import cluster_count, k_means
from .evidence import Evidence
from .runs import Runs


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
    objective: list[float] = field(default_factory=list)  # in each round of the fit

    def log_densities(self, points: Tensor, runs: Runs) -> Tensor:
        """Cells x clusters, as their own batch has the clusters, and under its shares; up to a constant."""
        origin = self.centres.mean(dim=0)
        centres = self.centres - origin + self.moves
        offsets = self.log_shares.log_softmax(dim=1) - centres.square().sum(dim=2) / (2 * self.variance)
        return runs.times(points - origin, centres.mT / self.variance, offsets)

    def own_members(self, points: Tensor, runs: Runs) -> Tensor:
        """Soft clusters of cells that are not aligned."""
        return self.log_densities(points, runs).softmax(dim=1)

    def move(self, points: Tensor, runs: Runs) -> Tensor:
        """What its batch adds to each point."""
        return runs.times(self.own_members(points, runs), self.moves)

    def members(self, states: Tensor) -> Tensor:
        """Soft clusters of cells that are aligned."""
        return closeness(states, self.centres, self.variance).softmax(dim=1)


@dataclass
class Continuum:
    """Along a continuum, a gap may as well be another part of it. Between distinct types it may not."""

    axes: Tensor  # dimensions x dimensions
    variances: Tensor  # of such a gap, along each

    @classmethod
    def of(cls, members: Tensor, centres: Tensor, variance: float) -> "Continuum":
        """From the share of a shift that cells would follow by changing their clusters."""
        centres = centres - centres.mean(dim=0)
        fitted = members @ centres
        unsure = (centres.T * members.sum(dim=0)) @ centres - fitted.T @ fitted
        follows, axes = torch.linalg.eigh(unsure / (len(members) * variance))
        follows = follows.clamp(0, 0.95)
        return cls(axes, variances=variance * follows / (1 - follows))

    def believed(self, prior: Tensor, pinned: Tensor) -> Tensor:
        """Batches x dimensions x dimensions: takes a gap to the part of it that is technical."""
        share = prior[:, None] / (prior[:, None] + (1 - pinned[:, None]) * self.variances + 1e-30)
        return (self.axes * share[:, None]) @ self.axes.T


def fit_mixture(points: Tensor, runs: Runs, evidence: Evidence, generator: torch.Generator) -> tuple[Mixture, Tensor]:
    """Also gives each batch's prior."""
    shared_types, least = evidence.shared_types, evidence.prior
    mixture = _first_mixture(points, runs, evidence, generator)
    noise = mixture.variance / settings.KERNEL_WIDTH
    continuum = Continuum.of(mixture.own_members(points, runs), mixture.centres, mixture.variance)
    prior = least
    for pressed in (torch.ones_like(shared_types), shared_types):
        for step in range(settings.MOST_ROUNDS if least.any() else 1):
            members = _assign(mixture, points, runs, pressed=pressed, evenness=evidence.evenness)
            counts = runs.sums(members)
            means = runs.cross(members, points) / (counts[..., None] + 1e-6)
            moves = posterior_moves(means, noise / (counts + 1e-4), prior, _smooth(mixture, noise))
            mixture.moves = moves @ continuum.believed(prior, shared_types * (1 - evidence.donor_share))
            states = points - runs.times(members, mixture.moves)
            mixture.centres = (members.T @ states + 1e-3 * mixture.centres) / (counts.sum(dim=0)[:, None] + 1e-3)
            # A wider prior allows larger moves, which widen it again, so it needs shared types more than a move does.
            prior = least * _widening(moves, counts, continuum, noise, least).pow(shared_types.square())
            if step and abs(mixture.objective[-1] - mixture.objective[-2]) < settings.SETTLED:
                break
    return mixture, prior


def _first_mixture(points: Tensor, runs: Runs, evidence: Evidence, generator: torch.Generator) -> Mixture:
    """From k-means, once each batch has made a part of the way to its target's mean and covariance."""
    prior = evidence.prior
    composition = settings.COMPOSITION_GAP * runs.centred(points).square().mean(dim=0)
    shifts = evidence.target.contrast @ runs.means(points) * prior[:, None] / (prior[:, None] + composition + 1e-30)
    share = settings.FIRST_STRETCH * evidence.shared_types * (prior > 0)
    stretch = share[:, None, None] * transport(points, runs, evidence.target.mix)
    moved = runs.own(shifts) - runs.times(runs.centred(points), stretch)
    states = points - moved
    centres = k_means(states, cluster_count(len(points)), generator)
    noise = float(torch.cdist(states, centres).amin(dim=1).square().median() + 1e-6 * states.var()) / points.shape[1]
    variance = settings.KERNEL_WIDTH * noise + 1e-30
    members = closeness(states, centres, variance).softmax(dim=1)
    moves = (runs.cross(members, moved) + shifts[:, None]) / (runs.sums(members)[..., None] + 1)
    return Mixture(centres, variance, moves, log_shares=torch.zeros_like(moves[..., 0]))


def transport(residuals: Tensor, runs: Runs, mix: Tensor) -> Tensor:
    """For each batch, the least change that gives its residuals the target's covariance."""
    residuals = runs.centred(residuals)
    scatter = runs.cross(residuals, residuals)
    sizes = runs.sizes[:, None, None]
    rank = residuals.shape[1]
    pooled = scatter.sum(dim=0) / len(residuals)
    pooled += (1e-4 * pooled.diag().mean() + 1e-12) * eye(rank, pooled)
    # A batch's overall spread takes far fewer cells to see than its covariance does.
    overall = (scatter.diagonal(0, 1, 2).sum(dim=1)[:, None, None] / pooled.trace() + 10) / (sizes + 10)
    own = (scatter + 2 * rank * overall * pooled) / (sizes + 2 * rank)
    root = matrix_power(own, 0.5)
    inverse_root = matrix_power(own, -0.5)
    goal = torch.tensordot(mix, own, 1)
    return inverse_root @ matrix_power(root @ goal @ root, 0.5) @ inverse_root - eye(rank, pooled)


def _assign(mixture: Mixture, points: Tensor, runs: Runs, *, pressed: Tensor, evenness: float) -> Tensor:
    """Soft clusters, after a few steps on the batches' shares. It records the objective.

    Where `pressed` is 1, those are Sinkhorn steps of unbalanced transport, which bring counterparts together. Where it
    is 0 a batch has shares of its own, so that cells go back from the states that it lacks.
    """
    densities = mixture.log_densities(points, runs)
    members = densities.softmax(dim=1)
    spread = (points - mixture.centres.mean(dim=0)).square().sum(dim=1) / (2 * mixture.variance)
    mixture.objective.append(float((densities.amax(dim=1) - members.amax(dim=1).log() - spread).mean()))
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


def posterior_moves(means: Tensor, errors: Tensor, prior: Tensor, kernel: Tensor) -> Tensor:
    """Batches x clusters x dimensions, from the clusters' `means` in each batch and their error variances.

    The centres come from generalised least squares. With P a batch's precision and r its gap from them, its move is
    (P⁻¹ - errors) P r.
    """

    def inverted(some: slice) -> Tensor:
        return (prior[some, None, None] * kernel.double() + torch.diag_embed(errors[some])).inverse()

    some_batches = blocks.cut(len(means), len(means) if means.is_cuda else blocks.STRIP[0])
    precisions = torch.cat(each(inverted, some_batches, means.device))
    gaps = means - torch.linalg.solve(precisions.sum(dim=0), (precisions @ means.double()).sum(dim=0))
    return (gaps - errors[..., None] * (precisions @ gaps)).float()


def _widening(moves: Tensor, counts: Tensor, continuum: Continuum, noise: float, least: Tensor) -> Tensor:
    """For each batch, how far its moves exceed the prior, along the axes that are no continuum."""
    weights = 1 / (1 + continuum.variances / noise)
    squares = ((moves @ continuum.axes).square() @ weights * counts).sum(dim=1) / (weights.sum() * counts.sum(dim=1))
    return (3 * squares / (least + 1e-30)).clamp(1, settings.MOST_WIDENING)
