"""The genes' correction, and its fit from the sums. For a cell of batch b, on the linear scale:

    x' = x own_share[b] / rate[b] / exp(removed @ slopes)

own_share is the part of the cell's clusters' mean that is not ambient. The cell then gets its total back, times its
batch's factor. So no zero is filled, and none is made. Values without a floor lose log(rate) and the slopes' part.
"""

from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from ..._numerics import blocks
from ..._numerics.pieces import by_strips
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
    log_rate: Tensor  # batches x genes
    removed_slopes: Tensor  # removed columns x genes
    log_total: Tensor | None = None  # batches; this and the next three are for values with a floor
    ambient: Tensor | None = None  # batches x genes, in the units of `level`
    level: Tensor | None = None  # clusters x genes
    dilution: Tensor | None = None  # batches x clusters

    @property
    def changes(self) -> Tensor:
        """Batches: false for those whose genes all stay."""
        tables = [self.log_rate, self.ambient, None if self.log_total is None else self.log_total[:, None]]
        changes = torch.stack([table.any(dim=1) for table in tables if table is not None]).any(dim=0)
        return changes | self.removed_slopes.any()

    def __call__(self, logs: Tensor, members: Tensor, removed: Tensor, batch: int) -> Tensor:
        """For cells of one batch. `logs` is cells x these genes."""
        log_rate = self.log_rate[batch] + removed @ self.removed_slopes if removed.shape[1] else self.log_rate[batch]
        if self.log_total is None:
            return logs - log_rate
        given = logs.clamp_min(0).expm1_()
        linear = given * (-log_rate).exp()
        if self.ambient is not None and self.level is not None and self.dilution is not None:
            own = self.level * self.log_rate[batch].exp()
            linear *= members @ (own / (own + self.dilution[batch, :, None] * self.ambient[batch])).clamp_min(0.05)
        total = given.nansum(dim=1, keepdim=True) * (-self.log_total[batch]).exp()
        return linear.mul_(total / linear.nansum(dim=1, keepdim=True).clamp_min(1e-30)).log1p_()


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
        cells = self.sums.cells.sum(dim=1) @ self.observed + 1e-6
        self.profile = self.sums.values.sum(dim=(0, 1)) / cells
        counts = self.sums.cells[..., None] + 1e-3
        explained = sum(
            (part.square() / count).sum(dim=0) for part, count in zip(self.sums.values, counts, strict=True)
        )
        self.variance = ((self.sums.squares - explained).float() / cells).clamp_min(1e-30)

    def _strips(self, columns: Tensor, batches: Tensor) -> list[slice]:
        return blocks.row_blocks((len(columns), self.sums.cells[batches].numel()), blocks.PIECE_VALUES)

    def _table(self, batches: Tensor, columns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Batches x clusters x genes: the means, their cells, and what the slopes give for their offsets."""
        cells = self.sums.cells[batches, :, None] * self.observed[batches[:, None], columns][:, None]
        values = self.sums.values.index_select(2, columns).index_select(0, batches) / (cells + 1e-6)
        return values * (cells > 0), cells, self.offsets[batches] @ self.slopes[:, columns]

    def _means(self, batches: Tensor, columns: Tensor) -> Means:
        values, cells, tilt = self._table(batches, columns)
        profile = self.profile[columns] + 1e-20
        usual = self.sums.molecule.sum() / self.sums.cells.sum()
        molecule = ((self.sums.molecule[batches] + usual) / (self.sums.cells[batches] + 1))[..., None]
        batch_molecule = (self.sums.molecule[batches].sum(dim=1) + usual) / (self.sums.cells[batches].sum(dim=1) + 1)
        return Means(
            values=values,
            cells=cells,
            tilt=(tilt / profile).clamp(-1, 1).exp(),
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
                return additive_shifts((values - tilt) / sd[strip], cells)

            shift[batches], error[batches] = by_strips(estimate, self._strips(columns, batches), columns)
        return GeneTerms(genes, log_rate=self._shrunk(shift, error) * sd, removed_slopes=self._removed_slopes(columns))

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
            totals = self._totals(batches, columns)
            log_total[batches] = additive_shifts(totals.log()[..., None], self.sums.cells[batches, :, None])[0][:, 0]
            well_seen = self._means(batches, columns[profile.topk(min(settings.SHARED_GENES, len(columns))).indices])
            capture = Capture.fit(well_seen, size=totals[..., None])
            found = self._estimates(capture, batches, columns, ambient[batches])
            for _ in range(2):  # its estimate is linear about the last one
                ambient[batches] = self.target.moves[batches, None] * shrunk_ambient(
                    found.ambient_score, found.ambient_information, profile, self.is_reference[batches]
                )
                if not ambient[batches].any():
                    break
                found = self._estimates(capture, batches, columns, ambient[batches])
            cells = self.sums.cells[batches]
            log_rate[batches] = without_composition(
                found.log_rate, found.error, level=found.level, cells=cells, strength=self.strength
            )
            error[batches] = found.error
            dilution[batches] = (well_seen.dilution / capture.size)[..., 0]
            level += found.level * (cells.sum(dim=0) / (self.sums.cells.sum(dim=0) + 1e-20))[:, None]
        log_total = self.target.contrast @ log_total
        log_total *= (1 - (settings.LEAST_TOTAL / log_total).square()).clamp_min(0) * (not keeps_totals)
        return GeneTerms(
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
