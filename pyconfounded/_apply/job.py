"""Apply a model to a matrix."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from .._core import profile
from .._core.coding import DesignMatrix
from .._core.design import Design
from .._core.devices import plain_torch
from .._core.genes import GeneMatch
from .._core.lazy import Lazy, stream_blocks
from .._core.matrix import Matrix
from .._core.messages import progress
from .._core.model import Model
from .blocks import block_rows, each_block, sorted_blocks
from .output import Collector, Output


@dataclass
class Job:
    """A model with the data to correct. With `genes=False`, it gives the embedding alone."""

    model: Model
    matrix: Matrix
    design: Design
    match: GeneMatch = field(default_factory=GeneMatch)
    genes: bool = True
    sharers: int = 1  # jobs that may use a GPU at once

    def __getitem__(self, rows: slice) -> "Job":
        return replace(self, matrix=self.matrix[rows], design=self.design[rows])

    @property
    def _activity(self) -> str:
        return "Correcting" if self.genes else "Embedding"

    def run(self) -> Output:
        """The whole output, in memory."""
        return Output.stacked(list(self.stream())) if isinstance(self.matrix, Lazy) else self.collect().output()

    def stream(self) -> Iterator[Output]:
        """A bounded block of rows at a time. The next is corrected while the caller writes one."""
        self.model.code(self.design)
        with progress(self._activity) as done, ThreadPoolExecutor(1) as thread:
            running = []
            for part in stream_blocks(self.matrix):
                running.append(thread.submit(copy_context().run, self[part].collect))
                if len(running) > 1:
                    yield running.pop(0).result().output()
                done((part.stop - part.start) / self.matrix.shape[0])
            yield running.pop().result().output()

    def collect(self) -> Collector:
        """Correct a matrix in memory, on all cores."""
        profile.check_alike(self.model.scale.name, self.model.scale.profile, self.matrix)
        design = self.model.code(self.design)
        device = self.model.skipped.device
        size = block_rows(len(self.model.skipped), device, self.sharers)
        with plain_torch():
            while size > 1:
                with suppress(torch.cuda.OutOfMemoryError):  # another program may have taken memory since
                    return self._in_blocks(design, size)
                size = min(size, self.matrix.shape[0]) // 4
            return self._in_blocks(design, 1)

    def _in_blocks(self, design: DesignMatrix, size: int) -> Collector:
        device = self.model.skipped.device
        missing = torch.as_tensor(self.match.missing, device=device)
        with (
            Collector(self.model, self.matrix, self.match, genes=self.genes) as pieces,
            progress(self._activity) as done,
        ):

            def correct(rows: np.ndarray, values: Tensor) -> None:
                values[:, missing] = torch.nan
                pieces.add(rows, self.model(values, design[torch.as_tensor(rows, device=device)], genes=self.genes))

            each_block(correct, pieces.matrix, sorted_blocks(design, size), device, done)
        return pieces
