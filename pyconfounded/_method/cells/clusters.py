"""Clusters of cells, by k-means."""

import numpy as np
import torch
from sklearn.cluster import KMeans
from threadpoolctl import ThreadpoolController
from torch import Tensor

from ..._numerics.pieces import group_means
from .. import settings

_THREADS = ThreadpoolController()  # it takes a while to find the libraries


def cluster_count(cells: int) -> int:
    return min(max(cells // settings.CELLS_PER_CLUSTER, 4), settings.MOST_CLUSTERS)


def k_means(points: Tensor, clusters: int, generator: torch.Generator) -> Tensor:
    """The centres. They are found on one thread, as the rounding depends on the number."""
    rows = points.cpu().numpy().astype(float)
    rows = rows[np.lexsort((rows.sum(axis=1), rows[:, 0]))]  # so that the cells' order changes nothing
    distinct = rows[np.diff(rows, axis=0, prepend=np.nan).any(axis=1)]
    seed = int(torch.randint(2**31, (1,), generator=generator))
    with _THREADS.limit(limits=1):
        found = KMeans(min(clusters, len(distinct)), n_init=1, max_iter=10, random_state=seed).fit(distinct)
    return torch.as_tensor(found.cluster_centers_, dtype=points.dtype, device=points.device)


def within_clusters(values: Tensor, points: Tensor, generator: torch.Generator) -> Tensor:
    """Each cell's values, less the means of its cluster among the `points`."""
    cluster = torch.cdist(points, k_means(points, cluster_count(len(points)), generator)).argmin(dim=1)
    return values - group_means(values, cluster)[cluster]
