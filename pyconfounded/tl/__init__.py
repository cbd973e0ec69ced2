"""Judge a design and its corrections, and compare LASSO optimizers."""

from ._compare import compare
from ._evaluate import check_design, evaluate
from ._report import report

__all__ = ["check_design", "compare", "evaluate", "report"]
