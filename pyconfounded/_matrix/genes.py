"""Match the genes of new data to a model's."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._runtime.messages import listed
from .values import Matrix, in_memory

LEAST_SHARE = 0.5  # of a model's genes; with fewer, the names are most likely of another kind


@dataclass
class GeneMatch:
    order: np.ndarray | None = None  # where the model's genes are in the data, or -1; None if they are in order
    count: int = 0  # of the data's genes

    @classmethod
    def of(cls, fitted: list[str] | None, fitted_count: int, genes: pd.Index | None, count: int) -> "GeneMatch":
        """By name where both sides have names, and else by position."""
        known = pd.Index(fitted or [])
        if genes is None or known.empty or known.equals(genes := genes.astype(str)):
            if count != fitted_count:
                raise ValueError(f"The model was fitted on {fitted_count:,} genes, and the data has {count:,}.")
            return cls()
        if (shared := int(known.isin(genes).sum())) < LEAST_SHARE * len(known):
            raise ValueError(
                f"Too few genes in common: the data has {shared:,} of the model's {len(known):,}. The model's are like "
                f"{listed(known, 2)}, and the data's like {listed(genes, 2)}. Name them alike, or fit on the genes "
                "that are shared."
            )
        twice = [*known[known.duplicated() & known.isin(genes)], *genes[genes.duplicated() & genes.isin(known)]]
        if twice:
            raise ValueError(
                f"The gene names {listed(twice)} repeat, so they can't be matched. Make them unique, or keep the "
                "fitted order."
            )
        return cls(pd.Series(range(count), genes)[~genes.duplicated()].reindex(known, fill_value=-1).to_numpy(), count)

    @property
    def missing(self) -> np.ndarray:
        """The positions of the model's genes that the data lacks."""
        return np.flatnonzero([] if self.order is None else self.order < 0)

    @property
    def extra(self) -> np.ndarray:
        """The positions of the data's genes that the model lacks."""
        return np.arange(0) if self.order is None else np.setdiff1d(np.arange(self.count), self.order)

    def to_model(self, matrix: Matrix) -> Matrix:
        """Missing genes get another's values, for the caller to mask."""
        return matrix if self.order is None else in_memory(matrix[:, self.order])

    def to_data(self, fixed: Matrix, given: Matrix) -> Matrix:
        """With the extra genes as they are in `given`."""
        if self.order is None:
            return fixed
        parts, places = (
            [fixed[:, self.order >= 0], given[:, self.extra].astype(fixed.dtype)],
            np.r_[self.order[self.order >= 0], self.extra],
        )
        return in_memory(
            (type(given)(sp.hstack(parts)) if sp.issparse(fixed) else np.hstack(parts))[:, places.argsort()]
        )
