"""Batch effects that depend on the latent. Only models of release 0.1.0 have this term: the nuisance serves as well."""

from dataclasses import dataclass

from torch import Tensor


@dataclass
class Interaction:
    """For each batch, a low-rank product of the latent's features and gene loadings."""

    directions: Tensor  # batches x features x rank
    loadings: Tensor  # batches x rank x genes

    def __call__(self, features: Tensor, batch: int) -> Tensor:
        return features @ self.directions[batch] @ self.loadings[batch]
