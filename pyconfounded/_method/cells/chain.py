"""The cell model: one stage of correction per batch key, each applied to the output of the one before."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import one_hot

from ..._core.columns import nested
from ..._core.model import Findings
from ..._numerics import blocks, draws
from ..absent import absent_genes
from ..basis import Basis
from ..study import Corrected, Samples, Study
from .rows import Rows
from .stage import Stage

MAX_CROSSED_LEVELS = 100
FEWEST_IN_TILE = 8


@dataclass
class Link:
    crossed: list[int]  # later keys, whose effects this stage leaves for their own stages
    stage: Stage
    absent: Tensor | None  # batches x genes that stay as they are

    def __call__(self, logs: Tensor, rows: Rows, *, tile: int, genes: bool) -> Corrected:
        if (rows.batch.diff() >= 0).all():
            corrected = Corrected(*self.stage(logs, rows, tile, genes))
        else:  # a stage takes rows that are sorted by batch
            order = rows.batch.argsort(stable=True)
            parts = self.stage(logs.index_select(0, order), rows[order], tile, genes)
            corrected = Corrected(*(part.index_select(0, order.argsort()) for part in parts))
        if self.absent is not None and corrected.logs is not logs:
            places = rows.own(self.absent).nonzero(as_tuple=True)
            corrected.logs[places] = logs[places]
        return corrected


@dataclass
class CellPart:
    levels: list[list[str]]
    links: list[Link]
    tile: int  # the rows of one batch that the encoder takes at a time

    @property
    def reference(self) -> int | None:
        return self.links[0].stage.reference

    @property
    def corrects(self) -> bool:
        return any(link.stage.corrects for link in self.links)

    @property
    def settles_zeros(self) -> bool:
        return True

    @property
    def basis(self) -> Basis:
        return self.links[-1].stage.basis

    def losses(self) -> np.ndarray:
        movers = [link.stage.encoder.mover for link in self.links]
        return np.vstack([np.zeros((0, 3)), *(mover.losses.cpu().numpy() for mover in movers if mover)])

    def rows(self, samples: Samples, hashes: Tensor, key: int, crossed: list[int]) -> Rows:
        design = samples.design
        later = [one_hot(design.batch[:, other], len(self.levels[other])).float() for other in crossed]
        return Rows(
            batch=design.batch[:, key].contiguous(),
            groups=design.groups,
            kept=torch.cat([design.covariates, *later], dim=1),
            removed=design.removed if key == 0 else design.removed[:, :0],
            depth=samples.log_library_size,
            keys=hashes,
        )

    def __call__(self, samples: Samples, given: Tensor, *, genes: bool) -> Corrected:
        hashes = draws.detection_keys(samples.logs)  # rounding a row's values doesn't change which genes it detects
        logs = samples.logs
        supports = []
        for key, link in enumerate(self.links):
            rows = self.rows(samples, hashes, key, link.crossed)
            logs, embedding, support = link(logs, rows, tile=self.tile, genes=genes or link is not self.links[-1])
            supports.append(support)
        return Corrected(logs, embedding, torch.stack(supports).amin(dim=0))


def fit_cells(study: Study, done: Callable[[float], object]) -> tuple[CellPart, list[Findings]]:
    """`done` is called with each finished share of the work."""
    logs = study.samples.logs
    codes = study.samples.design.batch.T.cpu().numpy()
    typical = len(logs) // max(map(len, study.levels))
    part = CellPart(study.levels, links=[], tile=min(max(2 ** (typical.bit_length() - 1), FEWEST_IN_TILE), blocks.RUN))
    hashes = draws.detection_keys(logs)
    findings = []
    for key, batch in enumerate(codes):
        is_last = key + 1 == len(codes)
        later = [other for other in range(key + 1, len(codes)) if len(study.levels[other]) <= MAX_CROSSED_LEVELS]
        crossed = [other for other in later if not nested(codes[other], batch)]
        rows = part.rows(study.samples, hashes, key, crossed)
        order = rows.batch.argsort(stable=True)
        stage, found = Stage.fit(
            logs.index_select(0, order),
            rows[order],
            replace(study, reference=None) if key else study,
            families=_families(batch, codes[key - 1]).to(logs.device) if key else None,
            genes=study.options.fits_genes or not is_last,
            done=lambda share: done(share / len(codes)),
        )
        absent = absent_genes(logs, rows.batch) & ~study.skipped if study.has_floor else None
        part.links.append(Link(crossed, stage, absent=absent if absent is not None and absent.any() else None))
        findings.append(replace(found, clusters=found.clusters[order.argsort()]))
        if not is_last:
            logs = part.links[-1](logs, rows, tile=part.tile, genes=True).logs
    return part, findings


def _families(batch: np.ndarray, earlier: np.ndarray) -> Tensor:
    """Codes the sets of batches that the `earlier` key has aligned as wholes."""
    counts = pd.crosstab(batch, earlier).to_numpy()
    return torch.as_tensor(connected_components(counts @ counts.T)[1]).long()
