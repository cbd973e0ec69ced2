"""The genes' correction, and its fit from the sums. For a cell of batch b, on the linear scale:

    x' = x own_share[b] / rate[b] / exp(removed @ slopes)

own_share is the part of the cell's clusters' mean that is not ambient. The cell then gets its total back, times its
batch's factor. So no zero is filled, and none is made. Values without a floor lose log(rate) and the slopes' part.
"""

from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._numerics import blocks
from ..._numerics.entries import kernels_for
from ..._numerics.layout import Stored
from ..._numerics.linalg import LANES
from ..._numerics.pieces import by_rows, by_strips, tiled_product
from ..._numerics.threads import each
from .. import settings
from ..target import Target
from .capture import Capture, Estimates, Means, additive_shifts
from .shrinkage import shrunk_ambient, shrunk_rates, without_composition
from .sums import Sums


@dataclass
class GeneTerms:
    """Of one kind of feature."""

    genes: Tensor  # their positions
    changes: Tensor  # batches: false for those whose genes all stay
    log_rate: Tensor  # batches x genes
    removed_slopes: Tensor  # removed columns x genes
    log_total: Tensor | None = None  # batches; this and the next three are for values with a floor
    ambient: Tensor | None = None  # batches x genes, in the units of `level`
    level: Tensor | None = None  # clusters x genes
    dilution: Tensor | None = None  # batches x clusters
    least_own: float = 0.05  # of a value stays, however much of it is ambient

    @classmethod
    def of(cls, genes: Tensor, **terms: Any) -> "GeneTerms":
        tables = [terms.get(name) for name in ("log_rate", "ambient", "log_total")]
        changes = torch.stack([table.view(len(table), -1).any(dim=1) for table in tables if table is not None])
        return cls(genes, changes.any(dim=0) | terms["removed_slopes"].any(), **terms)

    def shifted(self, logs: Tensor, removed: Tensor, batch: Tensor) -> Tensor:
        """For cells x all genes, without a floor."""
        shifts = self.log_rate.index_select(0, batch) + tiled_product(removed, self.removed_slopes)
        return logs.index_copy(1, self.genes, logs.index_select(1, self.genes).sub_(shifts))

    def divided(self, logs: Tensor, layout: Stored, members: Tensor, removed: Tensor, batch: Tensor) -> Tensor:
        """For the stored values of all genes, with a floor."""
        assert self.log_total is not None
        own = layout.among(self.genes)
        is_own = own.gene < len(self.genes)
        own = own.without_others()
        by_batch = own.by_group(batch, len(self.log_rate))
        log_rate = by_batch.of_genes(self.log_rate.view(-1))
        given = logs.clamp_min(0).expm1_().mul_(is_own)
        linear = given / log_rate.exp()
        for column, slopes in zip(removed.T, self.removed_slopes, strict=True):
            linear /= (own.of_rows(column) * own.of_genes(slopes)).exp_()
        if self.ambient is not None and self.level is not None and self.dilution is not None:
            ambient = by_batch.of_genes(self.ambient.view(-1)).div_(log_rate.exp_())
            dilution = self.dilution.index_select(0, batch)
            linear *= _own_share(ambient, own, members, self.level, dilution, self.least_own)
        total = own.row_sums(given) * (-self.log_total[batch]).exp()
        corrected = linear.mul_(own.of_rows(total / own.row_sums(linear).clamp_min(1e-30))).log1p_()
        return torch.where(is_own & own.of_rows(self.changes[batch]), corrected, logs)


def _own_share(
    ambient: Tensor, layout: Stored, members: Tensor, level: Tensor, dilution: Tensor, least: float
) -> Tensor:
    """For each value, over the cell's clusters: level / (level + dilution ambient), and `least` or more."""
    if kernels := kernels_for(ambient):
        tables = (
            pad(table, (0, -len(level) % LANES), value=fill)
            for table, fill in ((members, 0), (level.T, 1), (dilution, 0))
        )
        return kernels.own_share(ambient, layout.row, layout.gene, *tables, ambient.new_tensor([least]))
    shares = torch.zeros_like(ambient)
    for member, levels, diluted in zip(members.T, level, dilution.T, strict=True):
        own = layout.of_genes(levels)
        shares.addcmul_(layout.of_rows(member), (own / own.addcmul(layout.of_rows(diluted), ambient)).clamp_min_(least))
    return shares


@dataclass
class GeneFit:
    """What the fit of each kind of feature shares."""

    sums: Sums
    target: Target
    strata: list[Tensor]  # the batches of each protected group that holds whole ones; each has levels of its own
    factors: Tensor
    is_reference: Tensor
    belief: float  # from 0 to 1, that the state shows any effect
    strength: float
    removed_columns: int  # the last of the features

    def __post_init__(self) -> None:
        self.slopes, self.slope_errors = self.sums.slopes()
        self.offsets = self.sums.offsets()
        self.observed = self.sums.observed
        self.has_gaps = bool(self.sums.missing.any())
        cells = self.sums.cells.sum(dim=1) @ self.observed + 1e-6
        self.profile = self.sums.values.sum(dim=(1, 2)) / cells
        inverse = 1 / (self.sums.cells.flatten() + 1e-3)
        explained = by_rows(lambda part: part.square() @ inverse, self.sums.values.flatten(1))
        self.variance = ((self.sums.squares - explained).float() / cells).clamp_min(1e-30)

    def _strips(self, columns: Tensor, batches: Tensor) -> list[slice]:
        values = blocks.STREAM_VALUES if columns.is_cuda else blocks.PIECE_VALUES // 2
        return blocks.cut(len(columns), max(values // (len(batches) * self.sums.cells.shape[1]) // 32 * 32, 32))

    def _table(self, batches: Tensor, columns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Batches x clusters x genes: the means, their cells, and what the slopes give for their offsets."""
        cells = self.sums.cells[batches, :, None]
        if self.has_gaps:
            cells = cells * self.observed[batches[:, None], columns][:, None]
        values = self.sums.values.index_select(0, columns).index_select(1, batches).permute(1, 2, 0).contiguous()
        return values.mul_((cells > 0) / (cells + 1e-6)), cells, self.offsets[batches] @ self.slopes[:, columns]

    def _means(self, batches: Tensor, columns: Tensor) -> Means:
        values, cells, tilt = self._table(batches, columns)
        profile = self.profile[columns] + 1e-20
        usual = self.sums.molecule.sum() / self.sums.cells.sum()
        molecule = ((self.sums.molecule[batches] + usual) / (self.sums.cells[batches] + 1))[..., None]
        batch_molecule = (self.sums.molecule[batches].sum(dim=1) + usual) / (self.sums.cells[batches].sum(dim=1) + 1)
        return Means(
            values=values,
            cells=cells,
            tilt=tilt.div_(profile).clamp_(-1, 1).exp_(),
            dispersion=molecule + (self.variance[columns] / profile - usual).clamp_min(0),
            dilution=molecule / (batch_molecule[:, None, None] + 1e-20),
        )

    def _removed_slopes(self, columns: Tensor) -> Tensor:
        first = len(self.slopes) - self.removed_columns
        slopes = self.slopes[first:, columns]
        errors = self.slope_errors[first:, None] * self.variance[columns] + 1e-30
        return slopes * (1 - 1 / (slopes.square() / errors).mean(dim=1, keepdim=True)).clamp_min(0)

    def _shrunk(self, log_rates: Tensor, errors: Tensor) -> Tensor:
        shrunk = shrunk_rates(log_rates, errors, mix=self.target.mix, factors=self.factors, strength=self.strength)
        return shrunk * self.target.moves[:, None] * self.belief

    def shifts(self, genes: Tensor, columns: Tensor) -> GeneTerms:
        """For values without a floor. `columns` are the places of `genes` in the sums."""
        sd = (self.variance[columns] + self.variance[columns].median() / 100).sqrt()
        shift = sd.new_zeros(len(self.observed), len(columns))
        error = torch.ones_like(shift)
        for batches in self.strata:

            def estimate(strip: slice, batches: Tensor = batches) -> tuple[Tensor, Tensor]:
                values, cells, tilt = self._table(batches, columns[strip])
                return additive_shifts((values - tilt) / sd[strip], cells.expand_as(values))

            shift[batches], error[batches] = by_strips(estimate, self._strips(columns, batches), columns)
        return GeneTerms.of(
            genes, log_rate=self._shrunk(shift, error) * sd, removed_slopes=self._removed_slopes(columns)
        )

    def rates(self, genes: Tensor, columns: Tensor, *, keeps_totals: bool) -> GeneTerms:
        """For values with a floor."""
        log_rate = self.profile.new_zeros(len(self.observed), len(columns))
        error = torch.ones_like(log_rate)
        ambient = torch.zeros_like(log_rate)
        level = self.profile.new_zeros(self.sums.cells.shape[1], len(columns))
        dilution = torch.ones_like(self.sums.cells)
        log_total = torch.zeros_like(log_rate[:, 0])
        profile = self.profile[columns]
        for batches in self.strata:
            cells = self.sums.cells[batches]
            totals = self._totals(batches, columns)
            log_total[batches] = additive_shifts(totals.log()[..., None], cells[..., None])[0][:, 0]
            well_seen = columns[profile.topk(min(settings.SHARED_GENES, len(columns))).indices]
            strips = [well_seen[strip] for strip in self._strips(well_seen, batches)]
            capture = Capture.fit(each(partial(self._means, batches), strips, columns.device), size=totals[..., None])
            found = self._estimates(capture, batches, columns, ambient[batches])
            for _ in range(2):  # its estimate is linear about the last one
                ambient[batches] = self.target.moves[batches, None] * shrunk_ambient(
                    found.ambient_score, found.ambient_information, profile, self.is_reference[batches], cells
                )
                if not ambient[batches].any():
                    break
                found = self._estimates(capture, batches, columns, ambient[batches])
            log_rate[batches] = without_composition(
                found.log_rate, found.error, level=found.level, cells=cells, strength=self.strength
            )
            error[batches] = found.error
            dilution[batches] = (self._means(batches, columns[:1]).dilution / capture.size)[..., 0]
            level += found.level * (cells.sum(dim=0) / (self.sums.cells.sum(dim=0) + 1e-20))[:, None]
        log_total = self.target.contrast @ log_total
        log_total *= (1 - (settings.LEAST_TOTAL / log_total).square()).clamp_min(0) * (not keeps_totals)
        return GeneTerms.of(
            genes,
            log_rate=self._shrunk(log_rate, error),
            removed_slopes=(self._removed_slopes(columns) / (profile + 1e-20)).clamp(-1, 1),
            log_total=log_total,
            ambient=ambient if ambient.any() else None,
            level=level + 1e-20,
            dilution=dilution,
        )

    def _totals(self, batches: Tensor, columns: Tensor) -> Tensor:
        """Batches x clusters: the mean total, over that of all batches in the same genes."""

        def totals(strip: slice) -> Tensor:
            values, cells, _ = self._table(batches, columns[strip])
            pooled = (values * cells).sum(dim=0) / (cells.sum(dim=0) + 1e-6)
            return torch.stack([(values * cells).sum(dim=2), (pooled * cells).sum(dim=2)])

        own, due = reduce(torch.add, each(totals, self._strips(columns, batches), columns.device))
        prior = 0.01 * due.sum() / self.sums.cells[batches].sum() + 1e-20
        return (own + prior) / (due + prior)

    def _estimates(self, capture: Capture, batches: Tensor, columns: Tensor, ambient: Tensor) -> Estimates:
        def estimate(strip: slice) -> Estimates:
            return capture.estimates(self._means(batches, columns[strip]), ambient[:, strip])

        return Estimates(*by_strips(estimate, self._strips(columns, batches), columns))
