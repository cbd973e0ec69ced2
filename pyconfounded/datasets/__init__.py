"""Data to try Confounded on."""

from ._bladder import bladder
from ._depmap import depmap
from ._simulate import simulate
from ._tcga import tcga

__all__ = ["bladder", "depmap", "simulate", "tcga"]
