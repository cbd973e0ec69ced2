"""Corrections that write into an AnnData."""

from ._confounded import confounded
from ._others import combat, combat_seq, limma, scale_batches, sva

__all__ = ["combat", "combat_seq", "confounded", "limma", "scale_batches", "sva"]
