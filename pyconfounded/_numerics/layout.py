"""Where the values of a block of samples lie: all of them, as a matrix, or the stored ones alone, as a vector.

Arithmetic on single values is the same for both. A layout gives the rest. Each row's result is the same whatever the
other rows are, and no sum's order is left to chance on a GPU.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from .entries import non_zero


class Dense:
    """The values are samples x genes."""

    def of_rows(self, per_row: Tensor) -> Tensor:
        return per_row[:, None]

    def of_genes(self, per_gene: Tensor) -> Tensor:
        return per_gene

    def row_sums(self, values: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """Without the missing values."""
        return values.nansum(dim=1, dtype=dtype)

    def gene_maxima(self, values: Tensor) -> Tensor:
        return values.amax(dim=0)

    def dense(self, values: Tensor) -> Tensor:
        return values

    def chosen(self, values: Tensor, genes: Tensor) -> Tensor:
        """Rows x these genes."""
        return values.index_select(1, genes)

    def stored(self, values: Tensor) -> tuple["Stored", Tensor]:
        """The values that aren't zero."""
        entries = non_zero(values)
        firsts = torch.arange(len(values) + 1, device=values.device) * values.shape[1]
        starts = torch.searchsorted(entries.place, firsts, out_int32=True)
        return Stored(starts, entries.column, values.shape[1]), entries.of(values)


@dataclass
class Stored:
    """The values are those of a CSR matrix, of fewer than 2^31."""

    starts: Tensor  # rows + 1, as int32
    gene: Tensor  # of each value, as int32
    genes: int

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def row(self) -> Tensor:
        return torch.repeat_interleave(self.starts.diff(), output_size=len(self.gene))

    def of_rows(self, per_row: Tensor) -> Tensor:
        return per_row.index_select(0, self.row)

    def of_genes(self, per_gene: Tensor) -> Tensor:
        return per_gene.index_select(0, self.gene)

    def row_sums(self, values: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        return torch.segment_reduce(values.nan_to_num().to(dtype), "sum", offsets=self.starts, unsafe=True)

    def least_positive(self, values: Tensor) -> Tensor:
        """Of each row; infinite where there is none. `values` holds no NaN."""
        positive = torch.threshold(values, 0, torch.inf)
        return torch.segment_reduce(positive, "min", offsets=self.starts, unsafe=True, initial=torch.inf)

    def gene_maxima(self, values: Tensor) -> Tensor:
        has_zero = self.gene.bincount(minlength=self.genes) < len(self)
        return torch.where(has_zero, 0, -torch.inf).scatter_reduce_(0, self.gene.long(), values, "amax")

    def times(self, values: Tensor, table: Tensor) -> Tensor:
        """The matrix times a genes x k table."""
        return embedding_bag(self.gene, table.contiguous(), self.starts[:-1], mode="sum", per_sample_weights=values)

    def cross(self, values: Tensor, table: Tensor) -> Tensor:
        """The transposed matrix times a rows x k table."""
        if not len(values):
            return table.new_zeros(self.genes, table.shape[1])
        if not values.is_cuda:
            by_gene = sp.csc_array((values.numpy(), self.gene.numpy(), self.starts.numpy()), (self.genes, len(self)))
            return torch.from_numpy(by_gene @ table.numpy())
        gene, order = self.gene.sort(stable=True)
        firsts = torch.arange(self.genes + 1, dtype=torch.int32, device=gene.device)
        transposed = Stored(torch.searchsorted(gene, firsts, out_int32=True), self.row[order], len(self))
        return transposed.times(values[order], table)

    def among(self, genes: Tensor) -> "Stored":
        """With only these genes, in their order, and a last one that stands for all others."""
        places = self.gene.new_full((self.genes,), len(genes))
        places[genes] = torch.arange(len(genes), dtype=places.dtype, device=places.device)
        return self._with(self.of_genes(places), len(genes) + 1)

    def without_others(self) -> "Stored":
        """After `among`, for tables of the chosen genes. The others read the last one's entries, and need a mask."""
        return self._with(self.gene.clamp_max(self.genes - 2), self.genes - 1)

    def by_group(self, group: Tensor, groups: int) -> "Stored":
        """With genes of their own for each group of rows, as in a flat groups x genes table."""
        return self._with(self.of_rows(group.int() * self.genes).add_(self.gene), groups * self.genes)

    def _with(self, gene: Tensor, genes: int) -> "Stored":
        other = replace(self, gene=gene, genes=genes)
        vars(other)["row"] = self.row
        return other

    def places(self) -> Tensor:
        """Of the values, in the flat matrix."""
        return self.row.long().mul_(self.genes).add_(self.gene)

    def dense(self, values: Tensor) -> Tensor:
        if not values.is_cuda and values.dtype == torch.float32:
            stored = values.numpy(), self.gene.numpy(), self.starts.numpy()
            return torch.from_numpy(sp.csr_array(stored, (len(self), self.genes)).toarray())
        return values.new_zeros(len(self) * self.genes).scatter_(0, self.places(), values).view(-1, self.genes)

    def chosen(self, values: Tensor, genes: Tensor) -> Tensor:
        return self.among(genes).dense(values)[:, :-1]

    def stored(self, values: Tensor) -> tuple["Stored", Tensor]:
        return self, values


Layout = Dense | Stored
DENSE = Dense()
