"""What a report measures besides the scores, before and after each correction."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.cluster import KMeans

from .._anndata.views import RAW, Views
from .._design.columns import is_continuous, labels
from .._design.design import Design
from .._metrics import samples, variance
from .._metrics.mixing import by_type
from .._metrics.permutation import BatchTest, batch_test
from .._metrics.scores import leading_components

COMPONENTS, COLUMNS, GENES, CLUSTERS = 5, 12, 10, 12
LIKE_REPEATS = 1.25  # times the variance inside a column's groups is that among all like samples
DISSOLVED = 0.7  # of a cell type's purity is left
SPLIT = 0.3  # of a mixed type's neighbours from other batches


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
    order: np.ndarray | None  # of the run, if the user's result has removed drift along it
    of_types: "Evidence | None" = None  # from a sample that covers the cell types
    _components: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, adata: AnnData, views: Views, design: Design, seed: int) -> "Evidence":
        obs, protect = adata.obs.iloc[views.rows], list(design.protect)
        order = design.order.to_numpy(float)[views.rows, 0] if design.order.shape[1] else None
        groups = [labels(obs[name]).codes for name in protect if not is_continuous(obs[name])]
        groups.append(views.batch.codes * 0 if views.label is None else views.label.codes)
        amounts = [np.zeros((len(obs), 0)), *(_coded(obs[name]) for name in protect if is_continuous(obs[name]))]
        strata = np.unique(np.column_stack(groups), axis=0, return_inverse=True)[1].ravel()
        return cls(views, obs, adata.var_names, strata, np.hstack(amounts), seed, order)

    @property
    def is_cells(self) -> bool:
        return self.views.is_cells

    @property
    def batch(self) -> np.ndarray:
        return self.views.batch.codes.astype(int)

    @property
    def biology(self) -> np.ndarray:
        return np.hstack([variance.indicators(self.strata), self.amounts])

    @property
    def units(self) -> str:
        return "cells" if self.is_cells else "samples"

    def _values(self, name: str) -> np.ndarray:
        return self.views.by_name[name].values

    def guess(self) -> float:
        """The accuracy of naming the batch from the strata alone."""
        return float(pd.crosstab(self.strata, self.batch).max(axis=1).sum() / len(self.batch))

    @cached_property
    def subject_key(self) -> str | None:
        """A column that cuts the samples into many small groups, inside which they are clearly alike."""
        design = np.hstack([variance.indicators(self.batch), self.biology])
        points = variance.residuals(self.components(RAW), design)
        dof = len(design) - np.linalg.matrix_rank(design)
        dimensions = points.var(axis=0).sum() ** 2 / (np.square(points.var(axis=0)).sum() + 1e-30)
        found = {}
        for key, column in self.obs.items():
            codes = labels(column).codes.astype(int)
            codes = np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)
            groups = variance.indicators(pd.factorize(codes)[0])
            if design.shape[1] < groups.shape[1] <= 0.8 * len(codes) and column.dtype.kind != "f":
                both = np.hstack([design, groups])
                left = np.square(variance.residuals(points, both)).sum()
                dof_left = len(both) - np.linalg.matrix_rank(both)
                chance = 1 + 3 * (2 / (dof_left * dimensions + 1e-30)) ** 0.5
                found[str(key)] = np.square(points).sum() / max(dof, 1) * dof_left / (left + 1e-30) / chance
        return max((key for key in found if found[key] > LIKE_REPEATS), key=found.__getitem__, default=None)

    @cached_property
    def test(self) -> BatchTest:
        """A subject's samples are no independent ones. They are shuffled together, or among themselves."""
        values = self._values(RAW)
        if self.subject_key is None:
            return batch_test(values, self.batch, self.strata, self.amounts, self.seed)
        subject = Design(pd.DataFrame({"batch": self.batch}), replicates=self.obs[[self.subject_key]]).subjects()
        if (pd.Series(self.batch).groupby(subject).nunique() > 1).mean() > 0.5:
            return batch_test(values, self.batch, subject, self.biology, self.seed)
        members = variance.indicators(pd.factorize(subject * len(subject) + self.batch)[0])
        mean = members.T / members.sum(axis=0)[:, None]
        strata = np.unique((mean @ variance.indicators(self.strata)).round(6), axis=0, return_inverse=True)[1].ravel()
        return batch_test(mean @ values, self.batch[mean.argmax(axis=1)], strata, mean @ self.amounts, self.seed)

    def components(self, name: str) -> np.ndarray:
        if name not in self._components:
            self._components[name] = leading_components(self._values(name), self.seed)
        return self._components[name]

    def points(self, name: str) -> np.ndarray:
        return self._values(name) if self.views.by_name[name].is_embedding else self.components(name)

    def types(self, name: str) -> pd.DataFrame:
        """Each cell type's purity and mixing, before and after. Without labels, the result's clusters stand in."""
        if self.of_types is not None:
            return self.of_types.types(name)
        label, before, after = self.views.label, self.points(RAW), self.points(name)
        if label is None:
            clusters = KMeans(min(CLUSTERS, len(after) // 50 + 1), n_init=3, random_state=self.seed).fit_predict(after)
            label = pd.Categorical([f"cluster {code + 1}" for code in clusters])
        table = by_type(after, self.batch, label).join(by_type(before, self.batch, label), rsuffix="_before")
        is_dissolved = (table["purity"] < DISSOLVED * table["purity_before"]) & (table["purity_before"] > 0.4)
        return table.assign(is_dissolved=is_dissolved, is_split=table["mixing"] < SPLIT)

    @cached_property
    def shares(self) -> pd.DataFrame:
        """Cells are judged in their leading components, where genes and embeddings compare."""
        rows = {}
        for name in self.views.by_name:
            values = self.components(name) if self.is_cells else variance.standardised(self._values(name))
            rows[name] = variance.shares(values, self.batch, self.biology)
            if self.order is not None:
                rows[name]["drift"] = max(self.drift(name).mean(), 0)
        return pd.DataFrame(rows).T

    def drift(self, name: str) -> np.ndarray:
        assert self.order is not None
        return variance.drift_shares(self._values(name), self.batch, self.biology, self.order)

    def ties(self, name: str, batches: list[str], first: list[str]) -> pd.DataFrame:
        """Columns x leading components, of (R², whether that is beyond chance). Ids and constants are left out."""
        values, points = self._values(name), self.components(name)[:, :COMPONENTS]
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
            ids[at]: f"An outlier: {ratio:.1f} times as far from its group as is usual." for at, ratio in far.items()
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
