"""One stage of correction per batch key, each applied to the output of the one before."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .._core.design import nested
from .._core.model import Findings
from .._numerics.pieces import TILE
from .absent import absent_genes
from .linear.stage import LinearStage
from .request import Request
from .rows import Rows
from .stage import Stage

GPU_TILE = 2048
MAX_CROSSED_LEVELS = 100


@dataclass
class Link:
    levels: list[str]
    crossed: list[int]  # later keys, whose effects this stage leaves for their own stages
    stage: Stage | LinearStage
    absent: Tensor | None = None  # batches x genes that stay as they are


def _tiles(groups: Tensor, size: int) -> list[tuple[Tensor, int]]:
    """Positions of the rows of one group at a time, padded to `size` by repeats, with the number of real ones.

    With one shape for every product, other rows can't change how a row's values round, and so tip one to zero.
    """
    order = groups.argsort(stable=True)
    tiles = [tile for rows in order.split(groups.unique(return_counts=True)[1].tolist()) for tile in rows.split(size)]
    return [(torch.cat([tile, tile[:1].expand(size - len(tile))]), len(tile)) for tile in tiles]


@dataclass
class Chain:
    links: list[Link]
    fitted_keys: Tensor  # sorted hashes of the rows that it was fitted on
    tile: int

    @property
    def corrects(self) -> bool:
        return any(link.stage.corrects for link in self.links)

    def is_reference(self, codes: Tensor) -> Tensor:
        reference = self.links[0].stage.reference
        return codes[:, 0] == (-1 if reference is None else reference)

    @staticmethod
    def _rows(rows: Rows, codes: Tensor, key: int, crossed: list[int], sizes: list[int]) -> Rows:
        later = [torch.nn.functional.one_hot(codes[:, other], sizes[other]).float() for other in crossed]
        removed = rows.removed if key == 0 else rows.removed[:, :0]
        return replace(rows, batch=codes[:, key], kept=torch.cat([rows.kept, *later], 1), removed=removed)

    def _apply(self, link: Link, values: Tensor, rows: Rows, genes: bool) -> tuple[Tensor, Tensor]:
        stage = link.stage
        assert stage.basis is not None
        place = torch.searchsorted(self.fitted_keys, rows.keys).clamp_max(len(self.fitted_keys) - 1)
        fitted = self.fitted_keys[place] == rows.keys
        result = torch.empty_like(values) if genes and stage.corrects else values
        latent = values.new_empty(len(values), stage.basis.axes.shape[1])
        for tile, real in _tiles(2 * rows.batch + fitted, GPU_TILE if values.is_cuda else self.tile):
            corrected, points = stage(values.index_select(0, tile), rows[tile], bool(fitted[tile[0]]), genes)
            latent[tile[:real]] = points[:real]
            if result is not values:
                result.index_copy_(0, tile[:real], corrected[:real])
        if link.absent is not None and result is not values:
            result = torch.where(link.absent[rows.batch], values, result)
        return result, latent

    def __call__(self, values: Tensor, codes: Tensor, rows: Rows, *, genes: bool = True) -> tuple[Tensor, Tensor]:
        """The corrected values and the latent. `codes` has a column per batch key, and replaces `rows.batch`."""
        sizes = [len(link.levels) for link in self.links]
        for key, link in enumerate(self.links):
            own = self._rows(rows, codes, key, link.crossed, sizes)
            values, latent = self._apply(link, values, own, genes or key + 1 < len(sizes))
        return values, latent

    @classmethod
    def fit(
        cls,
        values: Tensor,
        keys: list[pd.Categorical],
        rows: Rows,
        subject: Tensor,
        settings: Request,
        done: Callable[[float], object],
    ) -> tuple["Chain", list[Findings]]:
        codes = torch.tensor(np.stack([key.codes for key in keys], 1), device=values.device).long()
        sizes = [len(key.categories) for key in keys]
        typical = len(values) // max(sizes)
        self = cls([], rows.keys.sort().values, TILE if typical > 200 else 64 if typical > 32 else 32)
        findings: list[Findings] = []
        for at, key in enumerate(keys):
            last = at + 1 == len(keys)
            later = range(at + 1, len(keys))
            crossed = [other for other in later if sizes[other] <= MAX_CROSSED_LEVELS and not nested(keys[other], key)]
            own = self._rows(rows, codes, at, crossed, sizes)
            order = own.batch.argsort(stable=True)
            local = replace(settings, reference=None if at else settings.reference, genes=settings.genes or not last)
            local.follows = any(earlier.found for earlier in findings)
            stage, found = (
                LinearStage.fit(values[order], own[order], subject[order], local)
                if settings.linear
                else Stage.fit(values[order], own[order], local, lambda share: done(share / len(keys)))
            )
            absent = None if settings.zeros == "none" else absent_genes(values, own.batch) & ~settings.skipped
            self.links.append(
                Link(list(key.categories), crossed, stage, absent if absent is not None and absent.any() else None)
            )
            findings.append(replace(found, clusters=found.clusters[order.argsort()]))
            if not last:
                values, _ = self._apply(self.links[-1], values, own, True)
        return self, findings
