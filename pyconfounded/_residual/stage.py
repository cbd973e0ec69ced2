"""The whole correction for one batch key: evidence, encoder, then the decoder a block of genes at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .._core.model import Findings
from .._numerics import draws
from .decoder import Inputs, Problem
from .encoder import Encoder
from .evidence import Evidence, depth_differs, weigh
from .genes import GeneBlock, Zeros
from .request import Basis, Request
from .rows import Rows
from .target import Target

BLOCK_GENES = 2500
LATENT_VALUES = 2**25  # past this, the latent comes from the most variable genes alone
MIN_LATENT_GENES = 2000
FOLLOWING_RATIO = 1.2  # an earlier key's correction dilutes the evidence for the keys nested in it


def _latent_genes(values: Tensor, mask: Tensor | None) -> Tensor:
    genes = torch.arange(values.shape[1], device=values.device) if mask is None else mask.nonzero()[:, 0]
    limit = max(LATENT_VALUES // len(values), MIN_LATENT_GENES)
    if len(genes) > limit:
        variance = torch.cat([(part - part.nanmean(0)).square().nanmean(0) for part in values.split(BLOCK_GENES, 1)])
        genes = genes[variance[genes].nan_to_num().topk(limit).indices.sort().values]
    return genes


def _second_look(values: Tensor, first: Evidence, rows: Rows, zeros_special: bool) -> Tensor:
    """Where a batch effect shows that leaves the means alone: in detection, or else in spread."""
    if zeros_special:
        return (values != 0).float()
    within = rows.centred(values)
    return within.addmm_(within @ first.axes, first.axes.T, alpha=-1).abs_()


def _overlap(member: Tensor, rows: Rows, target: Target) -> Tensor:
    makeup = rows.means(member)
    others = target.mix.clamp_min(0).fill_diagonal_(0)
    shared = torch.minimum(makeup, others @ makeup / others.sum(1, keepdim=True).clamp_min(1e-9)).sum(1)
    return torch.where(target.moves, shared, 1.0)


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

    @property
    def corrects(self) -> bool:
        return bool(self.blocks)

    @property
    def basis(self) -> Basis:
        return Basis(self.latent_genes, self.centre, self.axes)

    def _points(self, values: Tensor, rows: Rows) -> Tensor:
        if len(self.latent_genes) < values.shape[1]:
            values = values[:, self.latent_genes]
        if values.sum().isnan():
            values = torch.where(values.isnan(), self.fill[rows.batch], values)
        return (values - self.centre) @ self.axes

    def _inputs(self, points: Tensor, latent: Tensor, member: Tensor, rows: Rows) -> Inputs:
        features = [torch.ones_like(latent[:, :1]), latent / self.scale, member, rows.protected, rows.depth]
        move = (points - latent - self.mean_move[rows.batch]) / self.scale
        return Inputs(torch.cat(features, 1), torch.cat([move, rows.removed], 1))

    def __call__(self, values: Tensor, rows: Rows, fitted: bool, genes: bool = True) -> tuple[Tensor, Tensor]:
        """The corrected genes and the latent of rows of one batch."""
        points, batch = self._points(values, rows), int(rows.batch[0])
        latent, member = self.encoder(points, rows)
        if not (genes and self.blocks) or batch == self.reference:
            return values, latent
        inputs, missing = self._inputs(points, latent, member, rows), values.sum().isnan()
        parts = (values.nan_to_num() if missing else values).tensor_split(len(self.blocks), 1)
        blocks = zip(self.blocks, parts, strict=True)
        pieces = [block(part.contiguous(), inputs, rows.keys, batch, fitted) for block, part in blocks]
        result = torch.cat(pieces, 1) if len(pieces) > 1 else pieces[0]
        return (torch.where(values.isnan(), values, result) if missing else result), latent

    @classmethod
    def fit(
        cls, values: Tensor, rows: Rows, settings: Request, done: Callable[[float], object]
    ) -> tuple["Stage", Findings]:
        """`done` is called with each finished share of the work."""
        generator, target = settings.generator, Target.of(rows, settings.reference)
        genes = _latent_genes(values, settings.latent_genes)
        filled = values if len(genes) == values.shape[1] else values[:, genes]
        fill, coverage = rows.means(filled), torch.ones_like(filled[0])
        if fill.isnan().any():
            counts = rows.sums((~filled.isnan()).float())
            fill = torch.where(counts > 0, rows.sums(filled.nan_to_num()) / counts, filled.nanmean(0).nan_to_num())
            coverage = (counts.sum(0) / len(filled)).clamp_min(0.05)
            filled = torch.where(filled.isnan(), fill[rows.batch], filled)
        special = nonnegative = settings.zeros != "none"

        first = weigh(filled, rows, target, generator, coverage)
        pattern = _second_look(filled, first, rows, special)
        second = weigh(pattern, rows, target, generator, coverage)
        # Samples differ in how noisy they are, which the test doesn't allow for, so alone this one needs a higher bar.
        found = first.found or (second.found and (second.ratio > 2.5 or bool(second.separated.any())))
        found = found or (settings.follows and first.ratio > FOLLOWING_RATIO)
        trust = (second if second.found and not first.found else first).trust if found else 0.0
        centre = filled.mean(0)
        points = filled @ first.axes - centre @ first.axes
        encoder = Encoder.fit(points, rows, target, first, trust, generator)
        latent, member = encoder(points, rows)
        spread = latent.std(0) + 1e-6
        scale = (spread * spread.mean() * len(spread)).sqrt()
        self = cls(genes, fill, centre, first.axes, encoder, scale, rows.means(points - latent), target.reference)
        findings = Findings(found, first.ratio, _overlap(member, rows, target), member.argmax(1), target.moves)
        done(0.3)

        removes = rows.removed.shape[1] > 0
        if not (settings.genes and (found or removes)):
            done(0.7)
            return self, findings
        rank = latent.shape[1]
        priors = (
            (1, 0.005),
            (rank, 0.1),
            (member.shape[1], 1.5),
            (rows.protected.shape[1] + rows.depth.shape[1], 0.01),
            (rank, 0.1),
        )
        precision = torch.cat([latent.new_full((n,), p) for n, p in (*priors, (rows.removed.shape[1], 0.01))])
        problem = Problem(self._inputs(points, latent, member, rows), precision, rank, rows, target, found, generator)
        flip = special and (second.found or removes or depth_differs(pattern, member, rows, target))
        zeros = Zeros(nonnegative, special, flip, settings.fade)
        count = -(-values.shape[1] // BLOCK_GENES)
        seed = int(torch.randint(2**31, (1,), generator=generator))
        keys = draws.gene_keys(values.shape[1], seed, values.device)
        for part, part_keys in zip(values.tensor_split(count, 1), keys.tensor_split(count), strict=True):
            self.blocks.append(GeneBlock.fit(part.contiguous(), problem, zeros, part_keys))
            done(0.7 / count)
        return self, findings
