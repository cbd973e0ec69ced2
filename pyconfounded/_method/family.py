"""Choose the model, and what it assumes of the batches' composition."""

from dataclasses import dataclass

from .._design.design import Design
from . import settings


@dataclass
class Family:
    name: str  # "bulk" or "cells"
    composition: str  # "same" or "different"; or "auto", which the bulk model weighs by itself
    reason: str

    @classmethod
    def of(cls, kind: str, design: Design, composition: str) -> "Family":
        if composition != "auto":
            return cls(kind, composition, "it was asked for")
        if kind == "cells":
            return cls(kind, "different", "batches of single cells seldom hold the same mix")
        if design.bridges() >= settings.FEWEST_BRIDGES and not design.terms:
            return cls(kind, "different", "replicates bridge the batches, and nothing is protected")
        return cls(kind, "auto", "the data looks like a bulk experiment")
