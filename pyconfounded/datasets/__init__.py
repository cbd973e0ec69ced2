"""Data to try Confounded on."""

from ._bladder import bladder
from ._simulate import simulate

__all__ = ["bladder", "simulate"]
