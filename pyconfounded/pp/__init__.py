"""Corrections that write into an AnnData."""

from ._confounded import confounded

__all__ = ["confounded"]
