"""Tell a batch effect from a difference in composition.

Composition moves a batch's mean along directions in which samples also vary inside the batches. A technical effect has
a signature of its own, outside them. So we test the part of the means that the leading within-batch axes don't explain.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._numerics.linalg import gram_inverse, principal_axes
from .rows import Rows
from .target import Target

RANK = 30
SEPARATED = 25.0  # a squared Mahalanobis distance that overlapping compositions don't reach


@dataclass
class Evidence:
    axes: Tensor  # genes x rank, of the variation that is not between batches
    ratio: float  # the signature's size over what sampling noise would give it
    signature: Tensor  # its squared length in each batch, less the noise
    separated: Tensor  # batches that stand clear of the rest along the axes themselves
    found: bool

    @property
    def trust(self) -> float:
        """From 0 to 1: how far the latent may move. A faint signature leaves most differences to composition."""
        return 1.0 if self.separated.any() else 1 - max(self.ratio, 1.2) ** -3


def weigh(values: Tensor, rows: Rows, target: Target, generator: torch.Generator, coverage: Tensor) -> Evidence:
    """Weigh the evidence for a batch effect in `values`, whose genes were observed in a share `coverage` of rows."""
    sizes, means, genes = rows.sizes(), rows.means(values), values.shape[1]
    dof = len(values) - len(sizes)
    rank = min(RANK, dof // 4, genes // 3)
    goal = target.mix @ means
    within = values - means[rows.batch]
    nested = (goal - goal.mean(0)) * sizes.sqrt()[:, None]
    axes = principal_axes(torch.cat([within, nested]), max(rank, 1), generator)

    covariates = torch.cat([values @ axes[:, :rank], rows.protected, rows.removed, rows.depth], 1)
    inside, between = rows.centred(covariates), target.contrast @ rows.means(covariates)
    inverse = gram_inverse(inside)
    slopes = inverse @ (inside.T @ within)
    used = float((inside @ inverse * inside).sum())
    floor = 0.02 * torch.linalg.vector_norm(within).square() / within.numel()  # the axes can explain sparse data whole
    noise = within.addmm_(inside, slopes, alpha=-1).square_().sum(0) / max(dof - used, 1) / coverage.square()
    # The axes were chosen to be the largest, so what they leave understates the noise.
    noise = (noise * (1 + rank / max(dof, 1))).clamp_min(floor)

    gaps = (target.contrast @ means - between @ slopes).square()
    sampling, leverage = target.contrast.square() @ (1 / sizes), (between @ inverse * between).sum(1)
    weights = 1 / (noise + 0.1 * noise.mean() + 1e-12)
    ratios = gaps @ weights / ((noise @ weights) * (sampling + leverage)).clamp_min(1e-9) * target.moves
    own = target.contrast.diag().clamp_min(0) * target.moves
    contrasts = max(float(own.sum()), 1.0)
    ratio = float(ratios @ own) / contrasts

    distance = leverage * dof / own.clamp_min(0.5).square()
    separated = (sizes >= 5) & (distance > SEPARATED * (1 + 4 * rank / max(dof, 1)))
    # Composition leaks past a finite number of axes, so the bar rises where the batches differ along them.
    # Protected groups name a part of it, and less is left to leak.
    leak = (0.2 if rows.groups.shape[1] else 0.5) * min(1.0, float(distance.max()))
    margin = 3 * (2 / genes) ** 0.5 + leak + 1.5 / max(dof, 1)
    stands_out = separated | (sizes >= 5) & (ratios > 2 + 2 * margin)
    found = ratio > 1.15 + margin / contrasts**0.5 or bool(stands_out.any())
    return Evidence(axes, ratio, gaps.sum(1) * (1 - 1 / ratios.clamp_min(1)), separated, found)


def depth_differs(detected: Tensor, clusters: Tensor, rows: Rows, target: Target) -> bool:
    """Whether like samples detect clearly more genes in one batch than in another.

    Depth varies inside batches as well, so `weigh` takes a difference in it for composition.
    """
    depth, covariates = detected.mean(1, keepdim=True), torch.cat([clusters, rows.protected, rows.depth], 1)
    inside = rows.centred(covariates)
    residuals = depth - covariates @ gram_inverse(inside) @ (inside.T @ depth)
    gaps = (target.contrast @ rows.means(residuals))[:, 0].abs() / (rows.centred(residuals).std() + 1e-9)
    return bool((gaps > 0.3 + 3 * target.error(1 / rows.sizes())).any())
