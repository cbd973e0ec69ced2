"""The design of a test: which samples are independent replicates, and which columns adjust the comparison."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._design.columns import is_continuous, labels, nested
from .._runtime.messages import listed
from .._runtime.spelling import arg


def coded(frame: pd.DataFrame) -> np.ndarray:
    """An intercept, each amount standardised, and an indicator for each group."""
    parts = [np.ones((len(frame), 1))]
    for _, column in frame.items():
        if is_continuous(column):
            parts.append(((column - column.mean()) / column.std()).to_numpy(float)[:, None])
        else:
            parts.append(pd.get_dummies(labels(column)).to_numpy(float))
    return np.hstack(parts)


def independent(columns: np.ndarray) -> np.ndarray:
    """Without the columns that earlier ones span."""
    kept, basis = [], np.zeros((len(columns), 0))
    for at, column in enumerate(columns.T):
        rest = column - basis @ (basis.T @ column)
        if np.linalg.norm(rest) > 1e-6 * np.linalg.norm(column):
            kept.append(at)
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
    return columns[:, kept]


@dataclass
class Contrast:
    """`levels` is None for an amount, and else the tested group and its reference."""

    name: str
    levels: tuple[str, str] | None

    def __str__(self) -> str:
        return f"{self.name!r}, per unit" if self.levels is None else "{!r} against {!r}".format(*self.levels)

    def columns(self, condition: pd.Series) -> np.ndarray:
        """Any further groups, and then what is tested."""
        if self.levels is None:
            return condition.to_numpy(float)[:, None]
        groups = np.asarray(labels(condition))
        return (groups[:, None] == [*sorted(set(groups) - set(self.levels)), self.levels[0]]).astype(float)


@dataclass
class Plan:
    summing: sp.csr_array  # replicates x rows of the data
    design: np.ndarray  # replicates x columns, of full rank; the last is tested
    replicates: str | None  # the column whose values they are
    blocks: list[str]  # the columns that are covariates

    @classmethod
    def of(
        cls,
        condition: pd.Series,
        contrast: Contrast,
        *,
        keys: pd.DataFrame,
        covariates: pd.DataFrame,
        sample: str | None,
    ) -> "Plan":
        """`keys` has the batches, the subjects and the `sample`.

        A key that holds one condition in each of its values gives the replicates. Any other is a covariate.
        """
        is_nested = {str(name): nested(key, condition) for name, key in keys.items()}
        replicates = min(
            (name for name in keys if is_nested[name]), key=lambda name: keys[name].nunique(), default=None
        )
        unit = np.arange(len(condition))
        if replicates is not None:
            unit = pd.factorize(keys[replicates])[0]
        elif sample is not None:
            unit = pd.MultiIndex.from_arrays([keys[sample], condition]).factorize()[0]
        summing = sp.csr_array((np.ones(len(unit)), (unit, np.arange(len(unit)))))
        blocks = pd.concat([keys.loc[:, [not is_nested[name] for name in keys]].astype(str), covariates], axis=1)
        columns = np.hstack([coded(blocks), contrast.columns(condition)])
        columns = summing @ columns / summing.sum(axis=1)[:, None]
        self = cls(summing, independent(columns), replicates, list(blocks))
        self._check(contrast, is_estimable=self.design.shape[1] > independent(columns[:, :-1]).shape[1])
        return self

    def _check(self, contrast: Contrast, *, is_estimable: bool) -> None:
        if not is_estimable:
            raise ValueError(
                f"{contrast.name!r} is confounded with {listed(self.blocks) or 'the other groups'}, so no test can "
                f"tell them apart. Leave out {arg('covariates')} that only repeat it, or run both groups in one batch."
            )
        if len(self.design) > self.design.shape[1]:
            return
        if self.replicates is not None:
            raise ValueError(
                f"{contrast.name!r} is confounded with {self.replicates!r}: its {len(self.design)} values each hold "
                "one group, and leave no replicate. Run both groups in one batch, or add batches."
            )
        raise ValueError(
            f"{len(self.design)} samples leave no replicate for a test of {contrast.name!r}. Add samples, or give "
            f"fewer {arg('covariates')}."
        )
