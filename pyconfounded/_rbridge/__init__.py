"""Call the functions of methods.R. This is the only place that imports rpy2. Values cross as data, never as source."""

import re
import shutil
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from os import environ
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np

PACKAGES = {
    "combat": ["sva"],
    "combat_seq": ["sva"],
    "limma": ["limma"],
    "surrogates": ["sva", "withr"],
    "glmnet": ["glmnet"],
}
FOLDER = Path(__file__).parent
# A call's error comes back as text. What it printed is kept for `said`.
_RUNNER = """function(path) {
  methods <- source(path, local = new.env())$value
  methods$installed <- function(package) as.numeric(nzchar(system.file(package = package)))
  said <- character()
  function(name, arguments) {
    if (name == "said") {
      return(paste(said, collapse = "\\n"))
    }
    said <<- character()
    keep <- function(message) {
      said <<- c(said, conditionMessage(message))
      invokeRestart("muffleMessage")
    }
    printed <- utils::capture.output(result <- tryCatch(
      suppressWarnings(withCallingHandlers(do.call(methods[[name]], arguments), message = keep)),
      error = conditionMessage
    ))
    said <<- c(said, printed)
    result
  }
}"""
_NOTICE = re.compile("will not be adjusted|mean.only", re.I)
Runner = Callable[[str, dict[str, Any]], Any]
_host: list[Runner] = []
_one_at_a_time = RLock()


def use_host(evaluate: Callable[[str], Callable[[str], Runner]]) -> None:
    """Run in the R that started this Python, which needs no rpy2."""
    _host[:] = [evaluate(_RUNNER)(str(FOLDER / "methods.R"))]


@cache
def _embedded() -> Runner:
    if not (environ.get("R_HOME") or shutil.which("R")):
        raise ImportError("This needs R, which is not on the PATH. Install it, as with `apt-get install r-base-dev`.")
    if not find_spec("rpy2"):
        raise ImportError('This needs rpy2. Run `pip install ".[r]"` in the Confounded folder, or `pip install rpy2`.')
    libraries = environ.get("LD_LIBRARY_PATH", "")
    try:
        from rpy2 import robjects
        from rpy2.robjects import numpy2ri
    except Exception as error:  # a mismatch is an ImportError, an OSError or one of cffi's own
        raise ImportError(
            f"rpy2 doesn't match this R ({error}). With R before 4.5, run `pip install 'rpy2-rinterface<3.6.6'`. "
            "Otherwise run `pip install --force-reinstall --no-binary rpy2-rinterface rpy2-rinterface`."
        ) from error
    finally:
        # rpy2 puts the system's libraries first, which breaks any Python process that this one starts later.
        environ["LD_LIBRARY_PATH"] = libraries

    def run(name: str, arguments: dict[str, Any]) -> Any:
        with robjects.default_converter.context():
            runner = robjects.r(_RUNNER)(str(FOLDER / "methods.R"))
            with (robjects.default_converter + numpy2ri.converter).context():
                values = {key: robjects.conversion.get_conversion().py2rpy(value) for key, value in arguments.items()}
            result = runner(name, robjects.ListVector(values))
            return result[0] if isinstance(result, robjects.StrVector) else np.array(result)

    return run


def _run(name: str, arguments: dict[str, Any]) -> Any:
    with _one_at_a_time:
        return (_host[0] if _host else _embedded())(name, arguments)


def require(name: str) -> None:
    """Raise an ImportError with the remedy, unless the function `name` can run."""
    for package in PACKAGES[name]:
        if not np.all(_run("installed", {"package": package})):
            raise ImportError(
                f"This needs the R package {package}. "
                f'In R, run install.packages("BiocManager"); BiocManager::install("{package}")'
            )


def why_missing(name: str) -> str | None:
    try:
        require(name)
    except ImportError as error:
        return str(error)
    return None


def call(name: str, **arguments: Any) -> tuple[np.ndarray, list[str]]:
    """The result, and any notices that some genes or parts of the method were left out."""
    require(name)
    with _one_at_a_time:
        result = _run(name, {key: value for key, value in arguments.items() if value is not None})
        said = _run("said", {})
    if isinstance(result, str):
        raise ValueError(f"R's {PACKAGES[name][0]} stopped: {result}")
    return np.array(result), [line.strip() for line in said.splitlines() if _NOTICE.search(line)]
