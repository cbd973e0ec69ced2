"""Judge a design and its corrections, test genes, and compare LASSO optimizers."""

from ._compare import compare
from ._differential import abundance, differential
from ._evaluate import check_design, evaluate
from ._factors import factors
from ._lasso import lasso_results, lasso_study, lasso_summary
from ._lasso_model import LassoModel, lasso_model
from ._report import report
from ._transfer import transfer_labels

__all__ = [
    "LassoModel",
    "abundance",
    "check_design",
    "compare",
    "differential",
    "evaluate",
    "factors",
    "lasso_model",
    "lasso_results",
    "lasso_study",
    "lasso_summary",
    "report",
    "transfer_labels",
]
