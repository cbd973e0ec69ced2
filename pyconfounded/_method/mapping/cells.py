"""Map cells. The reference is a mixture of Gaussians in the state, and each gene's sums in the same clusters.

Profiles that are drawn from that mixture stand for the reference as batch 0, which stays. The axes, the evidence, the
moves and the genes' terms are then those of a fit, whose states are regressed onto the reference's embedding.
"""

from dataclasses import dataclass, replace
from itertools import chain

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from ..._data.floors import Floor
from ..._design.coding import DesignMatrix
from ..._model import Findings
from ..._numerics.linalg import gram_inverse, matrix_power
from ..._numerics.normal import normal
from ..._numerics.pieces import by_blocks, group_means
from .. import settings
from ..absent import is_absent
from ..basis import Basis
from ..cells.clusters import k_means
from ..cells.evidence import Evidence
from ..cells.findings import coverage
from ..cells.model import CellPart, MainKind, rescaled, state_logs
from ..cells.novelty import Novelty
from ..cells.projection import Projection
from ..cells.runs import Runs
from ..cells.state import Aligner
from ..cells.sums import Sums
from ..cells.terms import Summing, gene_clusters, standardising, usual_molecule, wild_total, with_terms
from ..labels import Labeller
from ..privacy import large_clusters
from ..study import Samples, Study

DRAWN_POINTS = 3000


@dataclass
class CellReference:
    """Of the corrected cells. The first three are the fitted part's."""

    axes: Basis
    main_kind: MainKind | None
    into: Tensor
    scale: Tensor  # the state's genes, as is the next; scaled by it, the axes have length 1
    noise: Tensor  # the scaled variance that the clusters and the axes leave
    profiles: Tensor  # clusters x those genes: mean logs
    counts: Tensor  # clusters
    centres: Tensor  # clusters x dimensions
    kept_offsets: Tensor  # the part of those that the protected columns explain
    spreads: Tensor  # clusters: the factor on `covariance`
    covariance: Tensor
    kept_slopes: Tensor  # protected columns x dimensions
    removed_slopes: Tensor
    features: Tensor  # an affine map from the state to those of the sums
    kinds: list[Tensor]  # the genes of each kind of feature
    molecule: float | None
    sums: Sums

    @classmethod
    def of(
        cls,
        cells: Samples,
        states: Tensor,
        axes: Basis,
        kinds: list[Tensor],
        *,
        floor: Floor,
        fitted: CellPart | None,
    ) -> "CellReference":
        """Without a `fitted` part, the `states` are the embedding."""
        main_kind = None if fitted is None else fitted.main_kind
        design = replace(cells.design, removed=torch.zeros_like(cells.design.removed))
        clusters = min(len(states) // settings.CELLS_PER_PROFILE + 1, settings.PROFILES)
        cluster = large_clusters(states, k_means(states, clusters, torch.Generator().manual_seed(0)))
        counts = cluster.bincount().float()
        centres = group_means(states, cluster)
        protected = design.kept[:, 1:]
        kept_slopes = (gram_inverse(design.kept) @ (design.kept.T @ states))[1:]
        aligned = states - protected @ kept_slopes
        residuals = aligned - group_means(aligned, cluster)[cluster]
        squares = group_means(residuals.square().sum(dim=1, keepdim=True), cluster)[:, 0] * counts
        usual = squares.sum() / (counts - 1).sum().clamp_min(1) + 1e-12

        logs = _state_logs(cells, axes.genes, main_kind)
        logs = torch.where(logs.isnan(), logs.nanmean(dim=0).nan_to_num(), logs)
        profiles = group_means(logs, cluster)
        variance = logs.var(dim=0, correction=0)
        scale = (variance + variance.mean() / 2 + 1e-30).sqrt()
        scale = scale / (axes.axes * scale[:, None]).square().sum(dim=0).mean().sqrt()
        span = torch.linalg.qr(axes.axes * scale[:, None]).Q
        rest = logs.sub_(profiles[cluster]).div_(scale)
        noise = (
            rest.addmm_(rest @ span, span.T, alpha=-1).square_().sum(dim=0) / (counts - 1).sum().clamp_min(1) + 1e-12
        )

        genes = torch.cat(kinds)
        molecule = usual_molecule(cells, genes, floor)
        summing = Summing(
            genes, standardising(counts @ centres / counts.sum(), float(usual.sqrt())), molecule, wild_total(cells)
        )
        layout, stored = cells.layout.stored(cells.logs)
        rank = states.shape[1]
        return cls(
            axes=axes,
            main_kind=main_kind,
            into=torch.eye(rank + 1, rank, device=states.device) if fitted is None else fitted.into,
            scale=scale,
            noise=noise,
            profiles=profiles,
            counts=counts,
            centres=centres,
            kept_offsets=group_means(protected @ kept_slopes, cluster),
            spreads=(squares / usual + 1) / counts,
            covariance=residuals.T @ residuals / (counts - 1).sum().clamp_min(1),
            kept_slopes=kept_slopes,
            removed_slopes=(
                states.new_zeros(design.removed.shape[1], rank) if fitted is None else fitted.aligner.removed_slopes
            ),
            features=summing.into,
            kinds=kinds,
            molecule=molecule,
            sums=summing.of(stored, layout, design, cluster * 0, states, one_hot(cluster).float()),
        )

    @property
    def _genes(self) -> Tensor:
        return torch.cat(self.kinds)

    def unexplained(self, cells: Samples, embedding: Tensor) -> Tensor:
        """Cells x the state's genes: what the nearest cluster and the axes leave, in units of its SD."""
        centres = torch.addmm(self.into[-1], self.centres, self.into[:-1])
        return self._unexplained(_state_logs(cells, self.axes.genes, self.main_kind), embedding, centres)

    def _unexplained(
        self, logs: Tensor, points: Tensor, centres: Tensor, genes: Tensor | slice = slice(None)
    ) -> Tensor:
        scaled = (logs - self.profiles[:, genes][torch.cdist(points, centres).argmin(dim=1)]) / self.scale[genes]
        span = torch.linalg.qr((self.axes.axes * self.scale[:, None])[genes]).Q
        return (scaled - scaled.nan_to_num() @ span @ span.T) / self.noise.mean().sqrt()

    def mapped(self, study: Study, labeller: Labeller | None = None) -> tuple[CellPart, Findings]:
        """The study's batches count from 1, and its labels' first codes are those of the `labeller`."""
        codes, order = study.design.batch[:, 0].sort(stable=True)
        design = study.design[order]
        log_scale, unmeasured = self._preparation(study)
        is_used = ~unmeasured[self.axes.genes]
        genes = self.axes.genes[is_used]

        def read(rows: slice) -> tuple[Tensor]:
            cells = study.read(order[rows])
            if log_scale is not None:
                cells = replace(cells, logs=rescaled(cells.logs, cells.layout, log_scale[codes[rows]]))
            return (_state_logs(cells, genes, self.main_kind),)

        (logs,) = by_blocks(read, study.cheap_blocks, order)
        cluster, known, drawn = self._drawn(study.generator)
        runs = Runs(torch.cat([cluster * 0, codes]))
        is_reference = torch.arange(len(runs.sizes), device=codes.device) == 0
        projection = Projection.of(torch.cat([drawn[:, is_used], logs]), genes, runs, study)
        evidence = Evidence.of(projection, runs, strength=study.options.odds, is_reference=is_reference)
        axes, points, shift = projection.embedded(evidence.technical, runs)
        into = _regression(points[: len(known)], known)
        back = _regression(known, points[: len(known)])[:-1]
        kept_slopes, removed_slopes = self.kept_slopes @ back, self.removed_slopes @ back
        kept = torch.cat([self.kept_offsets[cluster] @ back, design.kept[:, 1:] @ kept_slopes])
        points -= kept
        points[len(known) :] -= design.removed @ removed_slopes
        plain = DesignMatrix.empty(len(points), points.device)
        aligner = Aligner.fit(points, plain, runs, evidence, shift=shift, generator=study.generator)
        if (study.labels >= 0).any():
            embedded = torch.addmm(self.into[-1], known, self.into[:-1])
            labels = cluster * 0 - 1 if labeller is None else labeller(embedded, torch.ones_like(known[:, 0]))[0]
            aligner = aligner.guided(points, plain, runs, torch.cat([labels, study.labels[order]]), ~is_reference)
        placed = aligner(points, plain, runs)

        own, _ = coverage(placed.members, runs, evidence.target)
        linked = evidence.target.peers[:, 0]
        embedding = torch.addmm(into[-1], (placed.state + kept)[len(known) :], into[:-1])
        gaps = Runs(codes - 1).centred(self._unexplained(logs, embedding, self.centres, is_used).nan_to_num_())
        unit = self.scale[is_used] * self.noise.mean().sqrt()
        novelty, new = Novelty.fit(logs, gaps, placed.own_members[len(known) :], genes, unit)
        part = CellPart(
            levels=study.levels,
            combinations=torch.arange(len(own), device=codes.device)[:, None],
            reference=0,
            tile=runs.tile,
            axes=axes,
            main_kind=self.main_kind,
            aligner=replace(aligner, kept_slopes=kept_slopes, removed_slopes=removed_slopes),
            cover=linked[:, None] * torch.ones_like(own),
            into=_composed(into, self.into),
            log_scale=log_scale,
            novelty=novelty,
        )
        absent = torch.zeros_like(study.skipped)
        if len(self._genes) and (evidence.target.moves.any() or design.removed.shape[1]):
            states = placed.state + kept
            part = replace(part, gene_centres=gene_clusters(part, states, len(self._genes), study.generator))
            sums = self._sums(part, study, into, group_means(part.gene_members(states[: len(cluster)]), cluster))
            absent[self._genes] = sums.absent().any(dim=0)
            sums.missing[1:, unmeasured[self._genes]] = sums.cells[1:].sum(dim=1, keepdim=True)
            part = with_terms(part, sums, self.kinds, study, evidence, runs.sizes, evidence.target, is_reference * 0)
        overlap = torch.minimum(own, own[:1]).sum(dim=1) * linked
        return part, Findings(part.corrects, torch.nan, overlap[1:], codes * 0, linked[1:], split=new, absent=absent)

    def _preparation(self, study: Study) -> tuple[Tensor | None, Tensor]:
        """What takes each batch to the reference's total, in logs; and the genes that the query didn't measure.

        A total inside the range of the clusters' own may be another mix of cells. A gene that is zero throughout the
        query, where several cells should have it, may be padding.
        """
        batches = len(study.levels[0])

        def moments(rows: slice) -> Tensor:
            cells = study.read(rows)
            layout, logs = cells.layout.stored(cells.logs)
            members = one_hot(cells.design.batch[:, 0], batches).float()
            return torch.stack(
                [layout.cross(each, members) for each in (logs.nan_to_num().expm1(), logs.isnan().float())]
            )

        totals, missing = sum(map(moments, study.cheap_blocks[1:]), moments(study.cheap_blocks[0]))
        unmeasured = missing.sum(dim=1) == len(study.design)
        if self.molecule is None:
            return None, unmeasured
        genes = self._genes
        level = self.sums.values[:, 0] / self.sums.cells[0]
        due = len(study.design) * self.sums.values[:, 0].sum(dim=1) / self.sums.molecule.sum()
        due = due.clamp_max(len(study.design))
        unmeasured[genes] |= is_absent(totals[genes].sum(dim=1), due)
        if study.keeps_totals:
            return None, unmeasured
        is_shared = ~unmeasured[genes]
        clusters = (level[is_shared].sum(dim=0) + 1e-30).log()
        usual = self.counts @ clusters / self.counts.sum()
        sizes = study.design.batch[:, 0].bincount(minlength=batches)
        gaps = usual - (totals[genes][is_shared].sum(dim=0) / sizes).log()
        chance = (clusters - usual).abs().amax() + settings.LEAST_TOTAL
        log_scale = (gaps * (1 - (chance / gaps).pow(settings.TOTAL_STEEPNESS)).clamp_min(0)).nan_to_num(0, 0, 0)
        return log_scale if log_scale.any() else None, unmeasured

    def _drawn(self, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """The clusters of some drawn cells, their states, and their logs. Each cluster has its stored means."""
        sizes = (self.counts * min(DRAWN_POINTS / float(self.counts.sum()), 1)).ceil().long()
        cluster = torch.repeat_interleave(sizes)

        def noise(columns: int) -> Tensor:
            draws = normal(generator, self.centres, len(cluster), columns)
            spreads = self.spreads * sizes / (sizes - 1).clamp_min(1)
            return draws.sub_(group_means(draws, cluster)[cluster]).mul_(spreads[cluster, None].sqrt())

        inside = noise(len(self.covariance)) @ matrix_power(self.covariance, 0.5)
        scaled = self.axes.axes * self.scale[:, None]
        span = torch.linalg.qr(scaled).Q
        rest = noise(len(scaled)).mul_(self.noise.sqrt())
        rest.addmm_(rest @ span, span.T, alpha=-1).addmm_(inside @ gram_inverse(scaled), scaled.T)
        return cluster, self.centres[cluster] + inside, rest.mul_(self.scale).add_(self.profiles[cluster])

    def _sums(self, part: CellPart, study: Study, into: Tensor, shares: Tensor) -> Sums:
        """Of the reference and all the query's cells. `shares` takes the stored clusters to those of `part`."""
        known = replace(
            self.sums,
            cells=self.sums.cells @ shares,
            molecule=self.sums.molecule @ shares,
            features=shares.T @ self.sums.features,
            values=self.sums.values @ shares,
        )
        wild = wild_total(study.read(study.cheap_blocks[0]))
        wild *= 1 if part.log_scale is None else float(part.log_scale[1:].amax().exp())
        summing = Summing(self._genes, _composed(into, self.features), self.molecule, wild, part)
        return Sums.total(chain([known], study.stream(summing)), len(part.combinations))


def _regression(points: Tensor, goals: Tensor) -> Tensor:
    """An affine map, with the bias last."""
    points = pad(points, (0, 1), value=1)
    return gram_inverse(points) @ (points.T @ goals)


def _composed(first: Tensor, second: Tensor) -> Tensor:
    """Of two affine maps."""
    both = first @ second[:-1]
    both[-1] += second[-1]
    return both


def _state_logs(cells: Samples, genes: Tensor, main_kind: MainKind | None) -> Tensor:
    return cells.layout.chosen(state_logs(cells.logs, cells.layout, main_kind), genes)
