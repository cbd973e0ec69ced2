"""Find mapped cells of a type that the reference lacks.

Each cluster differs from the reference by the batch's effect. A new type has markers far beyond that. A cell is new as
far as it shows those markers, wherever the alignment has put it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._model import SplitCluster
from ..._numerics.layout import Stored
from ..._numerics.pieces import tiled_product
from .. import settings
from ..basis import Basis
from ..labels import is_new
from ..privacy import FEWEST_IN_CLUSTER


@dataclass
class Novelty:
    markers: Basis  # an axis for each of the most unusual clusters
    expected: Tensor  # clusters x those axes: where the reference's like cells lie

    def __call__(self, logs: Tensor, layout: Stored, members: Tensor) -> Tensor:
        """For each cell, the chance that its type is new."""
        return (self.markers.of_stored(logs, layout) - tiled_product(members, self.expected)).amax(dim=1).clamp(0, 1)

    @classmethod
    def fit(
        cls, logs: Tensor, gaps: Tensor, members: Tensor, genes: Tensor, unit: Tensor
    ) -> tuple["Novelty", list[SplitCluster]]:
        """Also gives the clusters that seem new. `gaps` are the cells' from the reference, in each gene's `unit`."""
        sizes = members.sum(dim=0) + 1e-6
        shares = (members / sizes).T
        cluster = members.argmax(dim=1)
        means = shares @ gaps
        means -= means[cluster[:: len(cluster) // settings.PROFILES + 1]].median(dim=0).values
        errors = shares.square() @ gaps.square()
        excess = ((means.square() - settings.MARKER_MARGIN * errors).clamp_min(0) * (means > 0)).mean(dim=1)
        usual = excess[cluster].median() + settings.CHANCE_MARKERS * errors.mean(dim=1) + settings.SLIGHT_MARKERS
        chance, top = (is_new(excess / usual) * (sizes >= FEWEST_IN_CLUSTER)).topk(min(settings.NEW_TYPES, len(sizes)))
        shown = gaps @ means[top].T
        weight = chance / (settings.WHOLLY_NEW * (shares[top] @ shown).diag().abs() + 1e-9)
        markers = Basis(genes, torch.zeros_like(unit), means[top].T * weight / unit[:, None])
        found = [
            SplitCluster(float(sizes[code] / len(gaps)), genes[means[code].topk(min(3, len(genes))).indices].tolist())
            for code in top[chance > 0.5].tolist()
        ]
        return cls(markers, shares @ (logs.nan_to_num() @ markers.axes - shown * weight)), found
