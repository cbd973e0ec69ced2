"""The hurdle model, with what it is told of each cell's state."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..._numerics import draws
from ..._numerics.pieces import by_rows, by_runs, least_positive, run_size
from ..absent import absent_genes
from ..cells.runs import Runs
from ..cells.state import Placed
from ..study import Samples, Study
from ..target import Target
from . import settings
from .decoder import Inputs, Problem
from .hurdle import Hurdle
from .rows import Rows


def _rows(samples: Samples, batch: Tensor) -> Rows:
    design = samples.design
    keys = draws.detection_keys(samples.logs)  # rounding a row's values doesn't change which genes it detects
    return Rows(batch, design.kept[:, 1:], design.removed, depth=samples.log_library_size, keys=keys)


@dataclass
class Reading:
    """How a cell's place becomes the hurdle model's inputs."""

    kept_moves: Tensor  # batches x clusters x dimensions: the target's own, which the genes keep
    mean_move: Tensor  # batches x dimensions
    state_sd: Tensor

    def __call__(self, logs: Tensor, placed: Placed, rows: Rows) -> Inputs:
        kept = rows.times(placed.members, self.kept_moves)
        state = (placed.state + kept) / self.state_sd
        features = [torch.ones_like(state[:, :1]), state, placed.members, rows.protected, rows.depth]
        move = (placed.move - kept - rows.own(self.mean_move)) / self.state_sd
        least = by_rows(lambda part: least_positive(part.nan_to_num(), 1), logs)
        limit = least + math.log(settings.FEW_MOLECULES)
        return Inputs(torch.cat(features, dim=1), torch.cat([move, rows.removed], dim=1), limit)

    @classmethod
    def fit(cls, placed: Placed, runs: Runs, target: Target) -> "Reading":
        totals = torch.tensordot(target.mix, runs.cross(placed.members, placed.move), 1)
        kept_moves = totals / (target.mix @ runs.sums(placed.members) + 1e-3)[..., None]
        mean_move = runs.means(placed.move - runs.times(placed.members, kept_moves))
        sd = placed.state.std(dim=0) + 1e-6 * placed.state.std() + 1e-30
        return cls(kept_moves, mean_move, state_sd=(sd * sd.mean() * len(sd)).sqrt())


@dataclass
class Hider:
    reading: Reading
    hurdle: Hurdle
    still: Tensor  # batches: true for those that stay as they are
    absent: Tensor  # batches x genes that stay

    @classmethod
    def fit(cls, samples: Samples, placed: Placed, runs: Runs, target: Target, study: Study) -> "Hider":
        """The cells are sorted by batch."""
        rows = _rows(samples, runs.batch)
        reading = Reading.fit(placed, runs, target)
        inputs = reading(samples.logs, placed, rows)
        problem = Problem.of(inputs, placed.state.shape[1], rows, target, bool(target.moves.any()), study.generator)
        seed = int(torch.randint(2**31, (1,), generator=study.generator))
        keys = draws.gene_keys(samples.logs.shape[1], seed, samples.logs.device)
        hurdle = Hurdle.fit(
            samples.logs, problem, keys, has_floor=study.has_floor, redraws=study.options.zeros != "keep"
        )
        still = ~target.moves & (not rows.removed.shape[1])
        return cls(reading, hurdle, still, absent=absent_genes(samples.logs, runs.batch) & study.has_floor)

    def __call__(self, samples: Samples, placed: Placed, runs: Runs) -> Tensor:
        """It takes rows of any batches together, so that many batches cost no more than a few."""
        rows = _rows(samples, runs.batch)
        inputs = self.reading(samples.logs, placed, rows)

        def redraw(index: slice, is_still: int) -> tuple[Tensor]:
            given = samples.logs[index]
            if is_still:
                return (given.clone(),)
            result = self.hurdle(given.nan_to_num(), inputs[index], rows[index])
            return (torch.where(given.isnan() | self.absent[runs.batch[index]], given, result),)

        return by_runs(redraw, self.still[runs.batch], run_size(samples.logs))[0]
