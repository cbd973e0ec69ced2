"""A Gaussian mixture of the latent states, with each batch's own weights, shift and offsets per cluster."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ... import settings
from ...target import Target
from ..rows import Rows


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


@dataclass
class Mixture:
    centres: Tensor  # clusters x rank
    makeup: Tensor  # clusters x protected groups
    width: float  # the variance of a cluster's kernel
    shift: Tensor  # batches x rank
    offsets: Tensor  # batches x clusters x rank
    pull: Tensor  # batches x clusters, log weights

    def _logits(self, products: Tensor, norms: Tensor, rows: Rows) -> Tensor:
        logits = products.sub_(norms, alpha=0.5).div_(self.width)
        if self.makeup.shape[1]:
            logits += settings.GROUP_GAP**2 * (rows.groups @ self.makeup.T - self.makeup.square().sum(1) / 2)
        return logits

    def membership(self, latent: Tensor, rows: Rows) -> Tensor:
        """Soft clusters of points that are already aligned."""
        return self._logits(latent @ self.centres.T, self.centres.square().sum(1), rows).softmax(1)

    def _own_logits(self, points: Tensor, rows: Rows) -> Tensor:
        if len(rows.slices) == 1:  # a tile has one batch of maybe hundreds
            centres = self.centres + self.shift[code := rows.slices[0][0]] + self.offsets[code]
            return self._logits(points @ centres.T, centres.square().sum(1), rows)
        centres = self.centres + self.shift[:, None] + self.offsets
        return self._logits(rows.times(points, centres.mT), rows.own(centres.square().sum(2)), rows)

    def own_membership(self, points: Tensor, rows: Rows) -> Tensor:
        """Soft clusters of points that still have their batch's effect."""
        return (self._own_logits(points, rows) + rows.own(self.pull)).softmax(1)

    def move(self, points: Tensor, rows: Rows) -> Tensor:
        """What the batch adds to each point."""
        return rows.own(self.shift) + rows.times(self.own_membership(points, rows), self.offsets)

    @classmethod
    def start(cls, points: Tensor, rows: Rows, shift: Tensor, generator: torch.Generator) -> "Mixture":
        """Clusters of the points less `shift`, with a kernel as wide as their noise."""
        count = max(1, min(int(len(points) ** 0.5), settings.MAX_CLUSTERS))
        shifted, rank = points - shift[rows.batch], points.shape[1]
        centres, makeup = _kmeans(shifted, count, generator), points.new_zeros(count, 0)
        width = (
            float(torch.cdist(shifted, centres).amin(1).square().mean() + 1e-6 * points.square().mean()) / rank + 1e-30
        )
        if rows.groups.shape[1]:
            gap = settings.GROUP_GAP * (settings.WIDE_KERNEL * width) ** 0.5
            both = _kmeans(torch.cat([shifted, gap * rows.groups], 1), count, generator)
            centres, makeup = both[:, :rank], both[:, rank:] / gap
        zeros = points.new_zeros(len(shift), count, rank)
        self = cls(centres, makeup, width, shift, zeros, zeros[..., 0].clone())
        self._assign(points, rows, even=False)
        return self

    def aligned(
        self, points: Tensor, rows: Rows, target: Target, even: int, own: int, reach: Tensor | None = None
    ) -> "Mixture":
        """Fitted by EM. No cluster of a batch moves further than `reach`, batches x rank, along any axis.

        For the first `even` rounds the kernel is wide, and a batch is spread over nearby clusters as the others are,
        which brings counterparts together. For `own` rounds it then has weights of its own, so that cells go back
        from states that their batch lacks.
        """
        self = replace(self, width=self.width * settings.WIDE_KERNEL, pull=self.pull * 0) if even else replace(self)
        for at in range(even + own):
            member = self._assign(points, rows, even=at < even)
            self._update(rows.cross(member, points), rows.sums(member)[..., None], target, reach)
        self._leave_noise(points, member, rows, target)
        return self

    def _assign(self, points: Tensor, rows: Rows, *, even: bool) -> Tensor:
        """Soft clusters, after two steps on the weights. The kernel doesn't change with them, so it is taken once."""
        kernel, shares = self._own_logits(points, rows).softmax(1), rows.sizes()[:, None] / len(points)

        def member() -> Tensor:
            joint = rows.own(self.pull.softmax(1)).mul_(kernel)
            return joint.div_(joint.sum(1, keepdim=True))

        for _ in range(2):
            counts = rows.sums(member())
            if even:  # a Sinkhorn step of unbalanced transport, in which distant clusters cost too much to reach
                self.pull = settings.EVENNESS * (self.pull + ((shares * counts.sum(0) + 1) / (counts + 1)).log())
            else:
                self.pull = (counts + settings.WEIGHT_PRIOR).log()
        return member()

    def _update(self, sums: Tensor, counts: Tensor, target: Target, reach: Tensor | None) -> None:
        means, belief = sums / (counts + 1e-6), counts / (counts + settings.OFFSET_PRIOR)

        def pooled(weights: Tensor, values: Tensor) -> Tensor:
            return (weights * values).sum(0) / (weights.sum(0) + 1e-6)

        def limited(moves: Tensor) -> Tensor:
            return moves if reach is None else moves.clamp(-reach[:, None], reach[:, None])

        say = counts / (counts + settings.SHIFT_CAP)
        for _ in range(10):
            gaps = means - pooled(say, means - self.shift[:, None])
            self.shift = limited((target.contrast @ ((say * gaps).sum(1) / (say.sum(1) + 0.01)))[:, None])[:, 0]
        means = means - self.shift[:, None]
        centres = pooled(belief, means)
        offsets = belief * (means - centres)
        anchor = pooled(counts, offsets) if target.reference is None else offsets[target.reference]
        offsets = (offsets - anchor * counts / (counts + 1)) * target.moves[:, None, None]
        self.offsets = limited(self.shift[:, None] + offsets) - self.shift[:, None]
        self.centres = centres + anchor

    def _leave_noise(self, points: Tensor, member: Tensor, rows: Rows, target: Target) -> None:
        """Shorten each shift and offset by the length that sampling noise alone would give it."""
        fitted = member @ self.centres + rows.own(self.shift) + rows.times(member, self.offsets)
        counts = rows.sums(member)
        others = 1 - counts / counts.sum(0).clamp_min(1e-6)
        variance = (points - fitted).square().sum(1).mean()
        share = variance.sqrt() * target.error(1 / rows.sizes()) / (self.shift.norm(dim=1) + 1e-30)
        self.shift = self.shift * (1 - share).clamp_min(0)[:, None]
        noise = variance * rows.sums(member.square()) / (counts + settings.OFFSET_PRIOR) ** 2
        share = (noise * others.clamp_min(0) / (self.offsets.square().sum(2) + 1e-30)).sqrt()
        self.offsets = self.offsets * (1 - settings.OFFSET_NOISE * share).clamp_min(0)[..., None]
