"""The steps of the bulk model's fit."""

import math
from dataclasses import dataclass, replace
from functools import reduce

import torch
from torch import Tensor

from ..._model import Findings
from ..._numerics import blocks
from ..._numerics.linalg import eye, gram_inverse, principal_axes, product
from ..._numerics.pieces import by_columns, group_means
from ..._numerics.threads import each
from .. import settings
from ..basis import Basis
from ..privacy import blended
from ..study import Study
from . import spread
from .location import Location, fit_location
from .model import BulkPart, KeyEffect, reshaped
from .noise import trend_basis
from .profiles import Profiles, Strip, first_of_each


def fit_bulk(study: Study) -> tuple[BulkPart, list[Findings]]:
    """The study's logs are overwritten, as a second copy may not fit in memory."""
    profiles = Profiles.of(study)
    location = fit_location(profiles, study)
    residuals = _Residuals.of(profiles, location)
    keys = [residuals.fit_key(at, study) for at in range(len(study.levels))]
    kept_slopes = residuals.kept_slopes.clone()
    kept_slopes[0] += profiles.level
    part = BulkPart(
        levels=study.levels,
        reference=study.reference,
        keys=keys,
        kept_slopes=profiles.widened(kept_slopes),
        removed_slopes=profiles.widened(location.removed_slopes),
        offset=torch.zeros_like(study.samples.logs[0]),
        floor=study.floor,
        basis=_no_basis(study.samples.logs),
    )
    part = replace(part, offset=_offset(part, study))
    findings = [_findings(location, at, residuals.strata) for at in range(len(keys))]
    return replace(part, basis=_basis(part, study, profiles.genes)), findings


@dataclass
class _Residuals:
    """What the means leave, after the changes of spread by the keys that have been fitted so far."""

    profiles: Profiles
    location: Location
    kept_slopes: Tensor  # kept columns x genes
    strata: Tensor  # samples: a code for each combination of protected groups
    fitted: list[tuple[Tensor, Tensor, Tensor]]  # each key's gain, skew and size

    @classmethod
    def of(cls, profiles: Profiles, location: Location) -> "_Residuals":
        design = profiles.design
        solver = gram_inverse(design.kept) @ design.kept.T
        (slopes,) = profiles.by_genes(lambda strip: (solver @ location.without_effects(strip, design),))
        strata = design.kept[:, : 1 + design.groups.shape[1]].unique(dim=0, return_inverse=True)[1]
        return cls(profiles, location, kept_slopes=slopes, strata=strata, fitted=[])

    def __call__(self, strip: Strip) -> Tensor:
        design = self.profiles.design
        residuals = self.location.without_effects(strip, design) - design.kept @ self.kept_slopes[:, strip.genes]
        for tables, batch in zip(self.fitted, design.batch.T, strict=False):
            gain, skew, size = (table[:, strip.genes][batch] for table in tables)
            residuals = reshaped(residuals, gain=gain, skew=skew, size=size)
        return residuals

    def fit_key(self, key: int, study: Study) -> KeyEffect:
        profiles = self.profiles
        batch = profiles.design.batch[:, key]
        target = self.location.targets[key]
        once = first_of_each(profiles.units())
        once = once[self.location.trusted[once]]
        trend = trend_basis(profiles.level)
        shrinkage = self._shrinkage(key, once, trend, study.generator)

        def measure(strip: Strip) -> tuple[Tensor, Tensor, Tensor]:
            residuals = self(strip)
            share = group_means(strip.weight, batch).clamp_min(1e-9)
            mean = group_means(residuals * strip.weight, batch) / share
            size = group_means(residuals.abs() * strip.weight, batch) / share
            moments = spread.moments(residuals[once], strip.weight[once], batch[once], target, shrinkage.unit)
            return moments, mean, size

        found, mean, size = profiles.by_genes(measure)
        log_gain, skew = shrinkage.log_gain_and_skew(found, target=target, trend=trend)
        # A mix of types, or of a gene's two states, has a spread that follows the mix.
        technical = (1 - self.location.uneven_types[key]) * (1 - profiles.two_states)
        log_gain = log_gain * technical
        skew = skew * technical
        self.location.shifts[key] += mean * -torch.expm1(-log_gain.clamp_min(0))  # a gain widens no gap that was left
        self.fitted.append((log_gain.exp(), skew, size))
        held = group_means(profiles.design.groups, batch) > 0
        return KeyEffect(
            shift=profiles.widened(self.location.shifts[key]),
            gain=profiles.widened(log_gain).exp(),
            skew=profiles.widened(skew),
            size=profiles.widened(size),
            linked=target.linked.float(),
            lone_groups=(held & (held.sum(dim=0) == 1)).float(),
        )

    def _shrinkage(self, key: int, rows: Tensor, trend: Tensor, generator: torch.Generator) -> spread.Shrinkage:
        every = len(rows) * len(trend) // spread.NULL_VALUES + 1
        strip = self.profiles.strip(slice(None, None, every))
        strata = self.profiles.subject if self.location.from_bridges else self.strata
        return spread.Shrinkage.fit(
            self(strip)[rows],
            strip.weight[rows],
            self.profiles.design.batch[rows, key],
            strata=strata[rows],
            target=self.location.targets[key],
            trend=trend[::every],
            log_odds=self.location.log_odds[key],
            ties=self.profiles.ties,
            generator=generator,
        )


def _findings(location: Location, key: int, strata: Tensor) -> Findings:
    linked = location.targets[key].linked
    return Findings(
        found=float(location.log_odds[key].max()) > math.log(settings.CLEAR_ODDS * len(linked)),
        gap_over_chance=location.gap_over_chance[key],
        overlap=linked.float(),
        clusters=strata,
        linked=linked,
        uneven_types=location.uneven_types[key],
    )


def _offset(part: BulkPart, study: Study) -> Tensor:
    """Values at the floor can't move, so a gene's target is the level at which they are due no move on average."""
    samples = study.samples
    if study.reference is not None or not all(key.linked.all() for key in part.keys):  # some batch must stay
        return part.offset

    def sums(rows: slice) -> Tensor:
        logs = samples.logs[rows]
        stuck = (logs <= study.floor(logs)).float()
        if not stuck.any():
            return logs.new_zeros(2, logs.shape[1])
        _, shift, reshaping = part.moves(logs, samples.design[rows])
        return torch.stack([(stuck * (shift + reshaping)).nansum(dim=0), stuck.sum(dim=0)])

    due, count = reduce(torch.add, map(sums, blocks.row_blocks(samples.logs.shape)))
    return -due / (count + settings.STRAY_AT_FLOOR * len(samples.logs))


def _no_basis(logs: Tensor) -> Basis:
    return Basis(genes=logs.new_zeros(0).long(), centre=logs.new_zeros(0), axes=logs.new_zeros(0, 0))


def _basis(part: BulkPart, study: Study, genes: Tensor) -> Basis:
    """The principal axes of the corrected `genes`."""
    logs = study.samples.logs
    if study.options.use_rep is not None:
        every = torch.arange(logs.shape[1], device=logs.device)
        return Basis(genes=every, centre=torch.zeros_like(logs[0]), axes=eye(len(every), logs))
    if study.embedding_genes is not None:
        genes = study.embedding_genes.nonzero()[:, 0]

    def correct(rows: slice) -> None:
        logs[rows] = part.correct(logs[rows], study.samples.design[rows])

    each(correct, blocks.row_blocks(logs.shape), logs.device)
    (centre,) = by_columns(lambda strip, _: (strip.nanmean(dim=0).nan_to_num(),), logs)
    is_used = torch.zeros_like(centre).index_fill_(0, genes, 1)
    logs.sub_(centre).nan_to_num_().mul_(is_used)
    rank = min(study.options.n_comps or settings.RANK, len(logs) - 1, len(genes))
    axes = principal_axes(logs, rank, study.generator)
    return Basis(genes=genes, centre=centre[genes], axes=blended(axes[genes], product(logs, axes)))
