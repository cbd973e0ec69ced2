"""Map bulk samples. With each gene scaled by its SD, a new batch of n samples has the mean gap

    d = e + z,    z ~ N(0, S / n + U),    e ~ N(0, a H + t T)

e is the batch's effect, and z the mean of its samples' biology. S is the reference's covariance. U is the part of S
that the batch doesn't show among its own samples, as a site that sends only cases doesn't: there its mean is in doubt
however large it is. H weighs the genes by how the reference's batches differed in each. T spans the directions in which
they did, and a trend over the genes' levels. a and t come from the gap itself. The posterior mean of e is removed.

With `composition="same"`, U is 0, and e has a further part b S.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..._model import Findings
from ..._numerics.linalg import eye, gram_inverse
from ..._stats.grid import prior_grid
from ..._stats.moderation import moderated
from .. import settings
from ..absent import is_absent
from ..basis import Basis
from ..bulk.model import BulkPart, KeyEffect
from ..bulk.noise import Noise, trend_basis
from ..labels import is_new
from ..privacy import is_one_samples
from ..study import Samples, Study


@dataclass
class BulkReference:
    """Of the corrected samples."""

    basis: Basis
    count: int
    genes: Tensor  # the positions of those that are corrected; the next seven have a column or a row for each
    kept_slopes: Tensor
    removed_slopes: Tensor
    sd: Tensor
    detected: Tensor  # the share of the samples that aren't zero
    proneness: Tensor  # H
    axes: Tensor  # genes x axes, of S: the trend's terms, then principal axes
    batch_axes: Tensor
    variances: Tensor  # of S, along its axes
    outside: float  # and outside them
    trend_terms: int

    @classmethod
    def of(cls, samples: Samples, basis: Basis, skipped: Tensor, fitted: BulkPart | None) -> "BulkReference":
        """`samples` are dense."""
        genes = (~skipped | skipped.all()).nonzero()[:, 0]
        logs, kept = samples.logs[:, genes], samples.design.kept
        coverage = (~logs.isnan()).float().mean(dim=0).clamp_min(1 / len(logs))
        detected = (logs != 0).float().mean(dim=0)
        level = logs.nanmean(dim=0).nan_to_num()
        logs = logs.sub_(level).nan_to_num_()
        slopes = gram_inverse(kept) @ (kept.T @ logs)
        logs.addmm_(kept, slopes, alpha=-1).div_(coverage.sqrt())
        slopes[0] += level

        free = torch.linalg.svd(kept).U[:, int(torch.linalg.matrix_rank(kept)) :]
        dof = free.shape[1]
        noise = Noise(torch.ones_like(level), level.new_zeros(len(level), 0), level[:0], torch.inf, trend_terms=0)
        if dof > 1:
            residuals = free[:, :: -(-dof // settings.NOISE_ROWS)].T @ logs
            noise = Noise.of(residuals, logs.square().sum(dim=0) / dof, coverage, level, dof)
        is_shared = ~is_one_samples(logs @ (noise.axes / noise.sd[:, None]))
        is_shared[: noise.trend_terms] = True

        shifts = logs[:0] if fitted is None else torch.cat([key.shift[:, genes] for key in fitted.keys]) / noise.sd
        _, sizes, directions = torch.linalg.svd(shifts, full_matrices=False)
        batch_axes = directions[sizes > 1e-3 * sizes.sum()][: settings.BATCH_AXES].T
        proneness = torch.ones_like(level)
        if batch_axes.shape[1]:
            proneness = moderated(shifts.square().mean(dim=0), batch_axes.shape[1])
        removed = samples.design.removed.shape[1]
        return cls(
            basis=basis,
            count=len(logs),
            genes=genes,
            kept_slopes=slopes,
            removed_slopes=logs.new_zeros(removed, len(genes)) if fitted is None else fitted.removed_slopes[:, genes],
            sd=noise.sd,
            detected=detected,
            proneness=proneness / proneness.mean(),
            axes=noise.axes[:, is_shared],
            batch_axes=batch_axes,
            variances=noise.variances[is_shared],
            outside=min(noise.outside + float(noise.variances[~is_shared].sum()) / len(genes), 1e30),
            trend_terms=noise.trend_terms,
        )

    def _scaled(self, samples: Samples) -> Tensor:
        return (samples.layout.chosen(samples.logs, self.genes) - samples.design.kept @ self.kept_slopes) / self.sd

    def unexplained(self, samples: Samples, _: Tensor) -> Tensor:
        """Samples x genes: what the axes leave, in units of its SD in the reference."""
        scaled = self._scaled(samples)
        return (scaled - scaled.nan_to_num() @ self.axes @ self.axes.T) / self.outside**0.5

    def mapped(self, study: Study) -> tuple[BulkPart, Findings]:
        samples, batch = study.samples, study.design.batch[:, 0]
        scaled = self._scaled(samples)
        batches = [(batch == code).nonzero()[:, 0] for code in range(len(study.levels[0]))]
        absent = torch.stack([self._absent(samples.logs[rows][:, self.genes]) for rows in batches])
        scaled.masked_fill_(absent[batch], torch.nan)
        removed_slopes = self._removed_slopes(scaled, samples.design.removed, batches)
        scaled -= samples.design.removed @ (removed_slopes / self.sd)
        is_alike = study.options.composition == "same"
        shift, gain = map(
            torch.stack, zip(*(self._effect(scaled[rows], is_alike=is_alike) for rows in batches), strict=True)
        )

        def widened(table: Tensor) -> Tensor:
            return table.new_zeros(len(table), len(study.skipped)).index_copy_(1, self.genes, table)

        linked = 1 - is_new(shift.square().mean(dim=1) / batch.bincount())  # a few samples' shift takes in any oddity
        zeros = widened(torch.zeros_like(shift))
        lone_groups = shift.new_zeros(len(shift), samples.design.indicators.columns)
        lacking = widened(absent).any(dim=0)
        part = BulkPart(
            levels=study.levels,
            reference=None,
            keys=[KeyEffect(widened(shift * self.sd), widened(gain.log()).exp(), zeros, zeros, linked, lone_groups)],
            kept_slopes=widened(self.kept_slopes),
            removed_slopes=widened(removed_slopes),
            offset=zeros[0],
            floor=study.floor,
            basis=self.basis.without(samples.logs.isnan().all(dim=0) | widened(absent).all(dim=0)),
        )
        return part, Findings(part.corrects, torch.nan, linked, batch * 0, linked >= 0, absent=lacking)

    def _absent(self, logs: Tensor) -> Tensor:
        """Genes that are zero throughout a batch, as after padding, though the reference makes that unlikely."""
        missed = (1 - self.detected) + 1 / self.count
        is_far = self.kept_slopes[0].abs() > settings.ON_OFF_SEPARATION * self.sd
        due = (-len(logs) * missed.log()).masked_fill(is_far & (self.detected == 1), torch.inf)
        return is_absent((logs != 0).sum(dim=0), due)

    def _removed_slopes(self, scaled: Tensor, removed: Tensor, batches: list[Tensor]) -> Tensor:
        """The reference's, and what the new samples show beyond those and beyond chance."""
        if not removed.shape[1]:
            return self.removed_slopes
        rest = scaled - removed @ (self.removed_slopes / self.sd)
        rest, columns = (
            torch.cat([(table[rows] - table[rows].nanmean(dim=0)).nan_to_num() for rows in batches])
            for table in (rest, removed)
        )
        inverse = gram_inverse(columns)
        extra = inverse @ (columns.T @ rest)
        believed = 1 - settings.SLOPE_MARGIN * inverse.diag() / (extra.square().mean(dim=1) + 1e-30)
        return self.removed_slopes + believed.clamp_min(0)[:, None] * extra * self.sd

    def _effect(self, scaled: Tensor, *, is_alike: bool) -> tuple[Tensor, Tensor]:
        """One batch's shift, in SDs, and its gain."""
        middle = scaled.nanmedian(dim=0).values
        sizes = (scaled - middle).square().nanmean(dim=1, keepdim=True) + 1e-30
        scaled = middle.lerp(
            scaled, (settings.ODD_SAMPLE**2 * sizes.nanmedian() / sizes).clamp_max(1)
        )  # a spoilt one fades
        counts = (~scaled.isnan()).sum(dim=0).float()
        gap = scaled.nanmean(dim=0).nan_to_num()
        centred = (scaled - gap).nan_to_num()
        if self.count < 3 or not counts.any():  # nothing tells an effect from a sample
            return gap * 0, torch.ones_like(gap)
        unshown = self._unshown(centred) * (not is_alike)
        shown = (1 - self.axes.square() @ (self.variances * unshown)).clamp_min(min(self.outside, 1))
        gain = self._gain(centred / shown.sqrt(), counts, self._stretch(gap, counts > 0))
        overall = gain[counts > 0].median()
        doubt = unshown + 1 / len(scaled) + 1 / self.count
        errors = self.outside / overall**2 * (1 / counts.clamp_min(1e-9) + 1 / self.count)
        biology = self._biology(gap, errors, self.variances / overall**2, doubt, len(scaled), is_alike=is_alike)
        return (gap - biology * overall / gain) * (counts > 0), gain  # a gene's own gain is for its spread alone

    def _stretch(self, gap: Tensor, is_seen: Tensor) -> Tensor:
        """The log of how much wider the genes' levels range than the reference's, as far as the two agree."""
        level = self.kept_slopes[0, is_seen]
        covariance = torch.stack([level, level + (gap * self.sd)[is_seen]]).cov()
        agreement = covariance[0, 1] / covariance.diag().prod().sqrt()
        return (agreement.clamp_min(0) * (covariance[1, 1] / covariance[0, 0]).log() / 2).nan_to_num(0, 0, 0)

    def _gain(self, centred: Tensor, counts: Tensor, stretch: Tensor) -> Tensor:
        """From each gene's log SD over the reference's, shrunk to a trend, and its median to the levels' `stretch`."""
        squares = centred.square().sum(dim=0)
        is_known = (counts > 1) & (squares > 0)
        if is_known.sum() < 2:
            return (-stretch).exp().expand_as(counts)
        half_dof = (counts[is_known] - 1) / 2
        found = ((squares[is_known] / 2).log() - half_dof.digamma()) / 2
        errors = half_dof.polygamma(1) / 4 + 1 / (2 * self.count)
        mean = stretch.lerp(found.median(), 1 - 1 / (2 * half_dof.median() + 1))
        trend = trend_basis(self.kept_slopes[0, is_known])
        smooth = trend @ (gram_inverse(trend) @ (trend.T @ (found - found.mean())))
        rest = found - found.mean() - smooth
        errors = settings.HEAVY_TAILS * errors
        excess = (rest.var() - errors.mean()).clamp_min(0)
        share = excess / (excess + errors)
        believed = (1 - errors.mean() * trend.shape[1] / settings.OUTSIDE_DRAWS / (smooth.var() + 1e-30)).clamp_min(0)
        log_gain = -mean - believed * smooth - share * rest - 1.5 * share * errors
        return (-mean).repeat(len(counts)).masked_scatter_(is_known, log_gain).exp()

    def _unshown(self, centred: Tensor) -> Tensor:
        """U, as a share of the variance along each axis."""
        dof = len(centred) - 1
        if not dof or not len(self.variances):
            return torch.zeros_like(self.variances)
        ratios = (centred @ self.axes).square().sum(dim=0) / dof / self.variances
        ratios = ratios / ratios.median().clamp_min(1e-9)
        return (1 - ratios).clamp_min(0)

    def _biology(
        self, gap: Tensor, errors: Tensor, variances: Tensor, doubt: Tensor, samples: int, *, is_alike: bool
    ) -> Tensor:
        """The posterior mean of z, whose variances are `errors` outside the axes, and `variances * doubt` on them.

        That would draw one patient toward the average one. So on the axes, z keeps the variance that patients have.
        """
        level = normalize((self.kept_slopes[0] - self.kept_slopes[0].mean()) / self.sd, dim=0)
        columns = torch.cat([self.axes, self.batch_axes, level[:, None]], dim=1).double()
        gap, errors = gap.double(), errors.double()
        is_seen = errors < 1e6 * errors.min()
        free = max(1 - columns.shape[1] / int(is_seen.sum()), 1e-3)
        own = torch.zeros_like(gap)
        for _ in range(3):
            precision = 1 / (own + errors)
            inverse = torch.linalg.inv(
                (columns.T * precision) @ columns + 1e-9 * precision.max() * eye(len(columns.T), gap)
            )
            scores = inverse @ (columns.T @ (precision * gap))
            rest = gap - columns @ scores
            own = self.proneness * ((rest.square() / free - errors)[is_seen].mean()).clamp_min(0)

        spare = variances.new_zeros(self.batch_axes.shape[1] + 1)
        biology = torch.cat([variances * doubt, spare]).double()
        along = torch.cat([variances, spare]).double()
        broad = torch.ones_like(along) * along.mean().nan_to_num(1)
        broad[self.trend_terms : len(variances)] = 0
        grid = prior_grid(gap)
        b, t = (each.flatten()[:, None] for each in torch.meshgrid(grid if is_alike else grid[:1], grid, indexing="ij"))
        totals = inverse + torch.diag_embed(biology + b * along + t * broad)
        precisions = totals.inverse()
        weights = (-(precisions @ scores @ scores + totals.logdet()) / 2).softmax(dim=0)
        mean = torch.tensordot(weights, precisions, 1)
        solved, kept = mean @ scores, (biology * mean.diag()).clamp(1e-3, 1)
        whitened = precision * (rest + columns @ (inverse @ solved))  # the gap, times its inverse covariance
        return (columns @ (biology * solved / kept ** (0.5 / samples)) + errors * whitened).float()
