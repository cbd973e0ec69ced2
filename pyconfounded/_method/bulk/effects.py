"""The unwanted part of the design, estimated and shrunk as one.

    y = kept @ gamma + unwanted @ beta + subject + noise

The unwanted terms are the batch keys, then the removed columns. Each is estimated beside the kept columns and the
terms before it, so its estimate takes in what later terms share with it, and has noise that is independent of theirs.
The estimates are shrunk one by one, and then turned back into beta. A date that only repeats the batch adds nothing.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._design.coding import DesignMatrix
from ..._numerics.linalg import eye
from ..target import Target
from .least_squares import LeastSquares, Whitening
from .noise import Noise
from .posterior import Posterior, posterior, posterior_with_gaps
from .profiles import Profiles, Strip


def full_model(design: DesignMatrix, levels: list[int], whiten: Whitening) -> LeastSquares:
    return LeastSquares.of([*design.unwanted(levels), design.kept], whiten)


def subject_ratio(profiles: Profiles, levels: list[int]) -> float:
    """A typical gene's variance between subjects over that between replicates, by the method of moments."""
    has_replicates = profiles.subject.bincount()[profiles.subject] > 1
    if not has_replicates.any():
        return 0.0
    replicated = profiles.only(has_replicates)
    within = full_model(replicated.design, levels, Whitening.of(replicated.subject, torch.inf)).variances(replicated)
    total = full_model(profiles.design, levels, Whitening.of(profiles.subject, 0)).variances(profiles)
    return float((total / within - 1).nanmedian().nan_to_num(1.0).clamp(0, 1e4))


@dataclass
class Estimator:
    """There is an estimate for each unwanted column."""

    solver: Tensor  # estimates x samples: takes whitened values to them
    to_coefficients: Tensor  # unwanted columns x estimates

    @classmethod
    def of(cls, design: DesignMatrix, sizes: list[Tensor], whiten: Whitening, reference: int | None) -> "Estimator":
        """`sizes` has those of each key's batches, which weigh them into their target."""
        terms = design.unwanted([len(key) for key in sizes])
        contrasts = []
        solvers = []
        for at, term in enumerate(terms):
            model = LeastSquares.of([term, *terms[:at], design.kept], whiten)
            if at < len(sizes):
                target = model.target(sizes[at], None if at else reference)
                contrast = target.contrast * target.moves[:, None]
            else:
                contrast = (model.unknown[:1].square().sum(dim=1, keepdim=True) < 1e-6).float()
            contrasts.append(contrast)
            solvers.append(contrast @ model.solver[: term.shape[1]])
        contrast = torch.block_diag(*contrasts)
        solver = torch.cat(solvers)
        term_of = torch.cat([term.new_full((term.shape[1],), at) for at, term in enumerate(terms)])
        taken_in = solver @ whiten(torch.cat(terms, dim=1) @ contrast) * (term_of[:, None] < term_of)
        return cls(solver=solver, to_coefficients=contrast @ torch.linalg.inv(eye(len(solver), solver) + taken_in))

    def shrunk(self, profiles: Profiles, model: LeastSquares, noise: Noise) -> Posterior:
        leverage = self.solver.square()
        factors = leverage.sum(dim=1, keepdim=True).clamp_min(1e-12)

        def estimate(strip: Strip) -> tuple[Tensor, Tensor]:
            unmeasured = (leverage @ (1 - strip.weight) / factors).clamp_max(1 - 1e-6)
            return self.solver @ model.whiten(model.filled(strip)), factors / (1 - unmeasured)

        estimates, gene_factors = profiles.by_genes(estimate)
        if (gene_factors > factors).any():
            return posterior_with_gaps(estimates, gene_factors, noise, profiles.ties)
        return posterior(estimates, factors[:, 0], noise, profiles.ties)


def targets_of(design: DesignMatrix, sizes: list[Tensor], whiten: Whitening, reference: int | None) -> list[Target]:
    """Each key's, given the kept columns alone."""
    keys = design.unwanted([len(key) for key in sizes])[: len(sizes)]
    models = [LeastSquares.of([key, design.kept], whiten) for key in keys]
    return [model.target(sizes[at], None if at else reference) for at, model in enumerate(models)]
