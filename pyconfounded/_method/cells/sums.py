"""All that the genes' terms are fitted from: sums over all cells, by batch and soft cluster."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..._numerics.indicators import Indicators
from ..._numerics.layout import Stored
from ..absent import is_absent
from .runs import Runs


@dataclass
class Sums:
    """The features are what a gene may follow inside a cluster: its groups, the state and the other columns."""

    batches: Tensor  # the codes of those that the next four have a row for
    cells: Tensor  # x clusters
    molecule: Tensor  # x clusters: of each cell's least positive value, which stands for one molecule
    features: Tensor  # x clusters x features
    missing: Tensor  # x genes
    values: Tensor  # genes x those batches x clusters
    squares: Tensor  # genes
    products: Tensor  # features x genes
    gram: Tensor  # features x features

    @classmethod
    def of(
        cls,
        values: Tensor,
        layout: Stored,
        members: Tensor,
        groups: Indicators,
        features: Tensor,
        batch: Tensor,
        *,
        molecule: float | None,
        wild: float,
    ) -> "Sums":
        """From one block of cells. `values` is overwritten.

        Values with a floor have a usual `molecule`. Cells weigh as their precision does, up to twice the usual one.
        One whose total is past `wild` fades.
        """
        is_missing = values.isnan().float() if values.sum().isnan() else None
        values.nan_to_num_()
        least = layout.least_positive(values)[:, None]
        weight = torch.ones_like(least)
        if molecule is not None:
            fading = (wild / layout.row_sums(values)).clamp_max(1)
            values *= layout.of_rows(fading)
            weight = 2 * molecule / (least + molecule) * fading[:, None]
        weight = weight.clamp_min(1e-6)  # an empty cell has no least value
        members = members * weight
        weighted = features * weight
        codes, order = batch.sort(stable=True)
        batches, group = batch.unique(return_inverse=True)
        runs = Runs(codes)
        by_batch = layout.by_group(group, len(batches))
        missing = values.new_zeros(by_batch.genes) if is_missing is None else by_batch.cross(is_missing, weight)
        in_groups, ones = groups.stored()
        group_sums = in_groups.by_group(group, len(batches)).cross(ones, members)
        mixed = in_groups.cross(ones, weighted)
        group_sums = group_sums.view(len(batches), groups.columns, members.shape[1]).mT
        gram = [[groups.cross(in_groups, ones, weight[:, 0]), mixed], [mixed.T, weighted.T @ features]]
        return cls(
            batches=batches,
            cells=runs.sums(members[order]),
            values=by_batch.cross(values, members).view(len(batches), layout.genes, -1).transpose(0, 1),
            molecule=runs.sums((members * least.nan_to_num(posinf=0))[order]) * (molecule is not None),
            features=torch.cat([group_sums, runs.cross(members[order], features[order])], dim=2),
            missing=missing.view(len(batches), -1),
            products=torch.cat([groups.cross(layout, values, weight[:, 0]), layout.cross(values, weighted).T]),
            gram=torch.cat([torch.cat(row, dim=1) for row in gram]),
            squares=layout.cross(values.square_(), weight)[:, 0],
        )

    @classmethod
    def total(cls, blocks: Iterable["Sums"], batches: int) -> "Sums":
        by_batch = ("cells", "molecule", "features", "missing")
        pooled = ("squares", "products", "gram")
        totals: dict[str, Tensor] = {}
        for block in blocks:
            for name in by_batch:
                part = getattr(block, name)
                if name not in totals:
                    totals[name] = part.new_zeros(batches, *part.shape[1:])
                totals[name].index_add_(0, block.batches, part)
            if "values" not in totals:
                totals["values"] = block.values.new_zeros(batches, *block.values[:, 0].shape)
            totals["values"].index_add_(0, block.batches, block.values.transpose(0, 1))
            for name in pooled:
                totals[name] = totals.get(name, 0) + getattr(block, name).double()
        totals["values"] = totals["values"].transpose(0, 1).contiguous()
        return cls(batches=torch.arange(batches, device=totals["cells"].device), **totals)

    @property
    def observed(self) -> Tensor:
        """Batches x genes: the share of the cells that have a value."""
        return (1 - self.missing / self.cells.sum(dim=1, keepdim=True)).clamp(0, 1)

    @property
    def has_molecules(self) -> bool:
        return bool(self.molecule.any())

    def absent(self) -> Tensor:
        """Batches x genes: true where a batch has no molecule of a gene, though its clusters call for several."""
        level = self.values.sum(dim=1).T / (self.cells.sum(dim=0)[:, None] + 1e-6)
        molecule = self.molecule.sum(dim=1, keepdim=True) / self.cells.sum(dim=1, keepdim=True)
        due = self.cells @ level * self.observed / molecule
        return is_absent(self.values.sum(dim=2).T, due) & self.has_molecules

    def slopes(self) -> tuple[Tensor, Tensor]:
        """Features x genes, inside batches and clusters; and each feature's variance factor."""
        features = self.features.flatten(0, 1)
        means = features / (self.cells.flatten()[:, None] + 1e-6)
        gram = self.gram - means.T.double() @ features.double()
        variances, directions = torch.linalg.eigh(gram)
        known = variances > 1e-4 * self.gram.diag().amax()
        inverse = (directions[:, known] / variances[known]) @ directions[:, known].T
        return (inverse @ (self.products - (self.values.flatten(1) @ means).T)).float(), inverse.diag().float()

    def offsets(self) -> Tensor:
        """Batches x clusters x features: how far a batch's cells lie from all the cluster's."""
        pooled = self.features.sum(dim=0) / (self.cells.sum(dim=0)[:, None] + 1e-6)
        return (self.features - self.cells[..., None] * pooled) / (self.cells[..., None] + 1e-3)
