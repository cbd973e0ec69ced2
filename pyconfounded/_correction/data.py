"""What a correction is given."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._data.description import Claim
from .._data.sampling import Sample
from .._data.unlogged import check_logged_alike
from .._design.design import Design
from .._matrix.lazy import Lazy, is_dask, stored_count
from .._matrix.values import Matrix
from .._runtime.devices import DeviceChoice


@dataclass
class Data:
    matrix: Matrix  # samples x genes, in memory or `Lazy`
    genes: pd.Index | None
    design: Design
    samples: pd.Index | None = None  # their names, for messages
    claims: Sequence[Claim] = ()  # what its container says of it
    is_embedding: bool = False

    @property
    def in_dask(self) -> bool:
        return isinstance(self.matrix, Lazy) and is_dask(self.matrix.source)

    def names(self, rows: np.ndarray) -> list[str]:
        return [f"row {row + 1}" for row in rows] if self.samples is None else list(self.samples[rows])

    def device(self, asked: Any) -> DeviceChoice:
        """What a dask array stores isn't known until it is computed."""
        return DeviceChoice(asked, math.prod(self.matrix.shape) if self.in_dask else stored_count(self.matrix))

    def sample(self, size: int, seed: int, among: np.ndarray | None = None) -> Sample:
        return self.checked(Sample.read(self.matrix, self.design, size=size, seed=seed, among=among))

    def checked(self, sample: Sample) -> Sample:
        if not self.is_embedding:  # a distant type in one is no sign of another scale
            check_logged_alike(sample, self.samples)
        return sample
