"""Match the genes of new data to a model's."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .matrix import Matrix, in_memory
from .messages import listed
from .spelling import missing_mark


@dataclass
class GeneMatch:
    order: np.ndarray | None = None  # where the model's genes are in the data, unless they are in order

    @classmethod
    def of(cls, fitted: list[str] | None, fitted_count: int, genes: pd.Index | None, count: int) -> "GeneMatch":
        """By name where both sides have names, and else by position."""
        known = pd.Index(fitted or [])
        if genes is None or known.empty or known.equals(genes := genes.astype(str)):
            if count != fitted_count:
                raise ValueError(f"The model was fitted on {fitted_count:,} genes, and the data has {count:,}.")
            return cls()
        if len(missing := known.difference(genes, sort=False)):
            raise ValueError(
                f"The data lacks the genes {listed(missing)}. Add them as {missing_mark()}, or fit on the genes that "
                "are shared."
            )
        if len(extra := genes.difference(known, sort=False)):
            raise ValueError(f"The model was not fitted on the genes {listed(extra)}. Drop them.")
        if not (known.is_unique and genes.is_unique):
            raise ValueError("Some gene names repeat, so genes match by position only. Give them in the fitted order.")
        return cls(genes.get_indexer(known))

    def to_model(self, matrix: Matrix) -> Matrix:
        return matrix if self.order is None else in_memory(matrix[:, self.order])

    def to_data(self, fixed: Matrix) -> Matrix:
        return fixed if self.order is None else in_memory(fixed[:, self.order.argsort()])
