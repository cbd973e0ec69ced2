"""Each option that a model stores, declared once. The estimator's arguments and the command line's flags follow.

`pp.confounded` explains them. This module imports no library, so that `confounded --help` is instant.
"""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from .paper import Paper

SCALES = ("auto", "counts", "linear", "log", "log2", "log10", "log1p", "fraction")
KINDS = ("auto", "cells", "bulk")
COMPOSITIONS = ("auto", "same", "different")


def _option(default: Any, meaning: str, takes: str | tuple[str, ...]) -> Any:
    """`takes` has the choices, or says what the flag takes."""
    return field(default=default, metadata={"meaning": meaning, "takes": takes})


@dataclass(eq=False, repr=False)
class Declared:
    batch_key: Any = None
    _: KW_ONLY
    method: str | Paper = "residual"
    protect: Any = _option((), 'columns whose effect must stay, or a formula: "~ sex + bs(age, df=4)"', "TERMS")
    remove: Any = _option((), "continuous confounders to take out, or a formula", "TERMS")
    reference: Any = _option(None, "a batch that stays as it is", "BATCH")
    kind: str = _option("auto", "what a row is", KINDS)
    scale: str = _option("auto", "of the values", SCALES)
    size_factors: str | None = _option(None, "each sample's depth, in place of our estimate", "COLUMN")
    mask_var: Any = _option(None, "marks the genes for the embedding (default: highly_variable), or all", "VAR")
    random_state: Any = 0
    composition: str = _option("auto", "whether the batches hold the same mix of samples", COMPOSITIONS)
    replicates: str | None = _option(None, "samples that share a value are the same specimen", "COLUMN")
    zeros: str = _option("auto", "keep: fill no zero, and make none", ("auto", "keep"))
    skip_genes: Any = _option(None, "genes that stay as they are, or a var column that marks them", "GENES")
    n_comps: int | None = _option(None, "the embedding's dimensions (default: 30)", "N")
    hide: bool = _option(False, "go on until a classifier can hardly tell the batch", "")
    strength: float = _option(1.0, "for cells: raise it to mix the batches harder (default: 1)", "NUMBER")
    labels: str | None = _option(None, "cell types, of some cells or all, that guide the alignment", "COLUMN")
    order: str | None = _option(None, "the run order or time, along which drift is removed", "COLUMN")
