"""What a correction is given."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._core.design import Design
from .._core.devices import DeviceChoice
from .._core.lazy import Lazy, is_dask, stored_count
from .._core.matrix import Matrix
from .._core.options import Options
from .._core.sampling import Sample
from .._core.unlogged import check_logged_alike


@dataclass
class Data:
    matrix: Matrix  # samples x genes, in memory or `Lazy`
    genes: pd.Index | None
    design: Design
    samples: pd.Index | None = None  # their names, for messages

    @property
    def in_dask(self) -> bool:
        return isinstance(self.matrix, Lazy) and is_dask(self.matrix.source)

    def names(self, rows: np.ndarray) -> list[str]:
        return [f"row {row + 1}" for row in rows] if self.samples is None else list(self.samples[rows])

    def device(self, asked: Any) -> DeviceChoice:
        """What a dask array stores isn't known until it is computed."""
        return DeviceChoice(asked, math.prod(self.matrix.shape) if self.in_dask else stored_count(self.matrix))

    def sample(self, size: int, options: Options, among: np.ndarray | None = None) -> Sample:
        sample = Sample.read(self.matrix, self.design, size=size, seed=options.random_state, among=among)
        if options.use_rep is None:  # a distant type in an embedding is no sign of another scale
            check_logged_alike(sample, self.samples)
        return sample
