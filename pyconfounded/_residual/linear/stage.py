"""The correction of one batch key by a linear model."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..._core.model import Findings
from ..._numerics.linalg import eye, gram_inverse, principal_axes
from ..._numerics.pieces import by_tiles
from .. import settings
from ..request import Basis, Request
from ..rows import Rows
from .least_squares import group_means
from .location import trend_basis
from .shifts import Samples, bridges, first_of_each, fit_shifts
from .spread import spread_and_skew


@dataclass
class LinearStage:
    """y' = m + gain (r - skew (|r| - size)), where r = y - shift - removed slopes - m, and m is the protected mean."""

    shift: Tensor  # batches x genes, as are the next three
    gain: Tensor
    skew: Tensor
    size: Tensor  # the mean of |r|, so that a change of skew moves no mean
    protected: Tensor  # (an intercept and the protected columns) x genes
    removed: Tensor
    zeros: str  # "none" where zero is a value like any other, else "fill" or "keep"
    reference: int | None
    linked: Tensor  # 1 for a batch that the design ties to another
    lacking: Tensor  # batches x protected groups: 1 for those that no other batch has
    basis: Basis | None = None

    @property
    def corrects(self) -> bool:
        return bool(self.shift.any() or self.removed.any())

    def _corrected(self, values: Tensor, rows: Rows) -> Tensor:
        mean, batch = torch.addmm(self.protected[0], rows.protected, self.protected[1:]), rows.batch
        shifted = values - self.shift[batch] - rows.removed @ self.removed
        residuals = shifted - mean
        bent = residuals - self.skew[batch] * (residuals.abs() - self.size[batch])
        result = shifted + (self.gain[batch] * bent - residuals)
        if self.zeros == "none":
            return result
        result = torch.maximum(result, values / settings.NEAR_LIMIT)
        return result * (values != 0) if self.zeros == "keep" else result

    def __call__(self, values: Tensor, rows: Rows, tile: int, genes: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The corrected genes, their principal components and the support."""

        def correct(index: Tensor, batch: int) -> tuple[Tensor, Tensor, Tensor]:
            assert self.basis is not None
            part, own = values.index_select(0, index), rows[index]
            result, lacking = (
                part if batch == self.reference else self._corrected(part, own),
                own.groups @ self.lacking[batch],
            )
            return result, self.basis(result), self.linked[batch] * (1 - lacking).clamp_min(0)

        result, embedding, support = by_tiles(correct, rows.batch, tile)
        return result if genes and self.corrects else values, embedding, support

    @classmethod
    def fit(cls, values: Tensor, rows: Rows, subject: Tensor, request: Request) -> tuple["LinearStage", Findings]:
        """`subject` codes the samples' material."""
        missing, level = values.isnan(), values.nanmean(0).nan_to_num()
        used = (
            (~request.skipped).nonzero()[:, 0]
            if not request.skipped.all()
            else torch.arange(len(level), device=level.device)
        )
        centred, observed = (values - level)[:, used].nan_to_num_(), (~missing[:, used]).float()
        means = group_means(centred, rows.batch) / group_means(observed, rows.batch).clamp_min(1e-9)
        trend = trend_basis(level[used])
        samples = Samples(
            centred + (1 - observed) * means[rows.batch], missing[:, used], rows, subject, trend, rows.sizes()
        )
        alone = request.composition == "different" and bool(bridges(subject, rows.batch).any())
        shifts = fit_shifts(samples, request.reference, alone=alone)

        shifted = samples.values - shifts.batches[rows.batch] - rows.removed @ shifts.removed
        design = torch.cat([torch.ones_like(shifted[:, :1]), rows.protected], 1)
        protected = gram_inverse(design) @ (design.T @ shifted)
        residuals = (shifted - design @ protected) * observed
        strata = torch.cat([rows.groups, design[:, :1]], 1).unique(dim=0, return_inverse=True)[1]
        once = first_of_each(subject * len(samples.sizes) + rows.batch)
        once, shuffled_within = once[shifts.trusted[once]], subject if alone else strata
        log_sd, skew, doubt = spread_and_skew(
            residuals[once],
            observed[once],
            rows.batch[once],
            shuffled_within[once],
            shifts.target,
            trend,
            request.generator,
        )
        # The target's precision is the mean of the batches', so a clean batch is not made as noisy as the others.
        mix = shifts.target.mix.clamp_min(0)
        log_gain = -log_sd - (mix @ (-2 * log_sd).exp() / mix.sum(1, keepdim=True)).log() / 2
        log_gain -= 1.5 * doubt  # the gain with the least expected squared error, if its log is normal
        size = group_means(residuals.abs(), rows.batch) / group_means(observed, rows.batch).clamp_min(1e-9)

        def wide(table: Tensor) -> Tensor:
            return table.new_zeros(len(table), len(level)).index_copy_(1, used, table)

        protected = wide(protected)
        protected[0] += level
        tables = wide(shifts.batches), wide(log_gain).exp(), wide(skew.clamp(-0.5, 0.5)), wide(size), protected
        linked, held = shifts.target.linked.float(), rows.sums(rows.groups)
        self = cls(
            *tables, wide(shifts.removed), request.zeros, request.reference, linked, (held == held.sum(0)).float()
        )
        self = replace(self, basis=request.basis or _principal_basis(self._corrected(values, rows), used, request))
        found = shifts.log_odds > math.log(20 * len(log_sd))
        return self, Findings(found, shifts.signature, linked, strata, shifts.target.linked)


def _principal_basis(corrected: Tensor, used: Tensor, request: Request) -> Basis:
    if request.whole:
        return Basis(
            torch.arange(corrected.shape[1], device=used.device),
            torch.zeros_like(corrected[0]),
            eye(corrected.shape[1], corrected),
        )
    genes = used if request.latent_genes is None else request.latent_genes.nonzero()[:, 0]
    centre = corrected[:, genes].nanmean(0).nan_to_num()
    rank = min(request.rank or settings.RANK, len(corrected) - 1, len(genes))
    return Basis(genes, centre, principal_axes((corrected[:, genes] - centre).nan_to_num_(), rank, request.generator))
