"""The design of a test: what is tested, what is adjusted for, and which samples share a random effect."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
import scipy.sparse as sp
from natsort import natsorted

from .._design.coding import coded_terms
from .._design.columns import as_names, is_continuous, label, labels
from .._design.design import Design
from .._runtime.messages import listed, require
from .._runtime.spelling import arg
from .._stats.mixed import MixedModel

UNKNOWN_SHARE = 1e-3  # of an effect's variance may have no estimate, as rounding leaves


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
class Hypothesis:
    """That one column has no effect, or that several have no interaction."""

    levels: dict[str, list[str]]  # of each column, with the reference first; none for an amount

    @classmethod
    def of(cls, conditions: pd.DataFrame, contrast: Sequence[object] | None) -> "Hypothesis":
        levels = {str(name): [] if is_continuous(column) else _groups(column) for name, column in conditions.items()}
        if contrast is None:
            return cls(levels)
        (name, column), asked = next(conditions.items()), [label(level) for level in as_names(contrast)]
        if len(set(asked)) != 2 or len(asked) != 2:
            raise ValueError(
                f"{name!r} has the groups {listed(_groups(column))}. Name the tested one and its reference with "
                f"{arg('contrast')}."
            )
        for level in asked:
            require(level, _groups(column), f"group of {name!r} called")
        return cls(levels | {str(name): asked[::-1]})

    @property
    def name(self) -> str:
        return ":".join(self.levels)

    def __str__(self) -> str:
        first, *others = self.levels.values()
        if others:
            return f"the interaction {self.name!r}"
        if len(first) == 2:
            return f"{first[1]!r} against {first[0]!r}"
        return f"any difference among {listed(first, 10)}" if first else f"{self.name!r}, per unit"

    def columns(self, conditions: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, float]:
        """Those to adjust for, those that are tested, and the amount that one of the latter stands for."""
        mains, unit = [], 1.0
        for name, levels in self.levels.items():
            column = conditions[name]
            if column.nunique() < 2 or (len(levels) == 2 and not set(levels) <= set(labels(column))):
                raise ValueError(f"A group of {name!r} has no sample.")
            present = [level for level in levels if level in set(labels(column))]
            unit *= 1 if levels else column.std()
            amounts = ((column - column.mean()) / column.std()).to_numpy(float)[:, None] if not levels else None
            mains.append(np.asarray(labels(column))[:, None] == present[1:] if amounts is None else amounts)
        tested = reduce(lambda first, second: (first[:, :, None] * second[:, None]).reshape(len(first), -1), mains)
        outside = pd.get_dummies(self.outside(conditions)).to_numpy(float)
        return np.hstack([outside, *(mains if len(mains) > 1 else [])]), tested.astype(float), unit

    def outside(self, conditions: pd.DataFrame) -> pd.Series:
        """Each sample's group, if that is outside the contrast."""
        name, levels = next(iter(self.levels.items()))
        groups = pd.Series(np.asarray(labels(conditions[name])))
        return groups.where(~groups.isin(levels) & bool(levels))

    def compared(self, conditions: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the tested samples, and of their reference."""
        name, levels = next(iter(self.levels.items()))
        is_reference = labels(conditions[name]).isin(levels[:1])
        return self.outside(conditions).isna().to_numpy() & ~is_reference, is_reference


def _groups(column: pd.Series) -> list[str]:
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    found = column.cat.remove_unused_categories().cat.categories if is_categorical else natsorted(column.unique())
    return list(dict.fromkeys(map(label, found)))


@dataclass
class Roles:
    """The names of the columns."""

    hypothesis: Hypothesis
    covariates: list[str]  # columns and formulas
    batches: list[str]
    donors: list[str]  # the sample and the subject, as far as they are given

    def specimens(self, obs: pd.DataFrame, donor: str) -> np.ndarray:
        """A code for each combination of a donor and a condition."""
        codes = [_codes(obs[donor]), *(labels(obs[name]).codes for name in self.hypothesis.levels)]
        return pd.MultiIndex.from_arrays(codes).factorize()[0]


@dataclass
class Plan:
    model: MixedModel
    summing: sp.csr_array  # samples x rows of the data
    compared: list[np.ndarray]  # subjects x samples, of the tested group and of its reference
    unit: float  # of the tested amount
    statement: str

    @classmethod
    def of(cls, obs: pd.DataFrame, roles: Roles, *, are_cells: bool) -> "Plan":
        """Cells are summed by specimen. No rule asks whether a key is crossed, nested or paired."""
        hypothesis = roles.hypothesis
        others, tested, unit = hypothesis.columns(obs)
        sample = roles.specimens(obs, roles.donors[0]) if are_cells else np.arange(len(obs))
        summing = _indicators(sample).T.tocsr()
        means = summing / summing.sum(axis=1)[:, None]
        adjusted = independent(means @ np.hstack([np.ones((len(obs), 1)), coded_terms(roles.covariates, obs), others]))
        fixed = independent(np.hstack([adjusted, means @ tested]))
        if fixed.shape[1] == adjusted.shape[1]:
            raise ValueError(
                f"{hypothesis.name!r} is confounded with {listed(roles.covariates) or 'its main effects'}, so no test "
                f"can tell them apart. Leave out {arg('covariates')} that only repeat it, or add samples."
            )
        keys = {repr(name): _codes(obs[name]) for name in [*roles.donors, *roles.batches]}
        keys |= {f"the specimens of {name!r}": roles.specimens(obs, name) for name in roles.donors}
        random: dict[str, np.ndarray] = {}
        for name, codes in keys.items():
            own = (means @ _indicators(codes)).toarray()
            if (own > 0).sum(axis=0).max() > 1 and not any(np.array_equal(own, known) for known in random.values()):
                random[name] = own
        is_outside = means @ hypothesis.outside(obs).notna().to_numpy() > 0
        model = MixedModel.of(fixed, fixed.shape[1] - adjusted.shape[1], list(random.values()), is_outside)
        _check(model, hypothesis, list(random), len(fixed))
        subjects = (means @ _indicators(_codes(obs[roles.donors[-1]]) if roles.donors else sample)).T
        compared = [(subjects * (means @ own > 0)).tocsr() for own in hypothesis.compared(obs)]
        statement = f"Tested {hypothesis} in {len(fixed):,} " + (
            f"sums by {roles.donors[0]!r}" if are_cells else "samples"
        )
        statement += f", adjusted for {listed(roles.covariates, 10)}" * bool(roles.covariates)
        statement += f", with random effects of {', '.join(random)}" * bool(random)
        return cls(model, summing, compared, unit, f"{statement}.")


def _codes(column: pd.Series) -> np.ndarray:
    """A row without a value has a code of its own."""
    return Design(pd.DataFrame(index=range(len(column))), replicates=column.to_frame()).subjects()


def _indicators(codes: np.ndarray) -> sp.csr_array:
    return sp.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _check(model: MixedModel, hypothesis: Hypothesis, keys: list[str], samples: int) -> None:
    """Refuse a design in which some variance bears on the test, and nothing estimates it."""
    unknown = model.solve(np.zeros((1, samples)), np.ones((1, samples))).unknown[0]
    if culprits := [key for key, share in zip(keys, unknown[2:], strict=True) if share > UNKNOWN_SHARE]:
        raise ValueError(
            f"{hypothesis.name!r} is confounded with {' and '.join(culprits)}: nothing shows how much those differ "
            "inside one group. Run both groups in one batch, or add batches and subjects."
        )
    if unknown.max() > UNKNOWN_SHARE:
        raise ValueError(
            f"{samples} samples leave no replicate for a test of {hypothesis.name!r}. Add samples, or give fewer "
            f"{arg('covariates')}."
        )
