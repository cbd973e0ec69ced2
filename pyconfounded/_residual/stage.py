"""The whole correction for one batch key: evidence, encoder, then the decoder a block of genes at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from .._core.model import Findings
from .._numerics import draws
from .._numerics.linalg import gram_inverse, product
from .._numerics.pieces import TILE, by_rows, by_runs, by_tiles, least_positive, run_size, tiled_product
from . import settings
from .hurdle.block import GeneBlock
from .hurdle.decoder import Inputs, Problem
from .latent.alignment import Genes, align, align_embedding, coverage_of
from .latent.encoder import Encoder
from .request import Basis, Request
from .rows import Rows

BLOCK_GENES = 2500
LATENT_VALUES = 2**25  # past this, the latent comes from the most variable genes alone
MIN_LATENT_GENES = 2000


def _latent_genes(values: Tensor, mask: Tensor | None) -> Tensor:
    genes = torch.arange(values.shape[1], device=values.device) if mask is None else mask.nonzero()[:, 0]
    limit = max(LATENT_VALUES // len(values), MIN_LATENT_GENES)
    if len(genes) > limit:
        variance = torch.cat([(part - part.nanmean(0)).square().nanmean(0) for part in values.split(BLOCK_GENES, 1)])
        genes = genes[variance[genes].nan_to_num().topk(limit).indices.sort().values]
    return genes


@dataclass
class Stage:
    latent_genes: Tensor
    fill: Tensor  # batches x latent genes, which stand in for missing values
    centre: Tensor
    axes: Tensor
    encoder: Encoder
    scale: Tensor  # of the latent, as the decoder reads it
    mean_move: Tensor  # batches x rank
    reference: int | None
    blocks: list[GeneBlock] = field(default_factory=list)  # none where there is nothing to correct
    cover: Tensor | None = None  # batches x clusters: from 0 to 1, how well other batches cover the cluster
    still: list[int] = field(default_factory=list)  # batches that are linked to no other
    whole: bool = False  # the values are an embedding, and the axes only turn it
    into: Tensor | None = None  # an affine map of the latent states into the space of a reference, bias last

    @property
    def corrects(self) -> bool:
        return bool(self.blocks) or self.whole

    @property
    def basis(self) -> Basis:
        return Basis(self.latent_genes, self.centre, self.axes if self.into is None else self.axes @ self.into[:-1])

    def _points(self, values: Tensor, rows: Rows) -> Tensor:
        def project(index: slice, _: int) -> tuple[Tensor]:
            part = values[index, self.latent_genes] if len(self.latent_genes) < values.shape[1] else values[index]
            if part.sum().isnan():
                part = torch.where(part.isnan(), self.fill[rows.batch[index]], part)
            return (tiled_product(part - self.centre, self.axes),)

        return by_runs(project, torch.zeros_like(rows.batch), 2 * TILE)[0]

    def _inputs(self, values: Tensor, points: Tensor, latent: Tensor, member: Tensor, rows: Rows) -> Inputs:
        features = [torch.ones_like(latent[:, :1]), latent / self.scale, member, rows.protected, rows.depth]
        move = (points - latent - rows.own(self.mean_move)) / self.scale
        limit = by_rows(lambda part: least_positive(part.nan_to_num(), 1), values) + math.log(settings.FEW_MOLECULES)
        return Inputs(torch.cat(features, 1), torch.cat([move, rows.removed], 1), limit)

    def __call__(self, values: Tensor, rows: Rows, tile: int, genes: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The corrected genes, the latent state and the support. The encoder takes `tile` rows of a batch at a time."""
        points = self._points(values, rows)

        def encode(index: Tensor, batch: int) -> tuple[Tensor, ...]:
            latent, member = self.encoder(own := points.index_select(0, index), rows[index])
            support = torch.full_like(latent[:, 0], torch.nan) if self.cover is None else member @ self.cover[batch]
            embedding = latent if self.into is None else torch.addmm(self.into[-1], latent, self.into[:-1])
            if self.whole:
                embedding = values[index] + (latent - own) @ self.axes.T
            return latent, member, embedding, support.clamp(0, 1)

        latent, member, embedding, support = by_tiles(encode, rows.batch, tile)
        if genes and self.blocks:
            values = self._decode(values, self._inputs(values, points, latent, member, rows), rows)
        return embedding.clone() if self.whole else values, embedding, support

    def _decode(self, values: Tensor, inputs: Inputs, rows: Rows) -> Tensor:
        """It takes rows of any batches together, so that many batches cost no more than a few."""

        def decode(index: slice, stays: int) -> tuple[Tensor]:
            given = values[index]
            if stays:
                return (given.clone(),)
            known = given.nan_to_num() if (missing := bool(given.sum().isnan())) else given
            own = inputs[index], rows[index]
            blocks = zip(self.blocks, known.tensor_split(len(self.blocks), 1), strict=True)
            pieces = [block(part.contiguous(), *own) for block, part in blocks]
            result = torch.cat(pieces, 1) if len(pieces) > 1 else pieces[0]
            return (torch.where(given.isnan(), given, result) if missing else result,)

        still = rows.batch.new_tensor([*self.still, -1 if self.reference is None else self.reference])
        return by_runs(decode, torch.isin(rows.batch, still), run_size(values))[0]

    @classmethod
    def fit(
        cls, values: Tensor, rows: Rows, request: Request, done: Callable[[float], object]
    ) -> tuple["Stage", Findings]:
        """`done` is called with each finished share of the work."""
        genes = _latent_genes(values, request.latent_genes) if request.basis is None else request.basis.genes
        filled = values if len(genes) == values.shape[1] else values[:, genes]
        fill, coverage = rows.means(filled), torch.ones_like(filled[0])
        if fill.isnan().any():
            counts = rows.sums((~filled.isnan()).float())
            fill = torch.where(counts > 0, rows.sums(filled.nan_to_num()) / counts, filled.nanmean(0).nan_to_num())
            coverage = (counts.sum(0) / len(filled)).clamp_min(1 / len(filled))
            filled = torch.where(filled.isnan(), fill[rows.batch], filled)
        centre = filled.mean(0)
        found = (align_embedding if request.whole else align)(Genes.of(filled, coverage, rows), rows, request)
        target, points = found.target, product(filled, found.axes) - centre @ found.axes
        latent, member = found.encoder(points, rows)
        spread = latent.std(0) + 1e-6 * latent.std() + 1e-30
        scale = (spread * spread.mean() * len(spread)).sqrt()
        own, others = coverage_of(member, rows, target.peers)
        self = cls(genes, fill, centre, found.axes, found.encoder, scale, rows.means(points - latent), target.reference)
        self.cover = (others / (settings.COVERED * own).clamp_min(1e-9)).clamp_max(1)
        self.whole = request.whole
        if (known := request.anchor_points) is not None:
            own = torch.nn.functional.pad(latent[: len(known)], (0, 1), value=1)
            self.into = gram_inverse(own) @ own.T @ known
        done(0.3)
        if (request.genes and not request.whole) and (found.found or rows.removed.shape[1]):
            self.still = [] if rows.removed.shape[1] else (~target.moves).nonzero()[:, 0].tolist()
            if request.zeros == "fill" and not (found.detection_differs or rows.removed.shape[1]):
                request = replace(request, zeros="keep")
            inputs = self._inputs(values, points, latent, member, rows)
            self._fit_genes(
                values, Problem.of(inputs, latent.shape[1], rows, target, found.found, request.generator), request, done
            )
        signature = float(found.signature.sum() / target.moves.sum().clamp_min(1))
        return self, Findings(found.found, signature, found.overlap, member.argmax(1), target.linked)

    def _fit_genes(self, values: Tensor, problem: Problem, request: Request, done: Callable[[float], object]) -> None:
        count = -(-values.shape[1] // BLOCK_GENES)
        seed = int(torch.randint(2**31, (1,), generator=request.generator))
        keys = draws.gene_keys(values.shape[1], seed, values.device)
        for part, part_keys in zip(values.tensor_split(count, 1), keys.tensor_split(count), strict=True):
            self.blocks.append(GeneBlock.fit(part, problem, request.zeros, part_keys))
            done(0.7 / count)
