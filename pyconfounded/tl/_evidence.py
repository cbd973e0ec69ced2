"""What a report measures besides the scores, before and after each correction."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.views import RAW, Views
from .._core.columns import is_continuous, labels
from .._metrics import samples, variance
from .._metrics.permutation import BatchTest, batch_test
from .._metrics.scores import leading_components

COMPONENTS, COLUMNS, GENES = 5, 12, 10


def _coded(column: pd.Series) -> np.ndarray:
    """A column as a design. A missing amount is the mean, and a missing group is one more."""
    if is_continuous(column):
        amounts = column.astype(float).where(np.isfinite)
        return ((amounts - amounts.mean()) / amounts.std()).fillna(0).to_numpy()[:, None]
    return variance.indicators(labels(column).codes + 1)


@dataclass
class Evidence:
    views: Views
    obs: pd.DataFrame
    genes: pd.Index
    strata: np.ndarray  # a code for each combination of the label and the protected groups
    amounts: np.ndarray
    seed: int

    @classmethod
    def of(cls, adata: AnnData, views: Views, protect: list[str], seed: int) -> "Evidence":
        obs = adata.obs.iloc[views.rows]
        groups = [labels(obs[name]).codes for name in protect if not is_continuous(obs[name])]
        groups.append(views.batch.codes * 0 if views.label is None else views.label.codes)
        amounts = [np.zeros((len(obs), 0)), *(_coded(obs[name]) for name in protect if is_continuous(obs[name]))]
        strata = np.unique(np.column_stack(groups), axis=0, return_inverse=True)[1].ravel()
        return cls(views, obs, adata.var_names, strata, np.hstack(amounts), seed)

    @property
    def batch(self) -> np.ndarray:
        return self.views.batch.codes.astype(int)

    @property
    def biology(self) -> np.ndarray:
        return np.hstack([variance.indicators(self.strata), self.amounts])

    def _values(self, name: str) -> np.ndarray:
        return self.views.by_name[name].values

    def guess(self) -> float:
        """The accuracy of naming the batch from the strata alone."""
        return float(pd.crosstab(self.strata, self.batch).max(axis=1).sum() / len(self.batch))

    @cached_property
    def test(self) -> BatchTest:
        return batch_test(self._values(RAW), self.batch, self.strata, self.amounts, self.seed)

    @cached_property
    def shares(self) -> pd.DataFrame:
        names = self.views.by_name
        return pd.DataFrame([variance.shares(self._values(n), self.batch, self.biology) for n in names], list(names))

    def ties(self, name: str, batches: list[str], first: list[str]) -> pd.DataFrame:
        """Columns x leading components, of (R², whether that is beyond chance). Ids and constants are left out."""
        points = leading_components(values := self._values(name), self.seed)[:, :COMPONENTS]
        usable = [
            key
            for key, column in self.obs.items()
            if 1 < column.nunique() <= (len(column) if is_continuous(column) else min(len(column) // 2, 200))
            and not str(key).endswith("_support")
        ]
        rows = {}
        for key in list(dict.fromkeys([*batches, *first, *usable]))[:COLUMNS]:
            column = self.obs[key].astype(str) if key in batches else self.obs[key]
            explained, chances = variance.ties(points, _coded(column))
            rows[key] = list(zip(explained, chances < 0.01, strict=True))
        shares = points.var(0) / max(values.var(0).sum(), 1e-30)
        return pd.DataFrame(rows, [f"PC {at + 1} ({share:.0%})" for at, share in enumerate(shares)]).T

    def odd_samples(self, name: str) -> pd.Series:
        """What is odd of each such sample, worst first."""
        values, label, ids = self._values(name), self.views.label, self.obs.index
        far = samples.outliers(values, np.hstack([variance.indicators(self.batch), self.biology]))
        found = {
            ids[at]: f"An outlier: {ratio:.1f} times as far from its like as is usual." for at, ratio in far.items()
        }
        if label is not None:
            for at, like, _ in samples.swaps(values, self.batch, label.codes).itertuples():
                found.setdefault(ids[at], f"Labelled “{label[at]}”, but looks like “{label.categories[like]}”.")
        return pd.Series(found, dtype=object)

    def most_moved(self, name: str) -> pd.DataFrame:
        before, after = self._values(RAW), self._values(name)
        change = np.sqrt(np.square(after - before).mean(0))
        top = np.argsort(-change)[: min(GENES, np.count_nonzero(change))]
        inside = [variance.residuals(values[:, top], self.biology) for values in (before, after)]
        old, new = (variance.ties(values, variance.indicators(self.batch))[0] for values in inside)
        return pd.DataFrame({"change": change[top], "before": old, "after": new}, self.genes[top])
