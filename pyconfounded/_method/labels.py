"""Give samples a label from aggregates. Each label is a few clusters in the embedding, which share one covariance.

    chance[l] ~ sum_{c in l} (size[c] (1 + distance[c]² / dimensions)^-dimensions)^sharpness

The sharpness is the one under which the labels of a batch that was left out are likeliest. It is lessened a little,
as that batch was aligned together with the others, and a new one is not.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from sklearn.covariance import oas
from torch import Tensor
from torch.nn.functional import one_hot

from .._numerics.linalg import matrix_power
from .._numerics.pieces import by_rows, group_means
from . import settings
from .cells.clusters import k_means
from .privacy import large_clusters

FEWEST_OF_A_LABEL = 3  # the mean of fewer would be near to a sample


def is_new(distance: Tensor) -> Tensor:
    """The chance that the reference has nothing like this. `distance` is a squared one, over the usual."""
    return 1 - 1 / (1 + (distance / settings.NEW_TYPE).pow(settings.NEW_STEEPNESS))


@dataclass
class Labeller:
    name: str  # of the column
    labels: list[str]
    label: Tensor  # clusters: a position among those
    counts: Tensor
    centres: Tensor  # clusters x dimensions, whitened
    whitening: Tensor
    sharpness: float = 0.5

    @classmethod
    def fit(cls, name: str, points: Tensor, given: np.ndarray, batch: np.ndarray) -> "Labeller":
        """`given` and `batch` have a label and a code for each point. Batches are left out whole, if there are any."""
        labels, codes = np.unique(given, return_inverse=True)
        fold = (batch if batch.min() < batch.max() else np.arange(len(batch))) % settings.LABEL_FOLDS
        grid = 2 ** torch.arange(-4, 2.1, 0.25)
        fits = -(grid.log() / 2).square()  # a wide prior, for labels that are never mistaken
        for is_held in (fold == code for code in np.unique(fold) if (fold != code).any()):
            others = cls._of(name, labels.tolist(), points[~is_held], codes[~is_held])
            scores, truth = others._scores(points[is_held]), torch.as_tensor(codes[is_held])
            is_right = others.label == truth[:, None]
            chances = torch.stack([((scores * sharpness).softmax(dim=1) * is_right).sum(dim=1) for sharpness in grid])
            fits += (chances + settings.LEAST_WRONG).log().sum(dim=1)
        sharpness = settings.MAPPED_SHARPNESS * float(grid[fits.argmax()])
        return replace(cls._of(name, labels.tolist(), points, codes), sharpness=sharpness)

    @classmethod
    def _of(cls, name: str, labels: list[str], points: Tensor, codes: np.ndarray) -> "Labeller":
        label, centres, counts, residuals = [], [], [], []
        for code in np.unique(codes):
            own = points[torch.as_tensor(codes == code)]
            clusters = min(len(own) // settings.CELLS_PER_LABEL_CLUSTER + 1, settings.LABEL_CLUSTERS)
            cluster = large_clusters(own, k_means(own, clusters, torch.Generator().manual_seed(0)))
            centres.append(group_means(own, cluster))
            counts.append(cluster.bincount())
            residuals.append(own - centres[-1][cluster])
            label += [code] * len(centres[-1])
        covariance, _ = oas(torch.cat([*residuals, points[:1] * 0]).numpy(), assume_centered=True)
        whitening = matrix_power(torch.as_tensor(covariance), -0.5)
        whitened = torch.cat(centres) @ whitening
        return cls(name, labels, torch.tensor(label), torch.cat(counts).float(), whitened, whitening)

    def _scores(self, points: Tensor) -> Tensor:
        dimensions = len(self.whitening)
        squares = torch.cdist(points @ self.whitening, self.centres).square() / dimensions
        return self.counts.log() - dimensions * squares.log1p()

    def __call__(self, points: Tensor, support: Tensor) -> tuple[Tensor, Tensor]:
        """Each sample's likeliest label, and the chance that it is right. `support` is that of any label being so."""
        members = one_hot(self.label).float()
        chances = by_rows(lambda part: (self._scores(part) * self.sharpness).softmax(dim=1) @ members, points)
        chance, label = chances.max(dim=1)
        return label, (chance * support).clamp_max(1)
