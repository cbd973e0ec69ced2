"""One stage of correction per batch key, each applied to the output of the one before."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from .._core.design import nested
from .._core.model import Findings
from .._numerics.pieces import RUN, TILE
from .absent import absent_genes
from .linear.stage import LinearStage
from .request import Request
from .rows import Rows
from .stage import Stage

MAX_CROSSED_LEVELS = 100
FEWEST_IN_TILE = 8


@dataclass
class Link:
    levels: list[str]
    crossed: list[int]  # later keys, whose effects this stage leaves for their own stages
    stage: Stage | LinearStage
    absent: Tensor | None = None  # batches x genes that stay as they are
    fitted_stage: Stage | None = None  # release 0.1.0 had parameters of their own for the rows that it was fitted on


@dataclass
class Chain:
    links: list[Link]
    tile: int
    fitted_keys: Tensor | None = None  # from release 0.1.0: sorted hashes of the rows that it was fitted on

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

    def _apply(self, link: Link, values: Tensor, rows: Rows, genes: bool) -> tuple[Tensor, Tensor, Tensor]:
        if (
            link.fitted_stage
            and self.fitted_keys is not None
            and (fitted := torch.isin(rows.keys, self.fitted_keys)).any()
        ):
            own = self._sorted(link.fitted_stage, values, rows, genes)
            other = own if fitted.all() else self._sorted(link.stage, values, rows, genes)
            result, latent, support = (
                torch.where(fitted if new.ndim == 1 else fitted[:, None], old, new)
                for old, new in zip(own, other, strict=True)
            )
        else:
            result, latent, support = self._sorted(link.stage, values, rows, genes)
        if link.absent is not None and result is not values:
            at = rows.own(link.absent).nonzero(as_tuple=True)
            result[at] = values[at]
        return result, latent, support

    def _sorted(self, stage: Stage | LinearStage, values: Tensor, rows: Rows, genes: bool) -> tuple[Tensor, ...]:
        """A stage takes rows that are sorted by batch."""
        if (rows.batch.diff() >= 0).all():
            return stage(values, rows, self.tile, genes)
        order = rows.batch.argsort(stable=True)
        parts, back = stage(values.index_select(0, order), rows[order], self.tile, genes), order.argsort()
        return tuple(part.index_select(0, back) for part in parts)

    def __call__(
        self, values: Tensor, codes: Tensor, rows: Rows, *, genes: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The corrected values, the embedding and the support. `codes` has a column per key, for `rows.batch`."""
        sizes, supports = [len(link.levels) for link in self.links], []
        for key, link in enumerate(self.links):
            own = self._rows(rows, codes, key, link.crossed, sizes)
            values, latent, support = self._apply(link, values, own, genes or key + 1 < len(sizes))
            supports.append(support)
        return values, latent, torch.stack(supports).amin(0)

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
        self = cls([], min(max(2 ** (typical.bit_length() - 1), FEWEST_IN_TILE), TILE if settings.linear else RUN))
        findings: list[Findings] = []
        for at, key in enumerate(keys):
            last = at + 1 == len(keys)
            later = range(at + 1, len(keys))
            crossed = [other for other in later if sizes[other] <= MAX_CROSSED_LEVELS and not nested(keys[other], key)]
            own = self._rows(rows, codes, at, crossed, sizes)
            order = own.batch.argsort(stable=True)
            local = replace(settings, reference=None if at else settings.reference, genes=settings.genes or not last)
            if at:
                counts = pd.crosstab(key.codes, keys[at - 1].codes).to_numpy()
                local.families = torch.as_tensor(
                    connected_components(counts @ counts.T)[1], device=values.device
                ).long()
            stage, found = (
                LinearStage.fit(values.index_select(0, order), own[order], subject[order], local)
                if settings.linear
                else Stage.fit(values.index_select(0, order), own[order], local, lambda share: done(share / len(keys)))
            )
            absent = None if settings.zeros == "none" else absent_genes(values, own.batch) & ~settings.skipped
            self.links.append(
                Link(list(key.categories), crossed, stage, absent if absent is not None and absent.any() else None)
            )
            findings.append(replace(found, clusters=found.clusters[order.argsort()]))
            if not last:
                values, *_ = self._apply(self.links[-1], values, own, True)
        return self, findings
