"""Apply a model to a matrix."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._design.coding import DesignMatrix
from .._design.design import Design
from .._matrix.genes import GeneMatch
from .._matrix.lazy import Lazy, stream_blocks
from .._matrix.upload import Rows
from .._matrix.values import Matrix
from .._model import Model
from .._numerics.layout import Layout
from .._runtime.devices import DeviceChoice, plain_torch
from .._runtime.messages import progress
from . import dask
from .blocks import block_rows, each_block, row_sets, shrinking
from .output import Collector, Output


@dataclass
class Job:
    """A model, on the device to work on, with the data to correct. With `genes=False`, it gives the embedding alone."""

    model: Model
    matrix: Matrix
    design: Design
    match: GeneMatch = field(default_factory=GeneMatch)
    genes: bool = True
    device: DeviceChoice = field(default_factory=DeviceChoice)  # for dask's workers
    sharers: int = 1  # jobs that may use a GPU at once

    def __getitem__(self, rows: Rows) -> "Job":
        return replace(self, matrix=self.matrix[rows], design=self.design[rows])

    @property
    def _activity(self) -> str:
        return "Correcting" if self.genes else "Embedding"

    def run(self) -> Output:
        """The whole output, in memory."""
        return Output.stacked(list(self.stream())) if isinstance(self.matrix, Lazy) else self.collect().output()

    def stream(self) -> Iterator[Output]:
        """A bounded block of rows at a time. The next is corrected while the caller writes one."""
        self.model.check(self.design)
        with progress(self._activity) as done, ThreadPoolExecutor(1) as thread:
            if dask.has_workers(self.matrix):
                for output, share in dask.mapped(self._task(), self.matrix, self.design, self.device):
                    yield output
                    done(share)
                return
            running = []
            for part in stream_blocks(self.matrix):
                running.append(thread.submit(copy_context().run, self[part].collect))
                if len(running) > 1:
                    yield running.pop(0).result().output()
                done((part.stop - part.start) / self.matrix.shape[0])
            yield running.pop().result().output()

    def lazy_genes(self) -> Any:
        """The corrected genes of a dask array, as another."""
        self.model.check(self.design)
        dtype = self.model.scale.dtype(self.matrix)
        return dask.lazy_genes(self._task(), self.matrix.source, self.design, self.device, dtype)

    def _task(self) -> "_Task":
        return _Task(self.model, self.match, self.genes)

    def collect(self) -> Collector:
        """Correct a matrix in memory, on all cores."""
        self.model.check_values(self.matrix)
        matrix = self.match.to_model(self.matrix)
        sparse = self.model.is_sparse and not len(self.match.missing)
        size = block_rows(matrix, self.model.skipped.device, sparse=sparse, sharers=self.sharers)
        with plain_torch():
            attempt = partial(self._in_blocks, matrix, self.model.code(self.design), sparse=sparse)
            return shrinking(attempt, min(size, matrix.shape[0]))

    def _in_blocks(self, matrix: Matrix, design: DesignMatrix, size: int, *, sparse: bool) -> Collector:
        pieces = Collector(self.model, self.matrix, matrix, self.match, genes=self.genes, sparse=sparse)
        with progress(self._activity) as done:

            def correct(rows: Rows, values: Tensor, layout: Layout, own: DesignMatrix) -> None:
                pieces.add(rows, values, layout, self.model(values, own, genes=self.genes, layout=layout))
                done(len(own) / len(design))

            each_block(correct, matrix, design, row_sets(design, size), sparse=sparse, missing=self.match.missing)
        return pieces


@dataclass
class _Task:
    """A job, less its data, for dask's workers."""

    model: Model
    match: GeneMatch
    genes: bool

    def __call__(self, matrix: Matrix, design: Design, _: torch.device, sharers: int) -> Output:
        return Job(self.model, matrix, design, self.match, self.genes, sharers=sharers).run()
