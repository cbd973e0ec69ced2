"""Generalised least squares of every gene on one design, with a random effect of each subject."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..._numerics.linalg import eye
from ..._numerics.pieces import group_means
from ..._stats.moderation import moderated
from ..target import Target
from .profiles import Profiles, Strip

FILL_ROUNDS = 12


@dataclass
class Whitening:
    """Makes samples independent and equally noisy, so that generalised least squares becomes ordinary."""

    subject: Tensor  # a code per sample
    share: Tensor  # of its subject's mean that a sample loses: 0 without replicates, and 1 for a fixed subject effect
    weight: Tensor  # per sample

    @classmethod
    def of(cls, subject: Tensor, ratio: float) -> "Whitening":
        """`ratio` is the variance between subjects over that between their replicates."""
        share = 1 - (1 + subject.bincount()[subject] * ratio).rsqrt()
        return cls(subject=subject, share=share, weight=torch.ones_like(share))

    def __call__(self, values: Tensor) -> Tensor:
        if self.share.any():
            values = values - self.share[:, None] * group_means(values, self.subject)[self.subject]
        return values * self.weight[:, None]

    def subject_effects(self, residuals: Tensor) -> Tensor:
        """Their best linear prediction, for each sample."""
        reliability = 1 - (1 - self.share[:, None]).square()
        return reliability * group_means(residuals, self.subject)[self.subject]


@dataclass
class LeastSquares:
    whiten: Whitening
    design: Tensor  # samples x columns
    basis: Tensor  # samples x rank: orthonormal, of the whitened design
    solver: Tensor  # columns x samples: takes whitened values to the shortest coefficients that fit
    unknown: Tensor  # columns x directions among the coefficients that the data says nothing of

    @classmethod
    def of(cls, terms: list[Tensor], whiten: Whitening) -> "LeastSquares":
        """Each term is samples x columns."""
        design = torch.cat(terms, dim=1)
        white = whiten(design.double())
        variances, directions = torch.linalg.eigh(white.T @ white)
        known = variances > 1e-6
        root = directions[:, known] * variances[known].rsqrt()
        basis = white @ root
        solver = root @ basis.T
        return cls(whiten, design, basis=basis.float(), solver=solver.float(), unknown=directions[:, ~known].float())

    def target(self, sizes: Tensor, reference: int | None) -> Target:
        """Batches, the design's first columns, move only along the contrasts that the data can estimate."""
        free = (self.unknown[: len(sizes)] * sizes.sqrt()[:, None]).double()
        mix = (free @ torch.linalg.pinv(free, atol=1e-4)).float() * sizes.sqrt() / sizes.sqrt()[:, None]
        if reference is not None:
            linked = (mix - mix[reference]).abs().sum(dim=1) < 1e-3
            mix = torch.where(linked[:, None], eye(len(sizes), mix)[reference], mix)
        return Target(mix, reference)

    def filled(self, strip: Strip) -> Tensor:
        """Values moved to their fitted ones as far as they lack weight, which gives the weighted estimates (Yates)."""
        values = strip.values
        for _ in range(FILL_ROUNDS if strip.weight.amin() < 1 else 0):
            fitted = self.design @ (self.solver @ self.whiten(values))
            if self.whiten.share.any():
                fitted += self.whiten.subject_effects(values - fitted)
            values = torch.lerp(fitted, strip.values, strip.weight)
        return values

    @cached_property
    def _reflectors(self) -> tuple[Tensor, Tensor]:
        basis = self.basis
        if (self.whiten.share == 1).all():  # the subjects' means are spent too
            basis = torch.cat([basis, torch.nn.functional.one_hot(self.whiten.subject)], dim=1)
        return torch.geqrf(basis)

    @property
    def dof(self) -> int:
        samples, spent = self._reflectors[0].shape
        return max(samples - spent, 0)

    def residuals(self, values: Tensor) -> Tensor:
        """Degrees of freedom x genes: the residuals, rotated into uncorrelated rows."""
        rotated = torch.ormqr(*self._reflectors, self.whiten(values), transpose=True)
        return rotated[len(rotated) - self.dof :]

    def variances(self, profiles: Profiles) -> Tensor:
        """Each gene's residual variance."""
        return profiles.by_genes(lambda strip: (self.residuals(self.filled(strip)).square().mean(dim=0),))[0]

    def sample_weights(self, profiles: Profiles) -> Whitening:
        """With samples that are noisier than the median one weighed down, much as limma's array weights do."""
        if self.dof < 2 or self.whiten.share.any():
            return self.whiten
        sd = moderated(self.variances(profiles), self.dof).sqrt()

        def sizes(strip: Strip) -> Tensor:
            values = self.filled(strip)
            residuals = values - self.basis @ (self.basis.T @ values)
            return (residuals.abs() / sd[strip.genes]).sum(dim=1)

        slack = 1 - self.basis.square().sum(dim=1)
        noisiness = profiles.summed(sizes).square() / slack.clamp_min(1e-3)
        precision = (noisiness[slack > 1e-3].median() / noisiness).nan_to_num(1.0)
        return replace(self.whiten, weight=precision.clamp(1e-6, 1).sqrt())
