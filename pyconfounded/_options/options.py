"""The options of a correction, which every front end shares."""

from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from .._data.profile import SCALES
from .._design.columns import as_names, label
from .._design.design import Design
from .._design.formula import is_formula
from .._runtime.messages import require
from .._runtime.spelling import arg
from .paper import Paper

METHODS = ("residual", "paper")
COMPOSITIONS = ("auto", "same", "different")
SAME = 1e6  # the strength that `composition="same"` stands for


@dataclass(kw_only=True)
class Options:
    """`pp.confounded` explains each."""

    batch_key: Any = None
    method: str | Paper = "residual"
    protect: Any = field(default_factory=list)
    remove: Any = field(default_factory=list)
    reference: Any = None
    scale: str = "auto"
    mask_var: Any = None
    random_state: Any = 0
    composition: str = "auto"
    replicates: str | None = None
    zeros: str = "auto"
    skip_genes: Any = None
    n_comps: int | None = None
    hide: bool = False
    strength: float = 1.0
    order: str | None = None
    # What this call is to give. A model doesn't store these.
    output: str = "both"
    use_rep: str | None = None
    keep_model: bool = False  # it is saved, or stays in an estimator
    feature_kinds: list[int] | None = None  # a code for each gene, if some are antibodies or the like

    @property
    def stored(self) -> dict[str, Any]:
        own = ("output", "use_rep", "keep_model", "feature_kinds")
        return {name: value for name, value in vars(self).items() if name not in own}

    @property
    def fits_genes(self) -> bool:
        """Otherwise the embedding alone is wanted."""
        return self.keep_model or (self.output == "both" and self.use_rep is None)

    @property
    def odds(self) -> float:
        """The factor on the odds that a gap between batches of cells is technical."""
        return SAME if self.composition == "same" else max(self.strength, 1 / SAME)

    @property
    def paper(self) -> Paper | None:
        """The published network's settings, if that is the method."""
        return self.method if isinstance(self.method, Paper) else Paper() if self.method == "paper" else None

    def checked(self, design: Design, genes: int, names: pd.Index | None) -> "Options":
        """These options in plain types, with a seed drawn if none was given. Refuses those that can't work."""
        if not isinstance(self.method, Paper):
            require(self.method, METHODS, "method")
        require(self.scale, SCALES, "scale")
        require(self.composition, COMPOSITIONS, "composition")
        require(self.zeros, ("auto", "keep"), f"choice of {arg('zeros')} called")
        most = min(genes, len(design) - 1)
        if self.n_comps is not None and not (isinstance(self.n_comps, Integral) and 1 <= int(self.n_comps) <= most):
            raise ValueError(f"{arg('n_comps')} must be a whole number from 1 to {most:,} for this data.")
        if not isinstance(self.hide, bool | np.bool_):
            raise ValueError(f"{arg('hide')} must be true or false.")
        if not (isinstance(self.strength, Real) and 0 <= float(self.strength) < np.inf):
            raise ValueError(f"{arg('strength')} must be a number from 0 up. The default is 1.")
        if self.paper:
            self._check_paper(design)
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = (np.random.RandomState() if seed is None else seed).randint(2**31)
        return replace(
            self,
            batch_key=self.batch_key if isinstance(self.batch_key, str | None) else list(self.batch_key),
            protect=design.terms if any(map(is_formula, design.terms)) else as_names(self.protect),
            remove=design.removed_terms if any(map(is_formula, design.removed_terms)) else as_names(self.remove),
            reference=None if self.reference is None else label(self.reference),
            mask_var=_mask(self.mask_var, genes),
            skip_genes=gene_mask(self.skip_genes, genes, names, "skip_genes"),
            n_comps=None if self.n_comps is None else int(self.n_comps),
            hide=bool(self.hide),
            strength=float(self.strength),
            random_state=int(seed) % 2**32,
        )

    def _check_paper(self, design: Design) -> None:
        given = {
            "protect": design.protect.shape[1],
            "remove": design.remove.shape[1],
            "reference": self.reference is not None,
            "mask_var": self.mask_var is not None,
            "composition": self.composition != "auto",
            "replicates": design.replicates.shape[1],
            "order": design.order.shape[1],
            "zeros": self.zeros != "auto",
            "n_comps": self.n_comps is not None,
            "hide": self.hide,
            "strength": self.strength != 1,
        }
        names = [arg(name) for name, is_given in given.items() if is_given]
        if names:
            raise ValueError(f"The published network has no {', '.join(names)}. Use the default method.")


def _mask(given: Any, genes: int) -> list[bool] | None:
    if given is None:
        return None
    mask = np.asarray(given)
    if mask.dtype != bool or mask.shape != (genes,) or not mask.any():
        raise ValueError(f"{arg('mask_var')} needs a boolean for each of the {genes:,} genes, and one True.")
    return mask.tolist()


def gene_mask(given: Any, genes: int, names: pd.Index | None, role: str) -> list[bool] | None:
    """Names or a mask, as a mask."""
    if given is None:
        return None
    chosen = np.asarray(as_names(given))
    if chosen.dtype == bool and chosen.shape == (genes,):
        return chosen.tolist()
    if len(chosen) and (chosen.dtype.kind not in "OU" or names is None):
        raise ValueError(f"{arg(role)} needs a boolean for each of the {genes:,} genes, or names that the data has.")
    known = pd.RangeIndex(genes) if names is None else names.astype(str)
    for name in pd.Index(chosen).difference(known):
        require(name, known, "gene")
    return known.isin(chosen).tolist()
