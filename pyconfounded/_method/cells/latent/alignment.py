"""Decide how far the latent states may move, and fit the encoder that moves them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...._numerics.linalg import principal_axes, product, signed
from ...._numerics.pieces import by_columns, by_rows
from ... import settings
from ...study import Study
from ...target import Target
from ..rows import Rows, target_of
from .encoder import Encoder, slopes
from .evidence import Signature, signature
from .links import components
from .mixture import Mixture


@dataclass
class Alignment:
    axes: Tensor
    target: Target
    encoder: Encoder
    found: bool
    signature: Tensor  # per batch, as is the next
    overlap: Tensor
    detection_differs: bool = False


@dataclass
class Genes:
    """Complete values, with their variation inside and between the batches."""

    values: Tensor
    coverage: Tensor  # the share of the rows in which a gene was observed
    within: Tensor
    means: Tensor  # of the batches, less the overall mean

    @classmethod
    def of(cls, values: Tensor, coverage: Tensor, rows: Rows) -> "Genes":
        means = rows.means(values)
        return cls(values, coverage, rows.centred(values), means - rows.sizes() @ means / len(values))

    def along(self, axes: Tensor, rows: Rows) -> Tensor:
        return product(self.within, axes) + (self.means @ axes)[rows.batch]


def _axes(genes: Genes, rows: Rows, target: Target, study: Study) -> Tensor:
    """The leading axes of all variation but that between a batch and its target."""
    sizes, goal, (count, width) = rows.sizes(), target.mix @ genes.means, genes.values.shape
    rank = study.options.n_comps or max(1, min(settings.RANK, (count - len(sizes)) // 4, width // 3))
    kept = (goal - sizes @ goal / count) * sizes.sqrt()[:, None]
    return principal_axes(genes.within, rank, study.generator, kept)


def coverage_of(member: Tensor, rows: Rows, peers: Tensor) -> tuple[Tensor, Tensor]:
    """Batches x clusters: each batch's shares, and those of its `peers` together."""
    counts, others = rows.sums(member), peers.float().fill_diagonal_(0) @ rows.sums(member)
    return counts / counts.sum(1, keepdim=True), others / others.sum(1, keepdim=True).clamp_min(1e-9)


def _unmoved(genes: Genes, axes: Tensor, rows: Rows, target: Target, study: Study) -> tuple[Tensor, Encoder]:
    """The points less the effects of the protected and removed columns, and an encoder that moves no batch."""
    points = genes.along(axes, rows)
    protected, removed = slopes(points, rows, target)
    points = points - rows.protected @ protected - rows.removed @ removed
    still = Mixture.start(points, rows, points.new_zeros(len(target.mix), axes.shape[1]), study.generator)
    return points, Encoder(protected, removed, [still], torch.zeros_like(rows.sizes()))


def _free_mixtures(points: Tensor, rows: Rows, target: Target, seen: Signature, study: Study) -> list[Mixture]:
    """Mixtures that may move a batch as far as they need, from the posterior mean of its shift."""
    same, prior = (
        study.options.composition == "same",
        settings.SHIFT_PRIOR * seen.squares.sum(1, keepdim=True) / points.shape[1],
    )
    believed = 1 if same else prior / (prior + rows.centred(points).square().mean(0) + 1e-30)
    start = target.contrast @ (believed * (target.contrast @ rows.means(points)))
    count = max(1, min(settings.MIXTURE_SAMPLES // len(points), 4))
    rounds = settings.ROUNDS, 0 if same else settings.ROUNDS // 2
    return [
        Mixture.start(points, rows, start, study.generator).aligned(points, rows, target, *rounds) for _ in range(count)
    ]


def align(genes: Genes, rows: Rows, study: Study, families: Tensor | None) -> Alignment:
    """`families` codes the sets of batches that the key before has aligned as wholes."""
    target = target_of(rows, study.reference)
    (detected,) = by_columns(lambda part, _: ((part - part.amin(0)).sign_().to(torch.uint8),), genes.values)
    axes = _axes(genes, rows, target, study)
    if study.options.composition == "same":
        return _align_linked(genes, detected, axes, rows, target, torch.zeros_like(rows.sizes()), study, families)
    depth = by_rows(lambda part: part.float().mean(1, keepdim=True), detected)
    code, shared = components(genes.within, genes.means, depth, rows, axes, study.generator)
    if study.space is not None:  # it adds up over the genes, and states are no less distinct for missing ones
        shared = shared / study.space.measured
    for _ in range(2):
        if code.any():
            target = target_of(rows, study.reference, code)
            axes = _axes(genes, rows, target, study)
        found = _align_linked(genes, detected, axes, rows, target, shared, study, families)
        overlap = _overlap(found.encoder(genes.along(found.axes, rows), rows)[1], rows, target)
        stranded = (overlap < settings.LEAST_OVERLAP) & target.moves & (rows.sizes() >= settings.FEWEST_FOR_OVERLAP)
        if not (found.found and stranded.any()):
            break
        code = torch.where(stranded, -stranded.cumsum(0), code).unique(return_inverse=True)[1]
    return found


def _overlap(member: Tensor, rows: Rows, target: Target) -> Tensor:
    """For each batch, the share of its samples that have counterparts among its peers."""
    return torch.minimum(*coverage_of(member, rows, target.peers)).sum(1)


def _align_linked(
    genes: Genes,
    detected: Tensor,
    axes: Tensor,
    rows: Rows,
    target: Target,
    shared: Tensor,
    study: Study,
    families: Tensor | None,
) -> Alignment:
    """`shared` is the variance that each batch has in common with another, over the noise."""
    same, sizes, coverage = study.options.composition == "same", rows.sizes(), genes.coverage
    points, encoder = _unmoved(genes, axes, rows, target, study)
    still = encoder.mixtures[0]
    overlap = _overlap(still.own_membership(points, rows), rows, target)

    probe = still.aligned(points, rows, target, 0, settings.PROBE_ROUNDS)
    clusters = points[:, :0] if same else probe.own_membership(points, rows)
    states = clusters if same else torch.cat([points, clusters], 1)
    # An effect that leaves the means alone shows in detection, or else in spread.
    pattern = genes.within.addmm(genes.within @ axes, axes.T, alpha=-1).abs_() if not study.has_floor else detected
    seen = signature(genes.values, states, rows, target, coverage)
    # Depth lies along the axes, and would hide a difference in detection, so that is judged inside clusters alone.
    flips = signature(pattern, clusters, rows, target, coverage).exceeds(settings.CLEAR_SIGNATURE)
    found = seen.found()
    if not found and families is not None:  # their means now agree better than chance, which hides gaps inside
        found = signature(genes.values, states, rows, target_of(rows, None, families), coverage).found()
    if not found and not (
        flips and signature(pattern, states, rows, target, coverage).exceeds(settings.CLEAR_SIGNATURE)
    ):
        axes = _axes(genes, rows, Target(torch.eye(len(sizes), device=sizes.device)), study)
        return Alignment(axes, target, _unmoved(genes, axes, rows, target, study)[1], False, seen.ratios, overlap)

    # An effect that is each gene's own has about this square along each axis. One that also follows the axes has more,
    # and on many of them, where a gap along a trajectory fills only a few.
    own, weights = seen.squares @ axes.square(), sizes * target.linked / (sizes @ target.linked.float())
    many = probe.shift.square().sort(1).values[:, : -max(1, axes.shape[1] // 10)].sum(1)
    follows_axes = seen.exceeds(settings.CLEAR_SIGNATURE) and weights @ many > weights @ own.sum(1)
    if same or (follows_axes and weights @ shared > settings.DISTINCT_VARIANCE):
        encoder.mixtures = _free_mixtures(points, rows, target, seen, study)
        move = encoder.mixtures[0].move(points, rows).square().sum(1).mean()
        if same or move <= settings.MOST_MOVE * weights @ seen.squares.sum(1):
            encoder.mix(points, rows, target, study.generator)
            return Alignment(axes, target, encoder, True, seen.ratios, overlap, flips)
    # Distinct shared states pin the shift, so such a batch may go the effect's whole length along any one axis.
    reach = (
        settings.REACH * torch.where(shared[:, None] > settings.DISTINCT_VARIANCE, own.sum(1, keepdim=True), own).sqrt()
    )
    encoder.mixtures = [still.aligned(points, rows, target, settings.PROBE_ROUNDS, settings.ROUNDS // 2, reach)]
    return Alignment(axes, target, encoder, True, seen.ratios, overlap, flips)


def align_embedding(genes: Genes, rows: Rows, study: Study) -> Alignment:
    """Without genes there is no signature to go by. States that lie near each other are taken for counterparts.

    Unless the batches hold distinct states, which pin the shift, nothing moves along the axes that vary inside them.
    """
    target, within = target_of(rows, study.reference), genes.within.double()
    variances, axes = (part.float() for part in torch.linalg.eigh(within.T @ within))
    points, encoder = _unmoved(genes, axes := signed(axes), rows, target, study)
    still, noise = encoder.mixtures[0], variances.median()
    overlap = _overlap(still.own_membership(points, rows), rows, target)
    if study.options.composition == "same":
        still = Mixture.start(points, rows, target.contrast @ rows.means(points), study.generator)
    free = study.options.composition == "same" or bool(variances[-1] > settings.DISTINCT_VARIANCE * noise)
    reach = (
        None if free else torch.where(variances > settings.LINK_VARIANCE * noise, 0, torch.inf).expand(len(overlap), -1)
    )
    encoder.mixtures = [still.aligned(points, rows, target, settings.ROUNDS, settings.ROUNDS // 2, reach)]
    if free:
        encoder.mix(points, rows, target, study.generator)
    return Alignment(axes, target, encoder, True, torch.full_like(overlap, torch.nan), overlap)
