"""Remove batch effects from gene expression while each sample keeps its own biology."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = ["Confounded", "datasets", "pp"]

if TYPE_CHECKING:
    from . import datasets, pp
    from ._estimator import Confounded


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import pyconfounded` and `confounded --help` are instant."""
    if name == "Confounded":
        return import_module("._estimator", __name__).Confounded
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
