"""Pass over all rows of a matrix, in memory, on disk or in dask, for a fit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._design.coding import DesignMatrix
from .._design.design import Design
from .._matrix.genes import GeneMatch
from .._matrix.lazy import Lazy, read_ahead
from .._matrix.values import Matrix
from .._numerics import blocks
from .._numerics.layout import Layout
from .._numerics.threads import MAX_THREADS
from .._runtime.devices import DeviceChoice, plain_torch, to_device
from .._runtime.messages import progress
from . import dask
from .blocks import block_rows, each_block, row_sets


@dataclass
class Pass:
    work: Callable[[Tensor, Layout, DesignMatrix], Any]  # a dataclass, so that it can go to another device
    code: Callable[[Design, torch.device], DesignMatrix]  # with a part above 0 for the rows to leave out
    sparse: bool  # whether `work` takes stored values
    match: GeneMatch = field(default_factory=GeneMatch)

    def results(self, matrix: Matrix, design: Design, device: torch.device, sharers: int = 1) -> Iterator[Any]:
        """For a matrix in memory. They come in one order on any number of threads."""
        matrix, coded, missing = self.match.to_model(matrix), self.code(design, device), self.match.missing
        sparse = self.sparse and not len(missing)
        sets = row_sets(coded, block_rows(matrix, device, sparse=sparse, sharers=sharers))
        is_left_out = coded.part.cpu().numpy() > 0
        sets = [rows for rows in sets if not is_left_out[rows][0]]
        for wave in blocks.cut(len(sets), MAX_THREADS if device.type == "cpu" else 1):
            yield from each_block(self._work, matrix, coded, sets[wave], sparse=sparse, missing=missing)

    def _work(self, _: object, *block: Any) -> Any:
        return self.work(*block)

    @plain_torch()
    def __call__(self, matrix: Matrix, design: Design, device: torch.device, sharers: int) -> list[Any]:
        """As a worker's task."""
        return to_device(list(self.results(matrix, design, device, sharers)), "cpu")


def over_blocks(
    matrix: Matrix, design: Design, device: torch.device, choice: DeviceChoice, **parts: Any
) -> Iterator[Any]:
    """The results of a `Pass` of these `parts`, from dask's workers if they hold the matrix."""
    task = Pass(**parts)
    with progress("Fitting") as done:
        if dask.has_workers(matrix):
            for results, share in dask.mapped(task, matrix, design, choice):
                yield from to_device(results, device)
                done(share)
        elif device.type == "cuda" and not isinstance(matrix, Lazy):
            yield from task.results(matrix, design, device)
        else:
            for rows, values in read_ahead(matrix):
                yield from task.results(values, design[rows], device)
                done((rows.stop - rows.start) / matrix.shape[0])
