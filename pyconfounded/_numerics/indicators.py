"""Columns of indicators, of which a sample has few. They are held by those few, as there may be thousands."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .layout import Stored


@dataclass
class Indicators:
    places: Tensor  # samples x k: the columns that aren't zero, and any others up to k
    weights: Tensor  # samples x k: their values
    columns: int

    @classmethod
    def of(cls, dense: Tensor) -> "Indicators":
        most = int((dense != 0).sum(dim=1).amax())
        places = dense.abs().topk(most, dim=1).indices
        return cls(places, dense.gather(1, places), dense.shape[1])

    def beside(self, other: "Indicators") -> "Indicators":
        places = torch.cat([self.places, other.places + self.columns], dim=1)
        return Indicators(places, torch.cat([self.weights, other.weights], dim=1), self.columns + other.columns)

    def __getitem__(self, rows: Tensor | slice) -> "Indicators":
        return Indicators(self.places[rows], self.weights[rows], self.columns)

    def dense(self) -> Tensor:
        return self.weights.new_zeros(len(self.weights), self.columns).scatter_(1, self.places, self.weights)

    def stored(self) -> tuple[Stored, Tensor]:
        samples, each = self.places.shape
        starts = torch.arange(samples + 1, dtype=torch.int32, device=self.places.device) * each
        return Stored(starts, self.places.flatten().int(), self.columns), self.weights.flatten()

    def cross(self, layout: Stored, values: Tensor, weight: Tensor) -> Tensor:
        """Columns x genes: the transposed indicators times a sparse matrix, with a `weight` for each sample."""
        total = values.new_zeros(self.columns, layout.genes)
        for places, weights in zip(self.places.T, self.weights.T, strict=True):
            total += layout.by_group(places, self.columns).cross(values, (weights * weight)[:, None]).view_as(total)
        return total
