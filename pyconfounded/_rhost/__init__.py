"""What the R package calls. Only arrays, lists and scalars cross, and matrices are genes x samples on R's side."""

import logging
import warnings
from collections.abc import Callable
from typing import Any

from .._rbridge import use_host
from .._runtime.messages import log
from .._runtime.spelling import spoken_in
from . import correction, evaluation, inference, study
from .convert import plain

__all__ = ["call", "use_host"]
_FUNCTIONS: list[Callable[..., Any]] = [
    *(correction.correct, correction.fit, correction.load, correction.predict, correction.adapt, correction.simulate),
    *(
        evaluation.evaluate,
        evaluation.compare,
        evaluation.report,
        evaluation.design,
        evaluation.points,
        evaluation.transfer,
    ),
    *(inference.differential, inference.abundance, inference.factors),
    *(study.study, study.columns, study.summary, study.lasso_model, study.chances),
]
_CALLS = {function.__name__: function for function in _FUNCTIONS}


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage())


def call(name: str, arguments: dict[str, Any] | list[Any]) -> dict[str, Any]:
    """The value or the error, with the messages and warnings, for R to raise as its own conditions."""
    collector, handlers = _Collector(), log.handlers
    log.handlers, result = [collector], dict[str, Any]()
    try:
        with spoken_in("r"), warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            result["value"] = plain(_CALLS[name](**dict(arguments)))
    except (ValueError, TypeError, OSError, MemoryError, ImportError) as error:
        result["error"] = str(error)
    finally:
        log.handlers = handlers
    ours = [str(note.message) for note in caught if note.category is UserWarning]
    return result | {"messages": collector.lines, "warnings": list(dict.fromkeys(ours))}
