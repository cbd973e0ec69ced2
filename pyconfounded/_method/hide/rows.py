"""What hiding knows about samples besides their genes."""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from ..._design.coding import DesignMatrix
from ..._numerics import draws
from ..._numerics.linalg import ridge
from ..._numerics.pieces import group_means, tiled_product
from .. import settings as method_settings
from ..basis import Basis
from ..cells.mixture import closeness, k_means
from ..privacy import large_clusters
from ..study import Corrected, Samples
from . import settings


@dataclass
class Rows:
    """Columns are scaled so that each slope has a N(0, 1) prior."""

    batch: Tensor
    features: Tensor  # an intercept, the protected columns, the library size, the state and its clusters
    given: Tensor  # the same, with the state as far as batches may differ in it
    state: Tensor
    reach: Tensor  # x 1: scales the networks' moves, and is 0 where the default keeps a batch apart
    lag: Tensor  # what the genes show of those columns, beyond their values
    removed: Tensor
    keys: Tensor

    def __getitem__(self, index: Tensor | slice) -> "Rows":
        return Rows(*(getattr(self, field.name)[index] for field in fields(self)))


@dataclass
class Seen:
    """Of some samples, after the default's correction."""

    design: DesignMatrix
    batch: Tensor
    log_library_size: Tensor
    keys: Tensor  # for the draws: a hash of the genes that a sample detects, which no rounding changes
    embedding: Tensor
    lag: Tensor  # how far the genes lie from the embedding, as a rate for each gene can't follow all its moves

    @classmethod
    def of(cls, samples: Samples, corrected: Corrected, basis: Basis, batch: Tensor) -> "Seen":
        return cls(
            design=samples.design,
            batch=batch,
            log_library_size=samples.log_library_size,
            keys=draws.detection_keys(samples.logs),
            embedding=corrected.embedding,
            lag=basis(corrected.logs) - corrected.embedding,
        )


@dataclass
class Reading:
    """How what is seen of samples becomes `Rows`."""

    origin: Tensor
    unit: Tensor  # of each leading dimension
    centres: Tensor
    variance: float
    say: float  # from 0 to 1: the scale of the state among the given columns
    apart: Tensor  # clusters: from 0 to 1, how far one batch fills each, and those beside it
    usual_lag: Tensor  # (the state, its clusters, an intercept) x dimensions
    cluster_sd: float = 0.8  # the prior's, of a cluster's term: clusters add only the bends that the axes miss
    free_sd: float = 10.0  # of protected and removed columns, which are hardly shrunk

    @classmethod
    def fit(cls, seen: Seen, in_target: Tensor, *, types_differ: float, generator: torch.Generator) -> "Reading":
        """The state's slopes are shrunk by `types_differ`, the chance that batches hold different kinds of sample."""
        samples = len(seen.batch)
        points = seen.embedding[:, : min(samples // settings.SAMPLES_PER_AXIS + 1, method_settings.RANK)]
        clusters = min(samples // settings.SAMPLES_PER_AXIS + 1, settings.MOST_CLUSTERS)
        cluster = large_clusters(points, k_means(points, clusters, generator)).unique(return_inverse=True)[1]
        centres = group_means(points, cluster)
        radius = float(torch.cdist(points, centres).amin(dim=1).square().median()) + 1e-30  # squared
        near = torch.cdist(centres, centres).square().div(-radius).exp()[:, cluster]
        shares = near @ one_hot(seen.batch).float() / near.sum(dim=1, keepdim=True)
        due = seen.batch.bincount() / samples
        sd = points.std(dim=0)
        self = cls(
            origin=points.mean(dim=0),
            unit=sd + sd.mean() / 10 + 1e-30,
            centres=centres,
            variance=method_settings.KERNEL_WIDTH * radius / len(sd),
            say=(types_differ / (1 + samples * (1 - types_differ))) ** 0.5,
            apart=((shares - due) / (1 - due + 1e-6)).amax(dim=1).clamp_min(0).pow(settings.APART_POWER),
            usual_lag=points.new_empty(0),
        )
        place = pad(self._place(seen), (0, 1), value=self.free_sd).double()
        weighted = place * in_target[:, None]
        lag = (seen.lag[:, : len(sd)] / self.unit).double()
        usual = ridge(weighted.T @ place, weighted.T @ lag)
        return replace(self, usual_lag=usual.float())

    def _place(self, seen: Seen) -> Tensor:
        points = seen.embedding[:, : len(self.origin)]
        members = closeness(points, self.centres, self.variance, tiled_product).softmax(dim=1)
        return torch.cat([(points - self.origin) / self.unit, members * self.cluster_sd], dim=1)

    def __call__(self, seen: Seen) -> Rows:
        rank = len(self.origin)
        place = self._place(seen)
        free = torch.cat([seen.design.kept, seen.log_library_size], dim=1) * self.free_sd
        usual = tiled_product(pad(place, (0, 1), value=self.free_sd), self.usual_lag)
        lag = seen.lag[:, :rank] / self.unit - usual
        return Rows(
            batch=seen.batch,
            features=torch.cat([free, place], dim=1),
            given=torch.cat([free, place * self.say], dim=1),
            state=place[:, :rank],
            reach=1 - (place[:, rank:] * self.apart).sum(dim=1, keepdim=True) / self.cluster_sd,
            lag=pad(lag, (free.shape[1], len(self.centres))),
            removed=seen.design.removed * self.free_sd,
            keys=seen.keys,
        )
