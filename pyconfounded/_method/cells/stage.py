"""The whole correction for one batch key: evidence, encoder, then decoder."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..._core.model import Findings
from ..._numerics import blocks, draws
from ..._numerics.linalg import gram_inverse, product
from ..._numerics.pieces import by_columns, by_rows, by_runs, by_tiles, least_positive, run_size, tiled_product
from .. import settings
from ..basis import Basis
from ..study import Study
from .hurdle.decoder import Inputs, Problem
from .hurdle.model import Hurdle
from .latent.alignment import Genes, align, align_embedding, coverage_of
from .latent.encoder import Encoder
from .rows import Rows

LATENT_VALUES = 2**25  # past this, the latent comes from the most variable genes alone
MIN_LATENT_GENES = 2000


def _latent_genes(values: Tensor, mask: Tensor | None) -> Tensor:
    genes = torch.arange(values.shape[1], device=values.device) if mask is None else mask.nonzero()[:, 0]
    limit = max(LATENT_VALUES // len(values), MIN_LATENT_GENES)
    if len(genes) > limit:
        (variance,) = by_columns(lambda part, _: ((part - part.nanmean(0)).square().nanmean(0),), values)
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
    hurdle: Hurdle | None = None  # none where there is nothing to correct
    cover: Tensor | None = None  # batches x clusters: from 0 to 1, how well other batches cover the cluster
    still: list[int] = field(default_factory=list)  # batches that are linked to no other
    whole: bool = False  # the values are an embedding, and the axes only turn it
    into: Tensor | None = None  # an affine map of the latent states into the space of a reference, bias last

    @property
    def corrects(self) -> bool:
        return self.hurdle is not None or self.whole

    @property
    def basis(self) -> Basis:
        return Basis(self.latent_genes, self.centre, self.axes if self.into is None else self.axes @ self.into[:-1])

    def _points(self, values: Tensor, rows: Rows) -> Tensor:
        def project(index: slice, _: int) -> tuple[Tensor]:
            part = values[index, self.latent_genes] if len(self.latent_genes) < values.shape[1] else values[index]
            if part.sum().isnan():
                part = torch.where(part.isnan(), self.fill[rows.batch[index]], part)
            return (tiled_product(part - self.centre, self.axes),)

        return by_runs(project, torch.zeros_like(rows.batch), 2 * blocks.TILE)[0]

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
        if genes and self.hurdle is not None:
            values = self._decode(values, self._inputs(values, points, latent, member, rows), rows)
        return embedding.clone() if self.whole else values, embedding, support

    def _decode(self, values: Tensor, inputs: Inputs, rows: Rows) -> Tensor:
        """It takes rows of any batches together, so that many batches cost no more than a few."""

        def decode(index: slice, stays: int) -> tuple[Tensor]:
            given = values[index]
            if stays:
                return (given.clone(),)
            known = given.nan_to_num() if (missing := bool(given.sum().isnan())) else given
            assert self.hurdle is not None
            result = self.hurdle(known.contiguous(), inputs[index], rows[index])
            return (torch.where(given.isnan(), given, result) if missing else result,)

        still = rows.batch.new_tensor([*self.still, -1 if self.reference is None else self.reference])
        return by_runs(decode, torch.isin(rows.batch, still), run_size(values))[0]

    @classmethod
    def fit(
        cls,
        values: Tensor,
        rows: Rows,
        study: Study,
        *,
        families: Tensor | None,
        genes: bool,
        done: Callable[[float], object],
    ) -> tuple["Stage", Findings]:
        """Without `genes`, it gives the embedding alone. `done` is called with each finished share of the work."""
        chosen = _latent_genes(values, study.embedding_genes) if study.space is None else study.space.basis.genes
        whole = study.options.use_rep is not None
        filled = values if len(chosen) == values.shape[1] else values[:, chosen]
        fill, coverage = rows.means(filled), torch.ones_like(filled[0])
        if fill.isnan().any():
            counts = rows.sums((~filled.isnan()).float())
            fill = torch.where(counts > 0, rows.sums(filled.nan_to_num()) / counts, filled.nanmean(0).nan_to_num())
            coverage = (counts.sum(0) / len(filled)).clamp_min(1 / len(filled))
            filled = torch.where(filled.isnan(), fill[rows.batch], filled)
        centre = filled.mean(0)
        complete = Genes.of(filled, coverage, rows)
        found = align_embedding(complete, rows, study) if whole else align(complete, rows, study, families)
        del complete
        target, points = found.target, product(filled, found.axes) - centre @ found.axes
        latent, member = found.encoder(points, rows)
        spread = latent.std(0) + 1e-6 * latent.std() + 1e-30
        scale = (spread * spread.mean() * len(spread)).sqrt()
        own, others = coverage_of(member, rows, target.peers)
        self = cls(
            chosen, fill, centre, found.axes, found.encoder, scale, rows.means(points - latent), target.reference
        )
        self.cover = (others / (settings.COVERED * own).clamp_min(1e-9)).clamp_max(1)
        self.whole = whole
        if study.space is not None:
            known = study.space.points
            own = torch.nn.functional.pad(latent[: len(known)], (0, 1), value=1)
            self.into = gram_inverse(own) @ own.T @ known
        done(0.3)
        if genes and not whole and (found.found or rows.removed.shape[1]):
            self.still = [] if rows.removed.shape[1] else (~target.moves).nonzero()[:, 0].tolist()
            redraws = study.options.zeros != "keep" and (found.detection_differs or rows.removed.shape[1] > 0)
            inputs = self._inputs(values, points, latent, member, rows)
            problem = Problem.of(inputs, latent.shape[1], rows, target, found.found, study.generator)
            seed = int(torch.randint(2**31, (1,), generator=study.generator))
            keys = draws.gene_keys(values.shape[1], seed, values.device)
            self.hurdle = Hurdle.fit(values, problem, keys, has_floor=study.has_floor, redraws=redraws)
            done(0.7)
        signature = float(found.signature.sum() / target.moves.sum().clamp_min(1))
        return self, Findings(found.found, signature, found.overlap, member.argmax(1), target.linked)
