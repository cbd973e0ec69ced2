"""The posterior mean of each gene's curve in each batch.

    y = level[class] + sum_k cos(pi k u) c[k] + noise        c[k] ~ N(0, scale / k²)

That prior is Brownian motion. A class is a pooled control, or all other samples, and has a noise variance of its own.
So controls, which lack the samples' biology, have more say. The prior over `scale` is learnt from all genes.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..._numerics.pieces import by_columns
from ..._stats.grid import prior_grid
from .. import settings


@dataclass
class Run:
    """One batch, with its samples in their order."""

    rows: Tensor
    basis: Tensor  # samples x cosines, each over its k
    classes: Tensor  # samples: 0, or the code of a pooled control

    def centred(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Each class less its mean, with zeros for missing values; and a mask of the others."""
        known = (~values.isnan()).float()
        indicators = one_hot(self.classes).float()
        means = indicators.T @ values.nan_to_num() / (indicators.T @ known).clamp_min(1)
        return (values - means[self.classes]).nan_to_num_(), known

    def _noise(self, values: Tensor) -> Tensor:
        """Classes x genes, from the steps between successive runs, which hold next to no drift."""
        plain = values.nanmean(dim=0).sub(values).square().nanmean(dim=0).nan_to_num() + 1e-20
        variances: list[Tensor] = []
        for code in range(int(self.classes.amax()) + 1):
            steps = values[self.classes == code].diff(dim=0).square() / 2
            count = (~steps.isnan()).sum(dim=0)
            prior = variances[0] / count.clamp_min(1) if variances else plain
            variances.append((steps.nansum(dim=0) + 2 * prior) / (count + 2))
        return torch.stack(variances)

    def equations(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each gene's normal equations, as eigenvalues, eigenvectors and turned sums, with the genes last."""
        noise = self._noise(values)
        centred, known = self.centred(values)
        limit = settings.DRIFT_OUTLIER * (centred.square().sum(dim=0) / known.sum(dim=0).clamp_min(1)).sqrt()
        weight = known * (noise[0] / noise)[self.classes]
        pairs = (self.basis[:, :, None] * self.basis[:, None]).flatten(1)
        gram = (weight.T @ pairs).unflatten(1, (self.basis.shape[1], -1))
        for code in range(len(noise)):
            own = weight * (self.classes == code)[:, None]
            sums = own.T @ self.basis
            gram -= sums[:, :, None] * sums[:, None] / (own.sum(dim=0)[:, None, None] + 1e-9)
        information, axes = torch.linalg.eigh(gram)
        sums = (weight * centred.clamp(-limit, limit)).T @ self.basis
        turned = (sums[:, None] @ axes)[:, 0] / noise[0, :, None].sqrt()
        return information.clamp_min(0).T, (axes * noise[0, :, None, None].sqrt()).permute(1, 2, 0), turned.T


def belief(residuals: Tensor, runs: list[Run], generator: torch.Generator) -> float:
    """From 0 to 1, that there is any drift. Genes are correlated, so chance is measured by shuffling the runs."""
    some = residuals[:, :: residuals.shape[1] // settings.DRIFT_GENES + 1]
    smoothness = residuals.new_zeros(settings.PERMUTATIONS + 1)
    for run in runs:
        centred, _ = run.centred(some[run.rows])
        centred /= centred.square().mean(dim=0).sqrt() + 1e-20
        for at in range(len(smoothness)):
            shuffled = torch.randperm(len(centred), generator=generator).to(centred.device) if at else slice(None)
            smoothness[at] += (run.basis[shuffled].T @ centred).square().sum()
    excess = (smoothness[0] - smoothness[1:].mean()).clamp_min(0) / (smoothness[1:].std() + 1e-20)
    return float((1 - 9 / excess.square()).clamp_min(0))


def coefficients(residuals: Tensor, runs: list[Run]) -> Tensor:
    """Batches x cosines x genes, of the runs' `basis`."""
    scales = prior_grid(residuals)[:, None, None] / settings.DRIFT_RUNS
    fits, means = [], []
    for run in runs:

        def solve(strip: Tensor, _: slice, run: Run = run) -> tuple[Tensor, Tensor]:
            information, axes, sums = run.equations(strip)
            variance = scales / (1 + scales * information)
            fit = (variance * sums.square() - (scales * information).log1p()).sum(dim=1) / 2
            return fit, torch.einsum("kjg,sjg->skg", axes, variance * sums)

        fit, mean = by_columns(solve, residuals[run.rows])
        fits.append(fit)
        means.append(mean)
    prior = torch.full_like(scales, 1 / len(scales))
    for _ in range(30):
        chances = (torch.stack(fits, dim=1) + prior.log()).softmax(dim=0)
        prior = chances.mean(dim=(1, 2), keepdim=True) + 1e-6
    return torch.stack([(chances[:, at, None] * mean).sum(dim=0) for at, mean in enumerate(means)])
