"""From expression and covariates to a model's features, with everything fitted on training rows alone."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._design.coding import UNNAMED
from .._design.columns import is_continuous, labels
from .._matrix.values import Matrix, dense_rows
from .._numerics.blocks import row_blocks
from .._runtime.messages import quiet
from .combat import Combat

CORRECTIONS = ("confounded", "combat")


@dataclass
class Samples:
    matrix: Matrix
    covariates: pd.DataFrame
    batch: np.ndarray | None


@dataclass
class Features:
    levels: dict[str, list[str]]  # of each covariate; none for a number
    corrector: Any = None
    fill: Any = None  # stands in for missing values, which ComBat can't have
    mean: np.ndarray | None = None
    spread: np.ndarray | None = None

    @classmethod
    def fit(
        cls, samples: Samples, rows: np.ndarray, correct: str | None, seed: int, device: str | None
    ) -> tuple["Features", np.ndarray]:
        """With the features of those rows."""
        own = samples.covariates.iloc[rows]
        self = cls({str(name): [] if is_continuous(column) else _groups(column) for name, column in own.items()})
        if samples.batch is not None and correct == "combat":
            values = dense_rows(samples.matrix, rows)
            self.fill = _means(values)
            self.corrector = Combat.fit(np.where(np.isnan(values), self.fill, values), samples.batch[rows])
        elif samples.batch is not None:
            from .._estimator import Confounded

            with quiet():
                self.corrector = Confounded(kind="bulk", device=device, random_state=seed)
                self.corrector.fit(samples.matrix[rows], batch=samples.batch[rows])
        features = self._unscaled(samples, rows)
        self.mean = _means(features)
        squares = sum(
            np.nansum(np.square(features[part] - self.mean, dtype=float), 0) for part in row_blocks(features.shape)
        )
        spread = np.sqrt(squares / len(rows))
        self.spread = np.where(spread > 1e-6 * np.abs(self.mean), spread, np.inf).astype(np.float32)
        indicators = np.repeat([bool(found) for found in self.levels.values()], self._widths()).astype(bool)
        at = samples.matrix.shape[1] + np.flatnonzero(indicators)
        self.mean[at], self.spread[at] = 0, 1
        return self, self._scaled(features)

    def _widths(self) -> np.ndarray:
        return np.array([max(len(found), 1) for found in self.levels.values()], int)

    def names(self) -> list[str]:
        """Of the features after the genes."""
        return [f"{name}={level}" if found else name for name, found in self.levels.items() for level in found or [""]]

    def _corrected(self, samples: Samples, rows: np.ndarray) -> Matrix:
        """A batch that training lacked is learnt from its own expression, without its labels."""
        assert samples.batch is not None
        values, batch = samples.matrix[rows], samples.batch[rows]
        if isinstance(self.corrector, Combat):
            values, combat = dense_rows(values, slice(None)), copy.deepcopy(self.corrector)
            values = np.where(np.isnan(values), self.fill, values)
            combat.adapt(values, batch)
            return combat.transform(values, batch)
        with quiet():
            return self.corrector.transform(values, batch=batch)

    def _unscaled(self, samples: Samples, rows: np.ndarray) -> np.ndarray:
        genes = samples.matrix.shape[1]
        features = np.empty((len(rows), genes + self._widths().sum()), np.float32)
        corrected = None if self.corrector is None else self._corrected(samples, rows)
        for part in row_blocks(features.shape):
            block = samples.matrix[rows[part]] if corrected is None else corrected[part]
            features[part, :genes] = block.toarray() if sp.issparse(block) else block
        for (name, found), end in zip(self.levels.items(), genes + self._widths().cumsum(), strict=True):
            column = samples.covariates[name].iloc[rows]
            coded = np.asarray(labels(column), object)[:, None] == found if found else column.to_numpy(float)[:, None]
            features[:, end - coded.shape[1] : end] = coded
        return features

    def _scaled(self, features: np.ndarray) -> np.ndarray:
        for part in row_blocks(features.shape):
            features[part] = np.nan_to_num((features[part] - self.mean) / self.spread)
        return features

    def __call__(self, samples: Samples, rows: np.ndarray) -> np.ndarray:
        return self._scaled(self._unscaled(samples, rows))


def _groups(column: pd.Series) -> list[str]:
    """A group of one gets no feature, as that would tell of a person."""
    sizes = labels(column).value_counts()
    return sorted(sizes.index[sizes > 1]) or [UNNAMED]


def _means(values: np.ndarray) -> np.ndarray:
    parts = [values[part] for part in row_blocks(values.shape)]
    totals, counts = sum(np.nansum(p, 0, float) for p in parts), sum((~np.isnan(p)).sum(0) for p in parts)
    return (totals / np.maximum(counts, 1)).astype(np.float32)
