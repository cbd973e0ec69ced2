"""What the cell model knows about samples besides their genes."""

from dataclasses import dataclass, fields
from functools import cached_property

import torch
from torch import Tensor

from ..._numerics.linalg import eye, gram_inverse
from ..._numerics.pieces import run_sums
from ..target import Target


@dataclass
class Rows:
    """Samples sorted by batch code, so that each batch is one slice."""

    batch: Tensor
    groups: Tensor  # one-hot protected groups, which never share a cluster
    kept: Tensor  # further protected columns, which enter linearly
    removed: Tensor  # continuous confounders
    depth: Tensor  # for counts, a column that the genes may follow but the latent may not
    keys: Tensor  # a hash of each row's content, for the random draws

    def __getitem__(self, index: Tensor | slice) -> "Rows":
        return Rows(*(column[index] for column in self.columns()))

    def columns(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)]

    @property
    def protected(self) -> Tensor:
        return torch.cat([self.groups, self.kept], 1)

    @cached_property
    def slices(self) -> list[tuple[int, slice]]:
        """Each batch code that is present, with its rows. It is kept, as a GPU has to wait for it."""
        codes, sizes = self.batch.unique_consecutive(return_counts=True)
        ends = sizes.cumsum(0).tolist()
        return list(zip(codes.tolist(), map(slice, [0, *ends], ends), strict=False))

    def sizes(self) -> Tensor:
        return self._sizes

    @cached_property
    def _sizes(self) -> Tensor:
        return self.batch.bincount().float()

    @cached_property
    def _starts(self) -> Tensor:
        return self.batch.new_tensor([part.start for _, part in self.slices])

    def own(self, table: Tensor) -> Tensor:
        """Each sample's row of a table by batch. Indexing is several times as slow."""
        return table.index_select(0, self.batch)

    def sums(self, values: Tensor) -> Tensor:
        return run_sums(values, self._starts) if values.shape[1] else values.new_empty(len(self._starts), 0)

    def means(self, values: Tensor) -> Tensor:
        return self.sums(values) / self.sizes()[:, None]

    def centred(self, values: Tensor) -> Tensor:
        means = self.own(self.means(values))
        return torch.sub(values, means, out=means)

    def times(self, values: Tensor, matrices: Tensor) -> Tensor:
        """Each row times the matrix of its own batch."""
        return torch.cat([values[part] @ matrices[code] for code, part in self.slices])

    def cross(self, left: Tensor, right: Tensor) -> Tensor:
        """`left.T @ right` within each batch."""
        return torch.stack([left[part].T @ right[part] for _, part in self.slices])


def target_of(rows: Rows, reference: int | None, component: Tensor | None = None) -> Target:
    """The reference, or the average batch of each protected group that the batches are nested in.

    `component` codes the sets of batches that are aligned among themselves alone.
    """
    sizes = rows.sizes()
    component = torch.zeros_like(sizes).long() if component is None else component
    within = rows.centred(rows.protected).double()
    variances, directions = torch.linalg.eigh(within.T @ within)
    nested = rows.means(rows.protected) @ directions[:, variances < 1e-4].float()
    design = torch.cat([torch.nn.functional.one_hot(component), nested], 1)
    mix = design @ gram_inverse(design * sizes.sqrt()[:, None]) @ design.T * sizes
    if reference is not None:
        mix = torch.where((component == component[reference])[:, None], eye(len(sizes), sizes)[reference], mix)
    return Target(mix, reference)
