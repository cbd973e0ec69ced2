"""The options of one call, and which of them go together."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from .._data.description import SAID, Claim, Description
from .._design.columns import as_names, label
from .._design.design import OPTIONS, Design
from .._design.formula import is_formula
from .._runtime.messages import require
from .._runtime.spelling import arg
from .declared import Declared
from .paper import Paper

SAME = 1e6  # the strength that `composition="same"` stands for
OF_THE_NETWORK = ("method", "kind", "scale", "skip_genes")
OF_AN_EMBEDDING = ("protect", "remove", "reference", "kind", "composition", "replicates", "strength", "labels")
OF_A_MAPPING = ("protect", "remove", "order", "size_factors", "composition", "strength", "labels")


@dataclass(kw_only=True, eq=False)
class Options(Declared):
    """With what this call is to give, which a model doesn't store."""

    output: str = "both"
    use_rep: str | None = None
    keep_model: bool = False  # it is saved, or stays in an estimator
    feature_kinds: list[int] | None = None  # a code for each gene, if some are antibodies or the like

    @property
    def stored(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Declared)}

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

    def given(self, design: Design | None = None) -> list[str]:
        """The options that aren't at their defaults, but for the batch and the seed."""
        names = [OPTIONS[role] for role, frame in design.frames.items() if frame.shape[1]] if design else []
        for each in fields(Declared):
            value = getattr(self, each.name)
            is_empty = value is None or (isinstance(value, list | tuple) and not value)
            if not (is_empty or (np.isscalar(value) and value == each.default)):
                names.append(each.name)
        return [name for name in dict.fromkeys(names) if name not in ("batch_key", "random_state")]

    def claims(self, design: Design, of_object: Iterable[Claim]) -> list[Claim]:
        """What the user, the call and the object say of the data, in their order of rank."""
        has_order, has_replicates = (bool(frame.shape[1]) for frame in (design.order, design.replicates))
        claims = [
            (Claim(SAID, self.kind, self.scale), True),
            (Claim("replicates bridge the batches", "bulk"), design.bridges()),
            (Claim(f"{arg('order')} is given", "bulk", is_weak=True, has_readings=True), has_order),
            (Claim(f"{arg('replicates')} is given", "bulk", is_weak=True), has_replicates),
            *((claim, True) for claim in of_object),
            (Claim("an embedding is most likely one of cells", "cells", is_embedding=True), self.use_rep),
            (Claim(f"{arg('composition', 'different')} is given", "cells"), self.composition == "different"),
        ]
        return [claim for claim, holds in claims if holds]

    def check_used(self, description: Description, design: Design) -> None:
        """Refuse options that the model for this data would ignore."""
        given = set(self.given(design))
        kind, other = ("cells", "bulk") if description.is_cells else ("bulk samples", "cells")
        unused = given & ({"order", "replicates"} if description.is_cells else {"strength", "labels"})
        refuse(f"these are {kind}", sorted(unused), f", or give {arg('kind', other)}")
        refuse(f"{arg('composition', 'same')} is given", given & {"strength"} if self.composition == "same" else [])
        refuse("no genes are asked for", [] if self.fits_genes else given & {"hide"})
        check_takes_sizes(description, self.size_factors)

    def check_values(self) -> None:
        if not isinstance(self.method, Paper):
            require(self.method, ("residual", "paper"), "method")
        check_choices(**self.stored)
        if not isinstance(self.hide, bool | np.bool_):
            raise ValueError(f"{arg('hide')} must be true or false.")
        if not (isinstance(self.strength, Real) and 0 <= float(self.strength) < np.inf):
            raise ValueError(f"{arg('strength')} must be a number from 0 up. The default is 1.")

    def checked(self, design: Design, genes: int, names: pd.Index | None) -> "Options":
        """These options in plain types, with a seed drawn if none was given. Refuses those that can't work."""
        self.check_values()
        most = min(genes, len(design) - 1)
        if self.n_comps is not None and not (isinstance(self.n_comps, Integral) and 1 <= int(self.n_comps) <= most):
            raise ValueError(f"{arg('n_comps')} must be a whole number from 1 to {most:,} for this data.")
        if self.paper and (unused := [arg(name) for name in self.given(design) if name not in OF_THE_NETWORK]):
            raise ValueError(f"The published network has no {', '.join(unused)}. Use the default method.")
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


def check_choices(**given: Any) -> None:
    for each in fields(Declared):
        if each.name in given and isinstance(choices := each.metadata.get("takes"), tuple):
            require(given[each.name], choices, each.name.replace("zeros", f"choice of {arg('zeros')} called"))


def refuse(cause: str, unused: Iterable[str], remedy: str = "") -> None:
    if names := ", ".join(map(arg, unused)):
        raise ValueError(f"As {cause}, leave out {names}{remedy}.")


def check_takes_sizes(description: Description, given: object) -> None:
    if given is not None and not description.scale.has_sizes:
        refuse(f"the values are {description.scale}", ["size_factors"], ", or give the counts")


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
