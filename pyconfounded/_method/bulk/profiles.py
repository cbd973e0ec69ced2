"""The logs as the bulk model reads them: some genes at a time, centred, with a weight for each value."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..._design.coding import DesignMatrix
from ..._numerics import blocks
from ..._numerics.pieces import by_columns, group_means, sum_over_columns
from .. import settings
from ..absent import absent_genes
from ..study import Study
from .on_off import OnOff


@dataclass
class Strip:
    genes: slice
    values: Tensor  # samples x genes; one with no weight is at its batch's mean
    weight: Tensor  # samples x genes, from 0 for a missing value to 1


@dataclass
class Profiles:
    logs: Tensor  # all samples x all genes
    batch: Tensor  # all samples, by the first key
    absent: list[tuple[Tensor, Tensor]]  # for a key: the samples' batches, and batches x genes that they lack
    genes: Tensor  # the positions of those that are corrected; the next five have a value for each
    level: Tensor  # the mean, when the gene is on
    two_states: Tensor  # the chance that it is off in some samples
    threshold: Tensor  # under which it is
    step: Tensor  # that lifts an off value to the on state
    lost_weight: Tensor  # of an off value
    ties: float  # 1 if samples often share a value, which the least move would turn into a constant for each batch
    design: DesignMatrix  # of the rows that a strip has, as is the next
    subject: Tensor
    rows: Tensor | None = None  # the samples that a strip has, if not all
    unit: Tensor | None = None  # the row that each of those is averaged into, if any share one

    @classmethod
    def of(cls, study: Study) -> "Profiles":
        logs = study.samples.logs
        design = study.samples.design
        genes = (~study.skipped | study.skipped.all()).nonzero()[:, 0]
        absent = [(batch, absent_genes(logs, batch, study.floor)[:, genes]) for batch in design.batch.T]
        zeros = logs.new_zeros(len(genes))
        floors = [study.floor(logs[rows]) for rows in blocks.row_blocks(logs.shape)]
        plain = cls(
            logs=logs,
            batch=design.batch[:, 0],
            absent=[(batch, lacking) for batch, lacking in absent if lacking.any()],
            genes=genes,
            level=zeros,
            two_states=zeros,
            threshold=zeros,
            step=zeros,
            lost_weight=zeros,
            ties=_ties(logs, torch.cat(floors)),
            design=design,
            subject=study.subject,
        )
        measured = by_columns(lambda part, at: OnOff.measure(*plain._weighted(part, at), plain.batch), logs, genes)
        states = OnOff(*measured)
        chance = states.chance()
        lifted = replace(
            plain,
            two_states=chance,
            threshold=states.threshold,
            step=chance * states.step,
            lost_weight=states.lost_weight(chance, torch.cat(floors).median()),
        )
        (level,) = by_columns(lifted._level, logs, genes)
        return replace(lifted, level=level)

    def _weighted(self, logs: Tensor, genes: slice) -> tuple[Tensor, Tensor]:
        """The centred values of all samples, with zeros for those that are missing, and their weights."""
        weight = (~logs.isnan()).float()
        for batch, lacking in self.absent:
            weight *= ~lacking[:, genes][batch]
        values = logs - self.level[genes]
        if self.two_states[genes].any():
            off = logs < self.threshold[genes]
            values += off * self.step[genes]
            weight *= 1 - off * self.lost_weight[genes]
        return values.masked_fill_(weight == 0, 0), weight

    def _level(self, logs: Tensor, genes: slice) -> tuple[Tensor]:
        values, weight = self._weighted(logs, genes)
        return ((values * weight).sum(dim=0) / weight.sum(dim=0).clamp_min(1e-9),)

    def _strip(self, logs: Tensor, genes: slice) -> Strip:
        values, weight = self._weighted(logs, genes)
        if weight.amin() < 1:
            means = group_means(values * weight, self.batch) / group_means(weight, self.batch).clamp_min(1e-9)
            values = torch.where(weight > 0, values, means[self.batch])
        if self.rows is not None:
            values = values[self.rows]
            weight = weight[self.rows]
        if self.unit is None:
            return Strip(genes, values, weight)
        shares = weight + 1e-6
        means = group_means(values * shares, self.unit) / group_means(shares, self.unit)
        totals = group_means(weight, self.unit) * self.unit.bincount()[:, None]
        return Strip(genes, means, totals.clamp_max(1))

    def strip(self, genes: slice) -> Strip:
        return self._strip(self.logs[:, self.genes[genes]], genes)

    def by_genes(self, work: Callable[[Strip], tuple[Tensor, ...]]) -> list[Tensor]:
        """The results of `work`, joined along their last axis."""
        return by_columns(lambda logs, genes: work(self._strip(logs, genes)), self.logs, self.genes)

    def summed(self, work: Callable[[Strip], Tensor]) -> Tensor:
        return sum_over_columns(lambda logs, genes: work(self._strip(logs, genes)), self.logs, self.genes)

    def along(self, direction: Tensor) -> Tensor:
        """Each sample's product with a vector of the genes."""
        return self.summed(lambda strip: strip.values @ direction[strip.genes])

    def only(self, chosen: Tensor) -> "Profiles":
        """The samples of a mask."""
        subject = self.subject[chosen].unique(return_inverse=True)[1]
        return replace(self, rows=chosen.nonzero()[:, 0], design=self.design[chosen], subject=subject)

    def units(self) -> Tensor:
        """A code for each sample, which repeats share: those of one material, in one batch and one protected state."""
        if int(self.subject.max()) + 1 == len(self.subject):
            return torch.arange(len(self.subject), device=self.subject.device)
        columns = [self.subject[:, None], self.design.batch, self.design.kept]
        return torch.cat([column.double() for column in columns], dim=1).unique(dim=0, return_inverse=True)[1]

    def without_repeats(self) -> "Profiles":
        """Repeats averaged. They share their material's response to the batch, so they tell little more than one."""
        unit = self.units()
        first = first_of_each(unit)
        if len(first) == len(unit):
            return self
        design = replace(self.design[first], removed=group_means(self.design.removed, unit))
        return replace(self, unit=unit, design=design, subject=self.subject[first])

    def bridges(self) -> Tensor:
        """Marks the samples whose material is in several batches."""
        pairs = torch.cat([self.subject[:, None], self.design.batch], dim=1).unique(dim=0)
        return (pairs[:, 0].bincount() > 1)[self.subject]

    def widened(self, table: Tensor) -> Tensor:
        """A table by corrected genes as one by all genes, with zeros for the others."""
        if len(self.genes) == self.logs.shape[1]:
            return table
        return table.new_zeros(len(table), self.logs.shape[1]).index_copy_(1, self.genes, table)


def _ties(logs: Tensor, floors: Tensor) -> float:
    """From how often a value above the floor equals the next sample's."""

    def counts(part: Tensor, _: slice) -> Tensor:
        above = (part > floors)[1:]
        return torch.stack([(above & (part[1:] == part[:-1])).sum(), above.sum()])

    tied, values = sum_over_columns(counts, logs).tolist()
    return min(tied / max(values, 1) / settings.COMMON_TIES, 1.0)


def first_of_each(codes: Tensor) -> Tensor:
    """The first position of each code, in the order of the codes."""
    ordered, order = codes.sort(stable=True)
    return order[ordered.diff(prepend=ordered[:1] - 1) > 0]
