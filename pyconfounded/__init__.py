"""Remove batch effects from gene expression while each sample keeps its own biology."""

from importlib import import_module
from os import environ
from typing import TYPE_CHECKING, Any

# torch then asks Linux for huge pages, as numpy does. Without them, a large result costs more than its arithmetic.
environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

__version__ = "0.3.0"
__all__ = ["Confounded", "Paper", "datasets", "pl", "pp", "read", "tl"]
_HOMES = {"Confounded": "._estimator", "Paper": "._options.paper", "read": "._io"}

if TYPE_CHECKING:
    from . import datasets, pl, pp, tl
    from ._estimator import Confounded
    from ._io import read
    from ._options.paper import Paper


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import pyconfounded` and `confounded --help` are instant."""
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
