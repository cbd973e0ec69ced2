"""Turn a design into numbers with formulaic, and code new samples as the fitted ones were."""

import json
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from .._numerics.indicators import Indicators
from .columns import is_continuous, labels
from .design import Design
from .devices import to_device
from .formula import Formula, is_formula
from .messages import listed, one_line
from .spelling import arg


@dataclass
class DesignMatrix:
    """A design as a model reads it. Batches are held as codes, as there may be thousands."""

    part: Tensor  # samples: which part of the model corrects each
    batch: Tensor  # samples x batch keys
    indicators: Indicators  # of the protected groups
    covariates: Tensor  # samples x further protected columns, standardised
    removed: Tensor  # samples x removed columns, standardised
    order: Tensor  # samples x 1 in float64, or x 0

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
        return Formula.of(self.text) if is_formula(self.text) else Formula("~ x", columns={"x": self.text})

    @classmethod
    def fit(cls, text: str, frame: pd.DataFrame, *, numeric: bool = False) -> "Term":
        """With `numeric`, a column of two values is a number too."""
        self = cls(text, levels={})
        formula = self.formula
        for alias, name in formula.columns.items():
            column = frame[name]
            is_number = pd.api.types.is_numeric_dtype(column) if numeric or is_formula(text) else is_continuous(column)
            if alias in formula.groupings or not is_number:
                self.levels[name] = list(labels(column).categories)
            elif alias in formula.splined:
                self.ranges[name] = [float(column.min()), float(column.max())]
        matrix, spec = self._evaluate(self._distinct(frame)[0])
        kinds = {factor: kind.value for factor, (kind, _) in spec.encoder_state.items()}
        is_group = np.zeros(matrix.shape[1], bool)
        for term, columns in spec.term_indices.items():
            is_group[columns] = all(kinds.get(factor.expr) == "categorical" for factor in term.factors)
        sd = matrix.std(axis=0)
        return replace(
            self,
            state=json.dumps(spec.transform_state, default=lambda value: value.tolist()),
            is_group=is_group.tolist(),
            mean=np.where(is_group, 0, matrix.mean(axis=0)).tolist(),
            sd=np.where(is_group | (sd == 0), 1, sd).tolist(),
        )

    def __call__(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Rows x coded columns, and each sample's row."""
        distinct, rows = self._distinct(frame)
        matrix, _ = self._evaluate(distinct)
        return ((matrix - self.mean) / self.sd).astype(np.float32), rows

    def _distinct(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
        """A term of groupings alone is coded once for each of their combinations."""
        names = list(self.formula.columns.values())
        if not all(name in self.levels for name in names):
            return frame, np.arange(len(frame))
        rows = frame.groupby(names, observed=True, sort=False).ngroup().to_numpy(copy=True)
        return frame.iloc[np.unique(rows, return_index=True)[1]], rows

    def _column(self, name: str, column: pd.Series) -> pd.Categorical | np.ndarray:
        if name not in self.levels:
            return column.to_numpy(float).clip(*self.ranges.get(name, (-np.inf, np.inf)))
        found = labels(column)
        unknown = found.categories.difference(self.levels[name])
        if len(unknown):
            raise ValueError(f"The model has not seen {listed(unknown)} in {name!r}. Fit it with every group.")
        return found.set_categories(self.levels[name])

    def _evaluate(self, frame: pd.DataFrame) -> tuple[np.ndarray, Any]:
        """Every level has an indicator, and there is no intercept."""
        import formulaic  # a quarter of a second, which a design of batches alone doesn't need

        formula = self.formula
        data = pd.DataFrame({alias: self._column(name, frame[name]) for alias, name in formula.columns.items()})
        spec = formulaic.ModelSpec(
            formula=formulaic.Formula(f"{formula.text} - 1"),
            ensure_full_rank=False,
            na_action="ignore",
            output="numpy",
            transform_state=json.loads(self.state, object_hook=_with_number_keys),
        )
        try:
            with np.errstate(all="ignore"):
                matrix = spec.get_model_matrix(data, context={"sqrt": np.sqrt})
            numbers = np.asarray(matrix, float)
            if not np.isfinite(numbers).all():
                raise ValueError("some of its values are infinite or undefined")
        except (formulaic.errors.FormulaicError, ValueError) as error:
            raise ValueError(f"{self.text!r} can't be computed: {one_line(error)}. Mend {arg('protect')}.") from error
        return numbers, matrix.model_spec


def _with_number_keys(entries: dict[str, Any]) -> dict[Any, Any]:
    """JSON has turned them into text."""
    return {int(key) if key.isdecimal() else key: value for key, value in entries.items()}


@dataclass
class Coding:
    batch_keys: list[str]
    protected: list[Term]
    removed: list[Term]
    order: list[str] = field(default_factory=list)  # the column's name, if there is one

    @classmethod
    def fit(cls, design: Design) -> "Coding":
        return cls(
            batch_keys=list(design.batch),
            protected=[Term.fit(term, design.protect) for term in design.terms],
            removed=[Term.fit(name, design.remove, numeric=True) for name in design.remove],
            order=list(design.order),
        )

    @property
    def columns(self) -> dict[str, list[str]]:
        protect, remove = _columns(self.protected), _columns(self.removed)
        return {"batch": self.batch_keys, "protect": protect, "remove": remove, "order": self.order}

    def __call__(self, design: Design, *, part: np.ndarray, batch: np.ndarray, device: torch.device) -> DesignMatrix:
        """`part` and `batch` are the model's codes for the samples."""
        indicators, covariates = _coded(self.protected, design.protect, role="protect", samples=len(design))
        _, removed = _coded(self.removed, design.remove, role="remove", samples=len(design))
        if design.order.shape[1] != len(self.order):
            raise ValueError(f"The model was fitted with{'' if self.order else 'out'} {arg('order')}. Give the same.")
        coded = DesignMatrix(
            part=torch.as_tensor(part.astype(np.int64)),
            batch=torch.as_tensor(batch.astype(np.int64)).contiguous(),
            indicators=indicators,
            covariates=covariates,
            removed=removed,
            order=torch.tensor(design.order.to_numpy(float).reshape(len(design), len(self.order))),
        )
        return coded if device.type == "cpu" else to_device(coded, device)


def _columns(terms: list[Term]) -> list[str]:
    return list(dict.fromkeys(name for term in terms for name in term.formula.columns.values()))


def _coded(terms: list[Term], frame: pd.DataFrame, *, role: str, samples: int) -> tuple[Indicators, Tensor]:
    """The groups, and the rest. Columns match by name where the names are the model's, and else by position."""
    names = _columns(terms)
    if frame.shape[1] != len(names):
        wanted = f"{arg(role)} values for {listed(names)}" if names else f"no {arg(role)} values"
        raise ValueError(f"The model was fitted with {wanted}, and got {frame.shape[1]} such columns. Give the same.")
    if set(frame) != set(names):
        frame = frame.set_axis(names, axis=1)
    others = torch.zeros(samples, 0, dtype=torch.float32, device="cpu")
    indicators = Indicators(others.long(), others, 0)
    for term in terms:
        table, rows = map(torch.from_numpy, term(frame))
        is_group = torch.from_numpy(np.array(term.is_group, bool))
        indicators = indicators.beside(Indicators.of(table[:, is_group])[rows])
        others = torch.cat([others, table[:, ~is_group][rows]], dim=1)
    return indicators, others
