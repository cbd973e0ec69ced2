"""Batch effects that depend on the latent. Only models of release 0.1.0 have this term: the nuisance serves as well."""

from dataclasses import dataclass

from torch import Tensor

from ..rows import Rows


@dataclass
class Interaction:
    """For each batch, a low-rank product of the latent's features and gene loadings."""

    directions: Tensor  # batches x features x rank
    loadings: Tensor  # batches x rank x genes

    def __call__(self, features: Tensor, rows: Rows, reference: int | None) -> list[Tensor]:
        """Under each sample's batch, and under the reference if there is one."""
        own = rows.times(rows.times(features, self.directions), self.loadings)
        return [own] if reference is None else [own, features @ self.directions[reference] @ self.loadings[reference]]
