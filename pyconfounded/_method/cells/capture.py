"""Estimate each batch's capture of each gene, and its ambient RNA, from the means of its clusters.

    mean[b, c, g] = size[b, c] tilt[b, c, g] level[c, g] rate[b, g] + ambient[b, g] dilution[b, c]

The tilt is what the gene's slopes give for the batch's place inside the cluster. A cell gets about the same number of
ambient molecules whatever its size, so they are diluted in a large one. A mean has the quasi-Poisson variance of its
cells, and a small relative variance for how a rate differs between clusters.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from ..._numerics.threads import each
from .. import settings


@dataclass
class Means:
    """Of some genes."""

    values: Tensor  # batches x clusters x genes, as are the next three
    cells: Tensor  # x 1 in place of the genes, where no value is missing
    tilt: Tensor
    dispersion: Tensor  # a cell's variance over its mean
    dilution: Tensor  # batches x clusters x 1


class Estimates(NamedTuple):
    """Each is batches x genes, but for the level."""

    log_rate: Tensor
    error: Tensor  # its variance
    ambient_score: Tensor  # its estimate times its information, with the rate free to follow
    ambient_information: Tensor
    level: Tensor  # clusters x genes


@dataclass
class Capture:
    """What all genes share."""

    size: Tensor  # batches x clusters x 1
    share: Tensor  # batches x 1: of all cells

    @classmethod
    def fit(cls, strips: list[Means], size: Tensor) -> "Capture":
        """From well-seen genes, some at a time, and a first `size`."""
        cells = reduce(torch.maximum, (means.cells.amax(dim=2) for means in strips)).sum(dim=1, keepdim=True)
        self = cls(size, share=cells / cells.sum())
        fits = []
        while strips:  # which frees each
            means = strips.pop(0)
            fits.append(_Fit.start(self, means, ambient=torch.zeros_like(means.values[:, 0])))

        def sums(fit: _Fit) -> Tensor:
            _, ratio, weight = fit.ratios()
            return torch.stack([ratio.mul_(weight).sum(dim=2), weight.sum(dim=2)])

        for _ in range(settings.RATE_ROUNDS):
            change = _mean_ratio(*reduce(torch.add, each(sums, fits, size.device)))[..., None]
            self = replace(self, size=self.size * change)
            for fit in fits:
                fit.exposure *= change
            each(_Fit.step, fits, size.device)
        return self

    def estimates(self, means: Means, ambient: Tensor) -> Estimates:
        """`ambient` is batches x genes."""
        fit = _Fit.start(self, means, ambient)
        for _ in range(settings.RATE_ROUNDS):
            fit.step()
        inverse, ratio, weight = fit.ratios()
        total = weight.sum(dim=0)
        informative = (weight / total).neg_().add_(1).mul_(weight).div_((1 - self.share[..., None] + 1e-9).square())
        information = informative.sum(dim=1)
        # The two columns of a weighted regression of the ratios: 1 for the rate, and `slope` for ambient RNA.
        slope = inverse.mul_(means.dilution)
        weighted_slope = informative.mul_(slope)
        centred = slope.sub_((weighted_slope.sum(dim=1) / (information + 1))[:, None])
        ambient_information = weighted_slope.mul_(centred).sum(dim=1).clamp_min(0)
        gaps = ratio.sub_((weight * ratio).sum(dim=0) / total)  # none, in a cluster that one batch fills
        further = gaps.mul_(weight).mul_(centred).sum(dim=1) / (1 - self.share + 1e-9)
        return Estimates(
            log_rate=fit.log_rate,
            error=1 / (information + 1e-3),
            ambient_score=further + ambient_information * ambient,
            ambient_information=ambient_information,
            level=fit.level,
        )


def _mean_ratio(weighted: Tensor, weight: Tensor) -> Tensor:
    """Of two sums. Half a molecule's worth of weight is on 1, so that no level or rate reaches zero."""
    return (weighted.clamp_min(0) + 0.5) / (weight + 0.5)


@dataclass
class _Fit:
    share: Tensor  # batches x 1: of all cells
    exposure: Tensor  # size tilt; batches x clusters x genes, as are the next three
    own: Tensor  # the mean, less ambient RNA
    dispersion: Tensor  # the mean's variance over its expectation
    ambient_variance: Tensor
    level: Tensor
    log_rate: Tensor

    @classmethod
    def start(cls, capture: Capture, means: Means, ambient: Tensor) -> "_Fit":
        seen = (means.cells * means.values).sum(dim=0) + 0.05 * means.dispersion.mean(dim=0)
        diluted = ambient[:, None] * means.dilution
        dispersion = means.dispersion / (means.cells + 1e-9)
        return cls(
            share=capture.share,
            exposure=capture.size * means.tilt,
            own=means.values - diluted,
            dispersion=dispersion,
            ambient_variance=diluted.mul_(dispersion),
            level=seen / ((means.cells * capture.size).sum(dim=0) + 0.05),
            log_rate=torch.zeros_like(ambient),
        )

    def ratios(self) -> tuple[Tensor, Tensor, Tensor]:
        """1 over what is expected without ambient RNA; each mean's ratio to that; and the ratio's precision."""
        inverse = (self.exposure * self.level).mul_(self.log_rate.exp()[:, None]).add_(1e-20).reciprocal_()
        noise = torch.addcmul(self.dispersion, self.ambient_variance, inverse).mul_(inverse)
        return inverse, self.own * inverse, noise.add_(settings.UNEVEN_RATE).reciprocal_().add_(1e-12)

    def step(self) -> None:
        """A batch's own weight in a level hides a part of its gap from the others, so its step is enlarged."""
        _, ratio, weight = self.ratios()
        weighted = ratio.mul_(weight)
        by_cluster, by_batch = weight.sum(dim=0), weight.sum(dim=1)
        change = _mean_ratio(weighted.sum(dim=0), by_cluster)
        self.level = self.level * change
        informative = (by_batch - weight.square_().div_(by_cluster).sum(dim=1)).clamp_min(0)
        gain = (1 - self.share) * (by_batch + 0.5) / (informative + 0.5)
        step = _mean_ratio(weighted.div_(change).sum(dim=1), by_batch).log()
        self.log_rate = self.log_rate + gain.clamp_max(2) * step


def additive_shifts(means: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
    """For values without a floor, in units of a cell's SD: mean[b, c, g] = level[c, g] + shift[b, g].

    Gives the shifts and their error variances.
    """
    weight = 1 / (1 / (cells + 1e-9) + settings.UNEVEN_RATE)
    sizes = cells.sum(dim=1)
    others = 1 - sizes / sizes.sum(dim=0) + 1e-9
    informative = (weight * (1 - weight / weight.sum(dim=0))).sum(dim=1) + 1e-3
    shift = torch.zeros_like(sizes)
    for _ in range(3 * settings.RATE_ROUNDS):
        gaps = means - shift[:, None]
        gaps = gaps - (weight * gaps).sum(dim=0) / weight.sum(dim=0)
        shift = shift + others * (weight * gaps).sum(dim=1) / (informative + 0.5)
    return shift, others.square() / informative
