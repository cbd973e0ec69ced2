"""ComBat (Johnson, Li and Rabinovic 2007) as a model, since sva's can't be applied to further rows."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

ROUNDS = 100


@dataclass
class Combat:
    mean: np.ndarray
    spread: np.ndarray
    effects: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)  # of each batch: shift and scale

    @classmethod
    def fit(cls, values: np.ndarray, batch: np.ndarray) -> "Combat":
        within = values - pd.DataFrame(values).groupby(batch).transform("mean").to_numpy()
        self = cls(values.mean(0), np.sqrt(np.square(within).mean(0)))
        is_shared = pd.Series(batch).duplicated(keep=False).to_numpy()  # a lone sample's shift would be its profile
        self.adapt(values[is_shared], batch[is_shared])
        return self

    def _scores(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.mean)[:, self.spread > 0] / self.spread[self.spread > 0]).astype(float)

    def adapt(self, values: np.ndarray, batch: np.ndarray) -> None:
        """Learn the batches that are new, by parametric empirical Bayes. A lone sample is only shifted."""
        for name in set(batch) - self.effects.keys():
            scores = self._scores(values[batch == name])
            count, means = len(scores), scores.mean(0)
            variances = scores.var(0, ddof=1) if count > 1 else np.ones_like(means)
            centre, between = means.mean(), means.var(ddof=1)
            typical, unevenness = variances.mean(), variances.var(ddof=1) + 1e-12
            shape, rate = 2 + typical**2 / unevenness, typical + typical**3 / unevenness
            squares, variance = scores.var(0) * count, variances
            for _ in range(ROUNDS):
                shift = (count * between * means + variance * centre) / (count * between + variance + 1e-12)
                variance = (rate + (squares + count * (means - shift) ** 2) / 2) / (count / 2 + shape - 1)
            self.effects[name] = shift, np.sqrt(variance) + 1e-12

    def transform(self, values: np.ndarray, batch: np.ndarray) -> np.ndarray:
        result, varies = values.copy(), self.spread > 0
        for name in set(batch):
            shift, scale = self.effects[name]
            scores = (self._scores(values[batch == name]) - shift) / scale
            result[np.ix_(batch == name, varies)] = scores * self.spread[varies] + self.mean[varies]
        return result
