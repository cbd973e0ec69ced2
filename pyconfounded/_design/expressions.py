"""Arithmetic on columns, such as `log(age + 1)`.

A model file carries its formula to other people's machines. So the text is parsed, and never run: each node of its tree
is looked up in the tables here, and computed in floats.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._runtime.messages import listed
from .columns import label

MOST_DEGREES = 100  # of freedom, of a spline or a polynomial
_OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_PLAIN = {"log": np.log, "log2": np.log2, "log10": np.log10, "exp": np.exp, "sqrt": np.sqrt}
# formulaic's transforms, which learn from the fitted samples, with their arguments in order.
_CUBIC = ("df", "knots", "lower_bound", "upper_bound", "constraints")
_LEARNING = {
    "bs": ("df", "knots", "degree", "include_intercept", "lower_bound", "upper_bound", "extrapolation"),
    "cr": (*_CUBIC, "cyclic", "extrapolation"),
    "cc": (*_CUBIC, "cyclic", "extrapolation"),
    "poly": ("degree", "raw"),
    "center": (),
    "scale": ("center", "scale", "ddof"),
}
FUNCTIONS = ("C", "I", *_LEARNING, *_PLAIN)
_NODES = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Constant, ast.List, ast.Tuple, ast.keyword, *_OPERATORS, ast.Load)


def columns_in(node: ast.AST, inside: tuple[str, ...] = ()) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each column that a tree reads, with the functions around it. Refuses all but arithmetic."""
    parts = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name):
        yield node.id, inside
    elif isinstance(node, ast.Call):
        function = getattr(parts.pop(0), "id", None)
        if function not in FUNCTIONS:
            raise ValueError(f"its functions must be among {listed(FUNCTIONS, len(FUNCTIONS))}")
        if not node.args or (function not in _LEARNING and len(parts) > 1):
            raise ValueError(f"{function}() takes one column")
        if function == "C" and not isinstance(node.args[0], ast.Name):
            raise ValueError("C() takes a column's name")
        inside = (*inside, function)
    elif not isinstance(node, _NODES) or len(getattr(node, "ops", ())) > 1:
        raise ValueError("it holds more than arithmetic on columns")
    for part in parts:
        yield from columns_in(part, inside)


@dataclass
class Interpreter:
    """For trees that `columns_in` has passed."""

    columns: dict[str, pd.Categorical | np.ndarray]
    learnt: dict[str, Any]  # by a call's text: its knots and the like, which the first use fills in

    def __call__(self, node: ast.AST) -> Any:
        match node:
            case ast.Name(id=name):
                return self.columns[name]
            case ast.Constant(value=value):
                return value if isinstance(value, str | bool | None) else float(value)  # type: ignore[arg-type]
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self(item) for item in items]
            case ast.UnaryOp(op=operator, operand=only):
                return _operation(operator, self(only))
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return _operation(operator, self(left), self(right))
            case ast.Call(func=ast.Name(id=function), args=[first, *_]) if function in _LEARNING:
                return self._transformed(function, self(first), node)
            case ast.Call(func=ast.Name(id=function), args=[only]):
                return _PLAIN[function](_numbers(self(only))) if function in _PLAIN else self(only)
        raise ValueError("it holds more than arithmetic on columns")

    def _transformed(self, function: str, values: Any, call: ast.Call) -> Any:
        from formulaic.transforms import TRANSFORMS

        names = _LEARNING[function]
        given = dict(zip(names, call.args[1:], strict=False)) | {str(each.arg): each.value for each in call.keywords}
        if len(given) != len(call.args[1:] + call.keywords) or given.keys() - set(names):
            raise ValueError(f"{function}() takes a column{f', and {listed(names, len(names))}' * bool(names)}")
        settings = {name: self(node) for name, node in given.items()}
        for name in settings.keys() & {"df", "degree"}:
            if settings[name] is not None:
                if settings[name] not in range(MOST_DEGREES + 1):
                    raise ValueError(f"{name} must be a whole number up to {MOST_DEGREES}")
                settings[name] = int(settings[name])
        if function not in ("center", "scale") and (values := _numbers(values)).ndim != 1:
            raise ValueError(f"{function}() takes one column")
        return TRANSFORMS[function](values, **settings, _state=self.learnt.setdefault(ast.unparse(call), {}))


def _operation(operator: ast.AST, *sides: Any) -> np.ndarray:
    """Groups compare by their labels. True is 1."""
    if isinstance(operator, ast.Eq | ast.NotEq) and any(isinstance(side, pd.Categorical) for side in sides):
        texts = [np.asarray(side if isinstance(side, pd.Categorical) else label(side), object) for side in sides]
        return _OPERATORS[type(operator)](*texts).astype(float)
    return _OPERATORS[type(operator)](*map(_numbers, sides)).astype(float)


def _numbers(values: Any) -> np.ndarray:
    if isinstance(values, pd.Categorical | str | list | dict | None):
        raise ValueError("it does arithmetic on what is no column of numbers")
    return np.asarray(values, float)
