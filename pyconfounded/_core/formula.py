"""Formulas in `protect`, which formulaic parses.

formulaic runs a factor as Python, and a saved model holds its formula. So a factor may only be arithmetic on columns,
or a call of one of `FUNCTIONS`.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .columns import as_names
from .messages import listed, one_line
from .spelling import arg

FUNCTIONS = ("C", "I", "bs", "cr", "cc", "poly", "center", "scale", "log", "log2", "log10", "exp", "sqrt")
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Constant, ast.List, ast.Tuple, ast.keyword, ast.Expression)
_OPERATORS = (ast.operator, ast.unaryop, ast.cmpop, ast.Load)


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


@dataclass
class Formula:
    text: str  # with an alias for each name in backticks
    columns: dict[str, str] = field(default_factory=dict)  # their names, by the name in `text`
    groupings: set[str] = field(default_factory=set)  # columns inside C()
    splined: set[str] = field(default_factory=set)  # columns inside bs(), which ends at the fitted range

    @classmethod
    def of(cls, term: str) -> "Formula":
        import formulaic  # a quarter of a second, which most calls don't need

        quoted = list(dict.fromkeys(re.findall("`([^`]*)`", term)))
        aliases = {f"quoted_{at}_": name for at, name in enumerate(quoted)}
        self = cls(re.sub("`([^`]*)`", lambda match: f"quoted_{quoted.index(match[1])}_", term))
        try:
            parsed = formulaic.Formula(self.text)
            if not isinstance(parsed, formulaic.SimpleFormula):
                raise ValueError("it has several parts")
            names = [name for each in parsed for factor in each.factors for name in self._names(factor)]
            if not names:
                raise ValueError("it names no column")
        except (formulaic.errors.FormulaicError, SyntaxError, ValueError) as error:
            raise ValueError(
                f"In {arg('protect')}, {term.lstrip('~ ')!r} is no column, and can't be read as a formula: "
                f'{one_line(error).rstrip(".")}. Write one such as "~ sex * treatment + bs(age, df=4)".'
            ) from error
        self.columns = {name: aliases.get(name, name) for name in names}
        return self

    def _names(self, factor: Any) -> Iterator[str]:
        """The columns of one of formulaic's factors."""
        if factor.eval_method.value == "lookup":
            yield factor.expr
            return
        functions = set()
        for node in ast.walk(ast.parse(factor.expr, mode="eval")):
            if isinstance(node, ast.Call):
                self._note_call(node)
                functions.add(node.func)
            elif isinstance(node, ast.Name):
                yield from [] if node in functions else [node.id]
            elif not isinstance(node, _ARITHMETIC + _OPERATORS):
                raise ValueError(f"{factor.expr} is no arithmetic on columns")

    def _note_call(self, call: ast.Call) -> None:
        function = ast.unparse(call.func)
        if function not in FUNCTIONS:
            raise ValueError(f"its functions must be among {listed(FUNCTIONS, len(FUNCTIONS))}")
        inside = {node.id for first in call.args[:1] for node in ast.walk(first) if isinstance(node, ast.Name)}
        if function == "C":
            if len(call.args) != 1 or call.keywords or not isinstance(call.args[0], ast.Name):
                raise ValueError("C() takes one column")
            self.groupings |= inside
        if function == "bs":
            self.splined |= inside
