"""Label mapped samples from aggregates. Each label is a few clusters in the embedding, which share one covariance."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.covariance import oas
from sklearn.neighbors import NearestNeighbors
from torch import Tensor
from torch.nn.functional import one_hot

from ..._numerics.linalg import matrix_power
from ..._numerics.pieces import by_rows, group_means
from .. import settings
from ..cells.clusters import k_means
from ..privacy import large_clusters

FEWEST_OF_A_LABEL = 3  # the mean of fewer would be near to a sample
NEIGHBOURS = 15
COMPARED = 4000  # samples of a query, among which those are sought


@dataclass
class Labeller:
    name: str  # of the column
    labels: list[str]
    label: Tensor  # clusters: a position among those
    counts: Tensor
    centres: Tensor  # clusters x dimensions, whitened
    whitening: Tensor
    far: float = 2.0  # times the squared distance that a type's own samples have from its clusters
    covered: float = 0.25  # the support from which a state counts as covered
    steepness: float = 4.0  # the odds that a far sample is of a new type grow as this power

    @classmethod
    def fit(cls, name: str, points: Tensor, given: np.ndarray) -> "Labeller":
        """`given` has a label for each point."""
        labels, codes = np.unique(given, return_inverse=True)
        label, centres, counts, residuals = [], [], [], []
        for code in range(len(labels)):
            own = points[torch.as_tensor(codes == code)]
            clusters = min(len(own) // settings.CELLS_PER_CLUSTER + 1, settings.LABEL_CLUSTERS)
            cluster = large_clusters(own, k_means(own, clusters, torch.Generator().manual_seed(0)))
            centres.append(group_means(own, cluster))
            counts.append(cluster.bincount())
            residuals.append(own - centres[-1][cluster])
            label += [code] * len(centres[-1])
        covariance, _ = oas(torch.cat(residuals).numpy(), assume_centered=True)
        whitening = matrix_power(torch.as_tensor(covariance), -0.5)
        whitened = torch.cat(centres) @ whitening
        return cls(name, labels.tolist(), torch.tensor(label), torch.cat(counts).float(), whitened, whitening)

    def __call__(self, points: Tensor, support: Tensor) -> tuple[Tensor, Tensor]:
        """Each sample's likeliest label, and the confidence in it.

        That is the label's chance, lessened where the reference hardly covers the sample's state, and where the
        sample's neighbours lie far from every cluster, as a type that the reference lacks does.
        """
        dof = len(self.whitening)
        members = one_hot(self.label).float()

        def judged(part: Tensor) -> Tensor:
            squares = torch.cdist(part @ self.whitening, self.centres).square() / dof
            chances = (self.counts.log() - dof * squares.log1p()).softmax(dim=1) @ members  # Student's tails
            return torch.cat([chances, squares.amin(dim=1, keepdim=True)], dim=1)

        chances, distance = by_rows(judged, points).tensor_split([-1], dim=1)
        every = len(points) // COMPARED + 1
        count = min(len(points[::every]) // FEWEST_OF_A_LABEL + 1, NEIGHBOURS)
        near = NearestNeighbors(n_neighbors=count).fit(points[::every].numpy()).kneighbors(points.numpy())[1]
        far = distance[::every, 0][torch.as_tensor(near)].mean(dim=1) / self.far
        chance, label = chances.max(dim=1)
        return label, chance * (support / self.covered).clamp_max(1) / (1 + far**self.steepness)
