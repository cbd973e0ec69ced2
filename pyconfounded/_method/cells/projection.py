"""Split the gaps between batches into a part along the axes that vary inside batches, and a part outside them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._numerics.linalg import principal_axes, product, signed
from ..._numerics.pieces import by_columns
from .. import settings
from ..basis import Basis
from ..study import Study
from .clusters import within_clusters
from .runs import Runs


@dataclass
class Projection:
    """Of the genes that define the state. Each is divided by its `scale`, so that markers of small types count."""

    genes: Tensor  # their positions
    centre: Tensor
    scale: Tensor
    within: Tensor  # cells x genes, less the batch's mean
    axes: Tensor  # genes x axes
    spare_axes: Tensor  # the next ones, if the embedding is to have more dimensions
    scores: Tensor  # cells x axes
    inside: Tensor  # batches x axes: of the batches' means
    outside: Tensor  # batches x genes: what the axes leave of those
    noise: Tensor  # genes: the variance that the axes leave
    is_embedding: bool  # the genes are a given embedding's dimensions

    @classmethod
    def of(cls, logs: Tensor, genes: Tensor, runs: Runs, study: Study) -> "Projection":
        """`logs` is cells x `genes`, and is overwritten."""
        is_embedding = study.options.use_rep is not None
        (centre,) = by_columns(lambda part, _: (part.nanmean(dim=0).nan_to_num(),), logs)
        within = logs.sub_(centre).nan_to_num_()
        means = runs.means(within)
        for code, rows in runs.slices:
            within[rows] -= means[code]
        (variance,) = by_columns(lambda part, _: (part.square().mean(dim=0),), within)
        scale = (variance + variance.mean() / 2 + 1e-30).sqrt()
        if is_embedding or len(genes) <= settings.RANK:  # then the state has a dimension for each
            scale = _noise(within, study.generator)
        within /= scale
        means /= scale

        dimensions = max(min(settings.RANK, len(genes), (len(within) - len(means)) // 4), 1)
        rank = max(min(dimensions, len(genes) // 2), 1)  # a small panel, too, has room outside its axes
        leading = principal_axes(
            within, max(rank, study.options.n_comps or dimensions), study.generator, rounds=settings.AXIS_ROUNDS
        )
        axes = leading[:, :rank]
        scores = product(within, axes)
        noise = variance / scale.square() - axes.square() @ scores.square().mean(dim=0)
        return cls(
            genes=genes,
            centre=centre,
            scale=scale,
            within=within,
            axes=axes,
            spare_axes=leading[:, rank:],
            scores=scores,
            inside=means @ axes,
            outside=means - means @ axes @ axes.T,
            noise=noise.clamp_min(1e-12),
            is_embedding=is_embedding,
        )

    @property
    def dimensions(self) -> int:
        """Of the state."""
        return len(self.genes) if self.is_embedding else self.axes.shape[1] + self.spare_axes.shape[1]

    @property
    def outside_dimensions(self) -> int:
        return max(len(self.genes) - self.axes.shape[1], 1)

    def embedded(self, technical: Tensor, runs: Runs) -> tuple[Basis, Tensor, Tensor]:
        """The embedding's basis, the cells' points, and batches x dimensions of the gaps that are `technical`.

        Its axes are the principal ones once those are gone, so that a gap which is biology has its place among them.
        """
        means = self.inside @ self.axes.T + self.outside
        if self.is_embedding:
            basis = Basis(self.genes, centre=torch.zeros_like(self.centre), axes=torch.diag(1 / self.scale))
            return basis, self.within + runs.own(means + self.centre / self.scale), technical
        kept = (self.outside - technical) * runs.sizes.sqrt()[:, None]
        gap_axes = torch.linalg.svd(kept, full_matrices=False).Vh[: settings.RANK].T
        span = torch.linalg.qr(torch.cat([self.axes, self.spare_axes, gap_axes], dim=1)).Q
        within = product(self.within, span)
        points = (within + runs.own((means - technical) @ span)).double()
        axes = signed(span @ torch.linalg.eigh(points.T.cov().view(span.shape[1], -1)).eigenvectors.flip(1).float())
        axes = axes[:, : self.dimensions]
        basis = Basis(self.genes, self.centre, axes=axes / self.scale[:, None])
        return basis, within @ (span.T @ axes) + runs.own(means @ axes), technical @ axes


def _noise(points: Tensor, generator: torch.Generator) -> Tensor:
    """Each dimension's SD inside clusters. Whitening has made it small where types differ, and this undoes that."""
    sd = torch.ones_like(points[0])
    for _ in range(settings.NOISE_ROUNDS):
        variance = within_clusters(points, points / sd, generator).square().mean(dim=0)
        sd = (variance + variance.mean() / 100 + 1e-30).sqrt()
    return sd / sd.mean()
