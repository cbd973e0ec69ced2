"""Formulas, such as "~ sex * treatment + bs(age, df=4)". formulaic expands one into its terms, and runs none of it."""

import ast
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pandas as pd

from .._runtime.messages import one_line
from .columns import as_names
from .expressions import Interpreter, columns_in

LONGEST = 10_000  # characters
MOST_TERMS = 10_000  # and columns of interactions


def is_formula(term: object) -> bool:
    return isinstance(term, str) and term.startswith("~")


def terms_of(protect: Any, columns: Iterable[object]) -> list[str]:
    """Column names and formulas. A formula may lack its "~" if no column has that text as its name."""
    known = set(columns)

    def lacks_tilde(term: Any) -> bool:
        return term not in known and not is_formula(term) and bool(re.search(r"[+*:]|\w\(", str(term)))

    return [f"~ {term}" if lacks_tilde(term) else term for term in as_names(protect)]


def columns_of(terms: Iterable[str]) -> list[str]:
    """The columns that the terms read. One that a formula shares with another term is listed once."""
    terms = list(terms)
    names = [term for term in terms if not is_formula(term)]
    for term in terms:
        if is_formula(term):
            names += [name for name in Formula.of(term).columns.values() if name not in names]
    return names


@dataclass(frozen=True)
class Formula:
    terms: list[list[ast.expr]]  # each is the product of its factors
    columns: dict[str, str]  # their names, by the name in the trees
    groupings: set[str]  # columns inside C()
    splined: set[str]  # columns inside bs(), which ends at the fitted range

    @staticmethod
    @lru_cache
    def of(text: str) -> "Formula":
        """Of a formula, or of one column's name."""
        if not is_formula(text):
            return Formula([[ast.Name("x")]], {"x": text}, set(), set())
        quoted = list(dict.fromkeys(re.findall("`([^`]*)`", text)))
        aliases = {f"quoted_{at}_": name for at, name in enumerate(quoted)}
        try:
            terms = _terms(re.sub("`([^`]*)`", lambda match: f"quoted_{quoted.index(match[1])}_", text))
            found = [column for term in terms for factor in term for column in columns_in(factor)]
            if not found:
                raise ValueError("it names no column")
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError | MemoryError) else one_line(error)
            raise ValueError(
                f"{text.lstrip('~ ')[:200]!r} is no column, and can't be read as a formula: {cause.rstrip('.')}. "
                'Write one such as "~ sex * treatment + bs(age, df=4)".'
            ) from error
        groupings, splined = ({name for name, inside in found if function in inside} for function in ("C", "bs"))
        return Formula(terms, {name: aliases.get(name, name) for name, _ in found}, groupings, splined)

    def matrix(self, columns: dict[str, Any], learnt: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """Rows x coded columns, and a mask of those that are groups. Each level has one, and there is no intercept."""
        compute = Interpreter(columns, learnt)
        rows = len(next(iter(columns.values())))
        blocks, is_group, room = [], [], MOST_TERMS
        for term in self.terms:
            factors = [compute(factor) for factor in term]
            tables = [_table(factor, rows) for factor in factors]
            room -= math.prod(table.shape[1] for table in tables) * (len(term) > 1)
            if room < 0:
                raise ValueError(f"its interactions have over {MOST_TERMS:,} columns")
            blocks.append(reduce(lambda fast, slow: (slow[:, :, None] * fast[:, None]).reshape(rows, -1), tables))
            is_group += [all(isinstance(factor, pd.Categorical) for factor in factors)] * blocks[-1].shape[1]
        return np.hstack(blocks), np.array(is_group)


def _table(factor: Any, rows: int) -> np.ndarray:
    if isinstance(factor, pd.Categorical):
        return (factor.codes[:, None] == np.arange(len(factor.categories))).astype(float)
    values = np.asarray(np.column_stack(list(factor.values())) if isinstance(factor, dict) else factor, float)
    return values.reshape(rows, -1) if values.ndim else np.full((rows, 1), values)


def _terms(text: str) -> list[list[ast.expr]]:
    from formulaic import Formula, SimpleFormula, errors, parser  # a quarter of a second, which most calls don't need

    try:
        if len(text) > LONGEST or _expanded_size(parser.DefaultFormulaParser().get_ast(text)) > MOST_TERMS:
            raise ValueError(f"it has over {LONGEST:,} characters, or over {MOST_TERMS:,} terms")
        parsed = Formula(text)
    except (errors.FormulaicError, LookupError, TypeError, StopIteration, AttributeError) as error:
        raise ValueError(one_line(error)) from error
    if not isinstance(parsed, SimpleFormula):
        raise ValueError("it has several parts")
    terms = ([each for each in term.factors if each.eval_method.value != "literal"] for term in parsed)
    return [[_tree(factor) for factor in term] for term in terms if term]


def _tree(factor: Any) -> ast.expr:
    return ast.Name(factor.expr) if factor.eval_method.value == "lookup" else ast.parse(factor.expr, mode="eval").body


def _expanded_size(node: Any) -> float:
    """The most terms that formulaic will go through, for a node of its tree."""
    if not hasattr(node, "operator"):
        return 1
    symbol = node.operator.symbol
    sizes = [_expanded_size(part) for part in node.args]
    if symbol in ("**", "^"):
        power = getattr(node.args[1], "token", "")
        return max(sizes[0], 2) ** min(int(power), 64) if power.isdecimal() and sizes[0] <= MOST_TERMS else math.inf
    if symbol == ":":
        return math.prod(sizes)
    return math.prod(size + 1 for size in sizes) - 1 if symbol == "*" else sum(sizes)
