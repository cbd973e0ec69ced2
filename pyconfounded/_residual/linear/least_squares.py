"""The least-squares estimates of a linear model with batches, covariates and subjects, and draws of their noise."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._numerics.linalg import eye
from ..target import Target
from .moderation import moderated

FILL_ROUNDS = 12


@dataclass
class Whitening:
    """Makes samples independent and equally noisy, so that generalised least squares becomes ordinary."""

    subject: Tensor  # a code per sample
    share: Tensor  # of its subject's mean that a sample loses: 0 without replicates, and 1 for a fixed subject effect
    weight: Tensor

    @classmethod
    def of(cls, subject: Tensor, ratio: float) -> "Whitening":
        """`ratio` is the variance between subjects over that between their replicates."""
        share = 1 - (1 + subject.bincount()[subject] * ratio).rsqrt()
        return cls(subject, share, torch.ones_like(share))

    def __call__(self, values: Tensor) -> Tensor:
        if self.share.any():
            values = values - self.share[:, None] * group_means(values, self.subject)[self.subject]
        return values * self.weight[:, None]


def group_means(values: Tensor, group: Tensor, groups: int = 0) -> Tensor:
    sizes = group.bincount(minlength=groups)
    return values.new_zeros(len(sizes), values.shape[1]).index_add_(0, group, values) / sizes.clamp_min(1)[:, None]


@dataclass
class LeastSquares:
    whiten: Whitening
    design: Tensor
    basis: Tensor  # orthonormal, of the whitened design
    solver: Tensor  # takes whitened values to the shortest coefficients that fit
    unknown: Tensor  # the directions among the coefficients that the data says nothing of

    @classmethod
    def of(cls, design: Tensor, whiten: Whitening) -> "LeastSquares":
        white = whiten(design.double())
        variances, directions = torch.linalg.eigh(white.T @ white)
        known = variances > 1e-6
        root = directions[:, known] * variances[known].rsqrt()
        basis = white @ root
        return cls(whiten, design, basis.float(), (root @ basis.T).float(), directions[:, ~known].float())

    def target(self, sizes: Tensor, reference: int | None) -> Target:
        """Batches, the design's first columns, move only along the contrasts that the data can estimate."""
        free = (self.unknown[: len(sizes)] * sizes.sqrt()[:, None]).double()
        mix = (free @ torch.linalg.pinv(free, atol=1e-4)).float() * sizes.sqrt() / sizes.sqrt()[:, None]
        if reference is not None:
            linked = (mix - mix[reference]).abs().sum(1) < 1e-3
            mix = torch.where(linked[:, None], eye(len(sizes), mix)[reference], mix)
        return Target(mix, reference)

    def filled(self, values: Tensor, missing: Tensor) -> Tensor:
        """Missing values replaced by their fitted values, which gives the estimates of the others alone (Yates)."""
        for _ in range(FILL_ROUNDS if missing.any() else 0):
            rest = values - self.design @ (self.solver @ self.whiten(values))
            own = (1 - (1 - self.whiten.share[:, None]).square()) * group_means(rest, self.whiten.subject)[
                self.whiten.subject
            ]
            values = values - (rest - own) * missing
        return values

    def noise(self, values: Tensor) -> Tensor:
        """The residuals, rotated into one uncorrelated row for each degree of freedom."""
        basis = self.basis
        if (self.whiten.share == 1).all():  # the subjects' means are spent too
            basis = torch.cat([basis, torch.nn.functional.one_hot(self.whiten.subject)], 1)
        return torch.ormqr(*torch.geqrf(basis), self.whiten(values), transpose=True)[basis.shape[1] :]

    def reweighted(self, values: Tensor) -> "LeastSquares":
        """With samples that are noisier than the median one weighed down, much as limma's array weights do."""
        white, slack = self.whiten(values), 1 - self.basis.square().sum(1)
        dof, squares = float(slack.sum()), (white - self.basis @ (self.basis.T @ white)).square_()
        if dof < 2 or self.whiten.share.any():
            return self
        noisiness = (squares / moderated(squares.sum(0) / dof, dof)).sqrt().mean(1).square() / slack.clamp_min(1e-3)
        weight = (noisiness[slack > 1e-3].median() / noisiness).nan_to_num(1.0).clamp(1e-6, 1).sqrt()
        return LeastSquares.of(self.design, Whitening(self.whiten.subject, self.whiten.share, weight))
