"""Turn a design into numbers, and code new samples as the fitted ones were."""

import json
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from .._matrix.values import LARGEST
from .._numerics.indicators import Indicators
from .._runtime.devices import to_device
from .._runtime.messages import listed, one_line
from .._runtime.spelling import arg
from .columns import is_continuous, labels
from .design import Design
from .formula import Formula, is_formula
from .leverage import bounded_rows

UNNAMED = ""  # the level of all groups of one sample, whose names would tell of a person


@dataclass
class DesignMatrix:
    """A design as a model reads it. Batches are held as codes, as there may be thousands."""

    part: Tensor  # samples: which part of the model corrects each
    batch: Tensor  # samples x batch keys
    indicators: Indicators  # of the protected groups
    covariates: Tensor  # samples x further protected columns, standardised
    removed: Tensor  # samples x removed columns, standardised
    order: Tensor  # samples x 1 in float64, or x 0
    size_factors: Tensor  # samples x 1, or x 0
    is_blank: Tensor  # samples

    @classmethod
    def empty(cls, samples: int, device: torch.device) -> "DesignMatrix":
        none = torch.zeros(samples, 0, device=device)
        part = torch.zeros(samples, dtype=torch.long, device=device)
        return cls(
            part=part,
            batch=none.long(),
            indicators=Indicators(none.long(), none, 0),
            covariates=none,
            removed=none,
            order=none,
            size_factors=none,
            is_blank=part.bool(),
        )

    def __len__(self) -> int:
        return len(self.part)

    def __getitem__(self, rows: Tensor | slice) -> "DesignMatrix":
        return DesignMatrix(**{each.name: getattr(self, each.name)[rows] for each in fields(self)})

    @cached_property
    def groups(self) -> Tensor:
        """Samples x indicators."""
        return self.indicators.dense()

    @property
    def kept(self) -> Tensor:
        """Samples x (an intercept, the groups and the covariates)."""
        intercept = self.groups.new_ones(len(self), 1)
        return torch.cat([intercept, self.groups, self.covariates], dim=1)

    def unwanted(self, levels: list[int]) -> list[Tensor]:
        """The unwanted matrix, term by term: the indicators of each key's `levels`, then each removed column."""
        keys = [one_hot(codes, count).float() for codes, count in zip(self.batch.T, levels, strict=True)]
        return keys + [column[:, None] for column in self.removed.T]


@dataclass
class Term:
    """How one column, or one formula, becomes numbers."""

    text: str  # the column's name, or the formula
    levels: dict[str, list[str]]  # of each column that is a grouping
    ranges: dict[str, list[float]] = field(default_factory=dict)  # of the columns of splines
    state: str = "{}"  # JSON: what formulaic's transforms learnt, such as a spline's knots
    is_group: list[bool] = field(default_factory=list)  # for each coded column, as are the next two
    mean: list[float] = field(default_factory=list)
    sd: list[float] = field(default_factory=list)

    @property
    def formula(self) -> Formula:
        return Formula.of(self.text)

    @classmethod
    def fit(cls, text: str, frame: pd.DataFrame, rows: np.ndarray | None = None, *, numeric: bool = False) -> "Term":
        """For a model, give the `rows` that it may learn from. With `numeric`, no coded column counts as a group."""
        self = cls(text, levels={})
        fitted = frame if rows is None else frame.iloc[rows]
        for alias, name in self.formula.columns.items():
            column = frame[name]
            is_number = pd.api.types.is_numeric_dtype(column) if numeric or is_formula(text) else is_continuous(column)
            if alias in self.formula.groupings or not is_number:
                sizes = labels(column).value_counts()
                names = sizes.index.astype(str).where((sizes > 1) | (rows is None), UNNAMED)
                self.levels[name] = list(names.unique())
            elif alias in self.formula.splined:
                self.ranges[name] = [float(fitted[name].min()), float(fitted[name].max())]
        learnt: dict[str, Any] = {}
        matrix, is_group, _ = self._matrix(fitted, learnt)
        is_group &= not numeric
        sd = matrix.std(axis=0)
        return replace(
            self,
            state=json.dumps(learnt, default=lambda value: value.tolist()),
            is_group=is_group.tolist(),
            mean=np.where(is_group, 0, matrix.mean(axis=0)).tolist(),
            sd=np.where(is_group | (sd <= 1e-12 * np.abs(matrix).max(axis=0)), 1, sd).tolist(),
        )

    def __call__(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Rows x coded columns, and each sample's row."""
        matrix, _, rows = self._matrix(frame, json.loads(self.state, object_hook=_with_number_keys))
        if matrix.shape[1] != len(self.mean):
            raise ValueError(f"The model's coding of {self.text!r} is damaged. Fit it again.")
        return ((matrix - self.mean) / self.sd).clip(-LARGEST, LARGEST), rows

    def _column(self, name: str, column: pd.Series) -> pd.Categorical | np.ndarray:
        if name not in self.levels:
            return column.to_numpy(float).clip(*self.ranges.get(name, (-np.inf, np.inf)))
        found, levels = labels(column), self.levels[name]
        sizes = found.value_counts()
        unknown = sizes.index[~sizes.index.isin(levels) & ((sizes > 1) | (UNNAMED not in levels))]
        if len(unknown):
            raise ValueError(f"The model has not seen {listed(unknown)} in {name!r}. Fit it with every group.")
        found = found.set_categories(levels)
        return found.fillna(UNNAMED) if UNNAMED in levels else found

    def _matrix(self, frame: pd.DataFrame, learnt: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """That of the formula, and each sample's row. Groupings alone are coded once for each of their combinations."""
        columns = {alias: self._column(name, frame[name]) for alias, name in self.formula.columns.items()}
        rows = np.arange(len(frame))
        if len(self.levels) == len(columns):
            rows = pd.DataFrame(columns).groupby(list(columns), observed=True, sort=False).ngroup().to_numpy(copy=True)
            first = np.unique(rows, return_index=True)[1]
            columns = {alias: column[first] for alias, column in columns.items()}
        try:
            with np.errstate(all="ignore"):
                matrix, is_group = self.formula.matrix(columns, learnt)
                if not np.isfinite(np.square(matrix).sum()):
                    raise ValueError("some of its values are infinite or undefined")
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError) as error:
            raise ValueError(f"{self.text[:200]!r} can't be computed: {one_line(error)}. Mend the formula.") from error
        return matrix, is_group, rows


def _with_number_keys(entries: dict[str, Any]) -> dict[Any, Any]:
    """JSON has turned them into text, and a spline's constraints into lists."""
    if isinstance(entries.get("constraints"), list):
        entries["constraints"] = np.array(entries["constraints"], float)
    return {int(key) if key.isdecimal() else key: value for key, value in entries.items()}


@dataclass
class Coding:
    batch_keys: list[str]
    protected: list[Term]
    removed: list[Term]
    order: list[str] = field(default_factory=list)  # the column's name, if there is one
    limits: list[list[float]] = field(default_factory=list)  # for each part of a model: of each amount's size
    blanks: dict[str, list[str]] = field(default_factory=dict)  # the groups of each protected column that are

    @classmethod
    def fit(cls, design: Design, blanks: dict[str, list[str]]) -> tuple["Coding", np.ndarray]:
        """From the rows that are no blanks, and whose leverage is within the bound. It also gives those."""
        rows = np.flatnonzero(~_is_among(design.protect, blanks, len(design)))
        while len(rows) > 1:
            self = cls(
                batch_keys=list(design.batch),
                protected=[Term.fit(term, design.protect, rows) for term in design.terms],
                removed=[Term.fit(term, design.remove, rows, numeric=True) for term in design.removed_terms],
                order=list(design.order),
                blanks=blanks,
            )
            fitted = design[rows]
            indicators, covariates, removed = self._columns(fitted)
            groups = np.column_stack([*(labels(key).codes for _, key in fitted.batch.items()), indicators.places])
            amounts = np.hstack([covariates, removed], dtype=float)
            is_bounded = bounded_rows(groups, amounts, runs=fitted.runs(), is_bridge=fitted.is_bridge())
            if is_bounded.all():
                return replace(self, limits=[_limits(amounts).tolist()]), rows
            rows = rows[is_bounded]
        raise ValueError(
            "No two samples share both a batch and their protected groups with others, so nothing can be estimated. "
            f"Give coarser batches, or name less with {arg('protect')}."
        )

    def learnable_rows(self, design: Design) -> np.ndarray:
        """The same rows of new batches, for which the protected columns' slopes are given."""
        rows = np.flatnonzero(~self.is_unnamed(design) & ~self.is_blank(design))
        while len(rows):
            own = design[rows]
            removed = self._columns(own)[2].double().numpy()
            if (is_bounded := bounded_rows(own.combined().codes[:, None], removed, runs=own.runs())).all():
                break
            rows = rows[is_bounded]
        return rows

    def with_part(self, learnt: Design | None) -> "Coding":
        """With the limits of a further part. Those of the removed columns take in the rows that it has `learnt`."""
        if not self.limits or learnt is None:
            return replace(self, limits=self.limits + self.limits[:1])
        _, covariates, removed = self._columns(learnt)
        own = _limits(np.hstack([covariates * 0, removed], dtype=float))
        return replace(self, limits=[*self.limits, np.maximum(own, self.limits[0]).tolist()])

    def is_unnamed(self, design: Design) -> np.ndarray:
        """Marks the samples of groups that the model has no name for."""
        frame = _in_order(self.protected, design.protect, "protect")
        known = [labels(frame[name]).isin(own) for term in self.protected for name, own in term.levels.items()]
        return ~np.all([np.ones(len(design), bool), *known], axis=0)

    def is_blank(self, design: Design) -> np.ndarray:
        frame = _in_order(self.protected, design.protect, "protect")
        return _is_among(frame, self.blanks, len(design))

    @property
    def columns(self) -> dict[str, list[str]]:
        protect, remove = _names(self.protected), _names(self.removed)
        return {"batch": self.batch_keys, "protect": protect, "remove": remove, "order": self.order}

    @property
    def widths(self) -> tuple[int, int, int]:
        """How many coded columns are groups, are protected, and are removed."""
        is_group = [flag for term in self.protected for flag in term.is_group]
        return sum(is_group), len(is_group), sum(len(term.is_group) for term in self.removed)

    def _columns(self, design: Design) -> tuple[Indicators, Tensor, Tensor]:
        """The protected groups, the protected amounts and the removed ones."""
        protect = _in_order(self.protected, design.protect, "protect")
        remove = _in_order(self.removed, design.remove, "remove")
        return *_coded(self.protected, protect, len(design)), _coded(self.removed, remove, len(design))[1]

    def is_far(self, design: Design) -> np.ndarray:
        """Marks the samples with an amount past the fit's limit."""
        return (np.abs(np.hstack(self._columns(design)[1:])) > np.array(self.limits[0]) + 1e-3).any(axis=1)

    def is_beyond(self, design: Design) -> np.ndarray:
        """Marks those, and the samples outside the range of a spline."""
        beyond = self.is_far(design) if any(self.limits) else np.zeros(len(design), bool)
        for terms, frame, role in (
            (self.protected, design.protect, "protect"),
            (self.removed, design.remove, "remove"),
        ):
            for name, ends in (pair for term in terms for pair in term.ranges.items()):
                beyond |= ~_in_order(terms, frame, role)[name].between(*ends).to_numpy(bool)
        return beyond

    def __call__(self, design: Design, *, part: np.ndarray, batch: np.ndarray, device: torch.device) -> DesignMatrix:
        """`part` and `batch` are the model's codes for the samples.

        An amount z past its limit L becomes L² / z. So a value that no slope can vouch for nears the mean.
        """
        indicators, covariates, removed = self._columns(design)
        if any(self.limits):
            amounts = torch.cat([covariates, removed], dim=1)
            limits = amounts.new_tensor(self.limits)[part]
            amounts = torch.where(amounts.abs() > limits, limits.square() / amounts, amounts)
            covariates, removed = (own.contiguous() for own in amounts.tensor_split([covariates.shape[1]], dim=1))
        if design.order.shape[1] != len(self.order):
            raise ValueError(f"The model was fitted with{'' if self.order else 'out'} {arg('order')}. Give the same.")
        coded = DesignMatrix(
            part=torch.as_tensor(part.astype(np.int64)),
            batch=torch.as_tensor(batch.astype(np.int64)).contiguous(),
            indicators=indicators,
            covariates=covariates,
            removed=removed,
            order=torch.tensor(design.order.to_numpy(float).reshape(len(design), len(self.order))),
            size_factors=torch.tensor(
                design.size_factors.to_numpy(np.float32).reshape(len(design), design.size_factors.shape[1])
            ),
            is_blank=torch.as_tensor(self.is_blank(design)),
        )
        return coded if device.type == "cpu" else to_device(coded, device)


def coded_terms(terms: list[str], frame: pd.DataFrame) -> np.ndarray:
    """Samples x the coded columns, for those who keep no model."""
    tables = [Term.fit(str(term), frame)(frame) for term in terms]
    return np.hstack([np.zeros((len(frame), 0)), *(table[rows] for table, rows in tables)])


def _is_among(frame: pd.DataFrame, groups: dict[str, list[str]], samples: int) -> np.ndarray:
    return np.any([np.zeros(samples, bool), *(labels(frame[name]).isin(own) for name, own in groups.items())], axis=0)


def _names(terms: list[Term]) -> list[str]:
    return list(dict.fromkeys(name for term in terms for name in term.formula.columns.values()))


def _limits(amounts: np.ndarray) -> np.ndarray:
    """At sqrt(n) SDs from the mean of n others, a row would have a leverage of a half."""
    return np.abs(amounts.mean(axis=0)) + np.sqrt(len(amounts)) * amounts.std(axis=0)


def _in_order(terms: list[Term], frame: pd.DataFrame, role: str) -> pd.DataFrame:
    """Columns match by name where the names are the model's, and else by position."""
    names = _names(terms)
    if frame.shape[1] != len(names):
        wanted = f"{arg(role)} values for {listed(names)}" if names else f"no {arg(role)} values"
        raise ValueError(f"The model was fitted with {wanted}, and got {frame.shape[1]} such columns. Give the same.")
    return frame if set(frame) == set(names) else frame.set_axis(names, axis=1)


def _coded(terms: list[Term], frame: pd.DataFrame, samples: int) -> tuple[Indicators, Tensor]:
    """The groups, and the rest."""
    others = torch.zeros(samples, 0, dtype=torch.float32, device="cpu")
    indicators = Indicators(others.long(), others, 0)
    for term in terms:
        table, rows = map(torch.from_numpy, term(frame))
        table, is_group = table.float(), torch.from_numpy(np.array(term.is_group, bool))
        indicators = indicators.beside(Indicators.of(table[:, is_group])[rows])
        others = torch.cat([others, table[:, ~is_group][rows]], dim=1)
    return indicators, others
