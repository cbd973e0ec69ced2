"""A first alignment of the latent: soft clusters, a shift per batch, and shrunk offsets per batch and cluster."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .rows import Rows
from .target import Target

ROUNDS = 20
MAX_CLUSTERS = 40
EVENNESS = 0.7  # how hard a batch is spread evenly over nearby clusters; distant ones cost too much to reach
OFFSET_PRIOR = 4.0  # an offset seen in this many samples is halved
FULL_PRIOR = 400  # in a smaller set clusters are smaller too, and the prior falls with them, or no offset would count
SHIFT_CAP = 50.0  # a cluster's say in the shift levels off at this many samples
GROUP_GAP = 4.0  # protected groups stand this many cluster widths apart
NOISE_LEFT = 0.4  # below 1, as offsets are shrunk already and neighbouring clusters average their noise out


def _kmeans(points: Tensor, clusters: int, generator: torch.Generator) -> Tensor:
    """Greedy k-means++ and a few Lloyd steps, kept on the device."""
    nearest, chosen = torch.full_like(points[:, 0], 1e30), []
    for _ in range(clusters):
        options = torch.multinomial(nearest.cpu() + 1e-9, 4, replacement=True, generator=generator).to(points.device)
        distances = torch.minimum(nearest, torch.cdist(points[options], points).square())
        best = distances.sum(1).argmin()
        nearest = distances[best]
        chosen.append(options[best])
    centres = points[torch.stack(chosen)]
    for _ in range(8):
        member = torch.nn.functional.one_hot(torch.cdist(points, centres).argmin(1), clusters).float()
        centres = (member.T @ points + 1e-3 * centres) / (member.sum(0)[:, None] + 1e-3)
    return centres


def _offset_prior(counts: Tensor) -> Tensor:
    return OFFSET_PRIOR * (counts.sum() / FULL_PRIOR).sqrt().clamp_max(1)


@dataclass
class Mixture:
    centres: Tensor  # clusters x rank
    makeup: Tensor  # clusters x protected groups
    width: float  # the variance of a cluster's kernel
    shift: Tensor  # batches x rank
    offsets: Tensor  # batches x clusters x rank
    pull: Tensor  # batches x clusters, log weights

    def _logits(self, products: Tensor, norms: Tensor, rows: Rows) -> Tensor:
        apart = rows.groups @ self.makeup.T - self.makeup.square().sum(1) / 2
        return (products - norms / 2) / self.width + GROUP_GAP**2 * apart

    def membership(self, latent: Tensor, rows: Rows) -> Tensor:
        """Soft clusters of points that are already aligned."""
        return self._logits(latent @ self.centres.T, self.centres.square().sum(1), rows).softmax(1)

    def _own_logits(self, points: Tensor, rows: Rows) -> Tensor:
        codes, local = rows.batch.unique_consecutive(return_inverse=True)  # a tile has one batch of maybe hundreds
        centres, rows = self.centres + self.shift[codes, None] + self.offsets[codes], replace(rows, batch=local)
        return self._logits(rows.times(points, centres.mT), centres.square().sum(2)[rows.batch], rows)

    def move(self, points: Tensor, rows: Rows) -> Tensor:
        """What the batch adds to each point."""
        member = (self._own_logits(points, rows) + self.pull[rows.batch]).softmax(1)
        return self.shift[rows.batch] + rows.times(member, self.offsets)

    @classmethod
    def fit(
        cls, points: Tensor, rows: Rows, target: Target, start: Tensor, trust: float, generator: torch.Generator
    ) -> "Mixture":
        """Start from the shift `start`. `trust`, from 0 to 1, scales every move."""
        (count, rank), batches = points.shape, len(start)
        clusters = max(1, min(int(0.9 * count**0.5), MAX_CLUSTERS))
        shifted = points - start[rows.batch]
        centres = _kmeans(shifted, clusters, generator)
        width = float(torch.cdist(shifted, centres).amin(1).square().mean()) / (2 * rank**0.5) + 1e-8
        makeup = points.new_zeros(clusters, 0)
        if rows.groups.shape[1]:
            gap = GROUP_GAP * width**0.5
            both = _kmeans(torch.cat([shifted, gap * rows.groups], 1), clusters, generator)
            centres, makeup = both[:, :rank], both[:, rank:] / gap
        zeros = points.new_zeros(batches, clusters, rank)
        self = cls(centres, makeup, width, start, zeros, zeros[..., 0].clone())
        if trust > 0:
            for _ in range(ROUNDS):
                member = self._assign(points, rows, EVENNESS * trust)
                self._update(rows.cross(member, points), rows.sums(member)[..., None], target, trust)
            self._leave_noise(points, member, rows, target)
        return self

    def _assign(self, points: Tensor, rows: Rows, evenness: float) -> Tensor:
        """Sinkhorn steps of unbalanced transport between each batch and the pooled clusters."""
        logits, shares = self._own_logits(points, rows), rows.sizes()[:, None] / len(points)
        for _ in range(2):
            counts = rows.sums((logits + self.pull[rows.batch]).softmax(1))
            self.pull = evenness / (1 + evenness) * (self.pull + ((shares * counts.sum(0) + 1) / (counts + 1)).log())
        return (logits + self.pull[rows.batch]).softmax(1)

    def _update(self, sums: Tensor, counts: Tensor, target: Target, trust: float) -> None:
        means = sums / (counts + 1e-6)

        def pooled(weights: Tensor, values: Tensor) -> Tensor:
            return (weights * values).sum(0) / (weights.sum(0) + 1e-6)

        say = counts * SHIFT_CAP / (counts + SHIFT_CAP)
        for _ in range(10):
            gaps = means - pooled(say, means - self.shift[:, None])
            self.shift = trust * target.contrast @ ((say * gaps).sum(1) / (say.sum(1) + 0.5))
        means, belief = means - self.shift[:, None], counts / (counts + _offset_prior(counts))
        centres = pooled(belief, means)
        offsets = trust * belief * (means - centres)
        anchor = pooled(counts, offsets) if target.reference is None else offsets[target.reference]
        self.centres = centres + anchor
        self.offsets = (offsets - anchor * counts / (counts + 1)) * target.moves[:, None, None]

    def _leave_noise(self, points: Tensor, member: Tensor, rows: Rows, target: Target) -> None:
        """Shorten each shift and offset by the length that sampling noise alone would give it."""
        fitted = member @ self.centres + self.shift[rows.batch] + rows.times(member, self.offsets)
        counts = rows.sums(member)
        others = 1 - counts / counts.sum(0).clamp_min(1e-6)
        variance = (points - fitted).square().sum(1).mean()
        share = variance.sqrt() * target.error(1 / rows.sizes()) / (self.shift.norm(dim=1) + 1e-9)
        self.shift = self.shift * (1 - share).clamp_min(0)[:, None]
        noise = variance * rows.sums(member.square()) / (counts + _offset_prior(counts)) ** 2
        share = (noise * others.clamp_min(0) / (self.offsets.square().sum(2) + 1e-9)).sqrt()
        self.offsets = self.offsets * (1 - NOISE_LEFT * share).clamp_min(0)[..., None]
