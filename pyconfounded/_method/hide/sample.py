"""The values that a decoder is fitted on, read a few genes at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..._numerics.pieces import by_columns


@dataclass
class Strip:
    genes: slice
    values: Tensor  # zero where they are missing
    observed: Tensor | None  # None if all are
    mask: Tensor  # 1 for the values that have a level


@dataclass
class Sample:
    values: Tensor
    zeros_special: bool  # a zero means that the gene was not detected
    complete: bool

    def by_genes(self, work: Callable[[Strip], tuple[Tensor, ...]]) -> list[Tensor]:
        """The results of `work`, joined along their last axis."""

        def strip(values: Tensor, genes: slice) -> tuple[Tensor, ...]:
            observed = None if self.complete else (~values.isnan()).float()
            values = values if self.complete else values.nan_to_num()
            if self.zeros_special:
                return work(Strip(genes, values, observed, values.sign().abs_()))
            return work(Strip(genes, values, observed, torch.ones_like(values) if observed is None else observed))

        return by_columns(strip, self.values)
