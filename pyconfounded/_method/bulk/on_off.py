"""Genes that are on in some samples and off in others, as Y genes are.

A batch that happens to hold more of one state has another mean, and that is no batch effect. So the step between the
states is a covariate of that gene alone. Off values at the floor can't show a shift, and lose their weight.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._numerics.pieces import group_means
from .. import settings
from ..floor import response


@dataclass
class OnOff:
    """Each entry has a value per gene."""

    threshold: Tensor  # halfway between the least value and the largest
    step: Tensor  # from off to on, inside batches
    variance: Tensor  # inside the states, with the batches' shifts, as those can blur them too
    off_level: Tensor
    mixed: Tensor  # the share of the state's variance that is inside batches; one without both can't show its state

    @staticmethod
    def measure(logs: Tensor, weight: Tensor, batch: Tensor) -> tuple[Tensor, ...]:
        """The entries for some genes. `logs` and `weight` are samples x genes, and 0 where a value is missing."""
        unmeasured = weight == 0
        least = logs.masked_fill(unmeasured, torch.inf).amin(dim=0)
        largest = logs.masked_fill(unmeasured, -torch.inf).amax(dim=0)
        threshold = ((least + largest) / 2).nan_to_num()
        off = (logs < threshold) * weight
        shares = group_means(weight, batch)

        def within(values: Tensor) -> Tensor:
            return (values - (group_means(values, batch) / shares.clamp_min(1e-9))[batch]) * weight

        state = -within(off)
        deviations = within(logs)
        step = (state * deviations).sum(dim=0) / state.square().sum(dim=0).clamp_min(1e-6)
        on = weight - off
        off_level = (logs * off).sum(dim=0) / off.sum(dim=0).clamp_min(1)
        on_level = (logs * on).sum(dim=0) / on.sum(dim=0).clamp_min(1)
        squares = off * (logs - off_level).square() + on * (logs - on_level).square()
        variance = squares.sum(dim=0) / (weight.sum(dim=0) - 2).clamp_min(1)
        spread = off.sum(dim=0) * on.sum(dim=0) / weight.sum(dim=0).clamp_min(1)
        mixed = state.square().sum(dim=0) / spread.clamp_min(1e-6)
        return threshold, step, variance, off_level, mixed

    def chance(self) -> Tensor:
        """That a gene has two states. A typical gene's variance is added, as few samples split cleanly by luck."""
        separation = self.step * (self.mixed / (self.variance + self.variance.median() + 1e-30)).sqrt()
        return (separation - settings.ON_OFF_SEPARATION).tanh().clamp_min(0)

    def lost_weight(self, chance: Tensor, floor: Tensor) -> Tensor:
        """Of a gene's off values: all at the floor, and none far above it."""
        return chance * (1 - response(self.off_level - floor))
