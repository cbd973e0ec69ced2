"""What the bulk model and the cell model are fitted on, and what each gives back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from .._data.floors import Floor
from .._data.scale import Scale
from .._design.coding import DesignMatrix
from .._numerics import blocks
from .._numerics.layout import DENSE, Layout
from .._numerics.pieces import by_blocks
from .._options.options import Options
from .basis import Basis


@dataclass
class Samples:
    logs: Tensor  # with NaN where a value is missing
    design: DesignMatrix
    log_library_size: Tensor  # samples x 1 for counts, and else x 0
    layout: Layout = DENSE  # of the logs

    @classmethod
    def of(cls, values: Tensor, layout: Layout, design: DesignMatrix, scale: Scale) -> "Samples":
        logs = scale.to_log(values, layout, design.size_factors)
        return cls(logs, design, scale.log_library_size(values, layout), layout)

    def dense(self) -> "Samples":
        return replace(self, logs=self.layout.dense(self.logs), layout=DENSE)

    def __getitem__(self, rows: Tensor | slice) -> "Samples":
        return Samples(self.dense().logs[rows], self.design[rows], self.log_library_size[rows])


def combination_of(design: DesignMatrix, combinations: Tensor) -> Tensor:
    """Each sample's row of batches x keys. A new combination takes the one that agrees with it in the coarsest keys."""
    code = design.batch[:, 0]
    for key in design.batch.T[1:]:
        code = (code * (key.amax() + 1) + key).unique(return_inverse=True)[1]
    given = design.batch.new_zeros(int(code.amax()) + 1, design.batch.shape[1]).index_put_((code,), design.batch)
    weights = 0.5 ** torch.arange(given.shape[1], device=given.device)
    return ((given[:, None] == combinations) * weights).sum(dim=2).argmax(dim=1)[code]


Stream = Callable[[Callable[[Samples], Any]], Iterable[Any]]  # gives a function's result for each block, in order


@dataclass
class Study:
    """A sample of the data, in memory, and a way to pass over all of it."""

    design: DesignMatrix  # of the sample
    read: Callable[[Tensor | slice], Samples]  # rows of the sample, in any layout
    cheap_blocks: list[slice]  # of rows that are cheap to read, in that layout
    stream: Stream
    levels: list[list[str]]  # the batches of each key
    subject: Tensor  # samples: a code that only replicates of one material share
    labels: Tensor  # samples: a code for the cell type that the user gave, or -1
    skipped: Tensor  # genes: true for those that stay as they are
    floor: Floor
    keeps_totals: bool  # a sample's total is its depth, and no batch's effect
    options: Options
    generator: torch.Generator  # on the CPU, so that every device gets the same draws
    reference: int | None = None  # a batch of the first key

    def row_blocks(self) -> list[slice]:
        return blocks.row_blocks((len(self.design), len(self.skipped)))

    @cached_property
    def samples(self) -> Samples:
        """The whole sample, dense."""

        def read(rows: slice) -> tuple[Tensor, Tensor]:
            samples = self.read(rows).dense()
            return samples.logs, samples.log_library_size

        logs, log_library_size = by_blocks(read, self.row_blocks(), self.skipped)
        return Samples(logs, self.design, log_library_size)

    @property
    def embedding_genes(self) -> Tensor | None:
        """A mask, if the user gave one."""
        mask = self.options.mask_var
        return None if mask is None else torch.tensor(mask, device=self.skipped.device)


class Corrected(NamedTuple):
    logs: Tensor  # in the layout of the samples
    embedding: Tensor  # samples x dimensions
    support: Tensor  # samples


def adversary_losses(*tables: Tensor) -> dict[str, np.ndarray]:
    """From tables of steps x 3."""
    steps = np.vstack([np.zeros((0, 3), np.float32), *(table.cpu().numpy() for table in tables)])
    return dict(zip(("discriminator", "composition", "move"), steps.T, strict=True))


class Part(Protocol):
    """Corrects the batches of one fit or one adaptation."""

    @property
    def levels(self) -> list[list[str]]: ...

    @property
    def reference(self) -> int | None: ...

    @property
    def corrects(self) -> bool:
        """False if no gene changes."""

    @property
    def settles_zeros(self) -> bool:
        """Whether it decides which values are zero, so that rounding a count must not."""

    @property
    def basis(self) -> Basis: ...

    def losses(self) -> dict[str, np.ndarray]:
        """Of the steps of its fit, by name."""

    def __call__(self, samples: Samples, given: Tensor, *, genes: bool) -> Corrected:
        """`given` has the values before their logs were taken. Without `genes`, the logs may come back as they are."""
