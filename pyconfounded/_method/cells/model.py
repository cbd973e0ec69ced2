"""The cell model, as it is applied."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..._numerics import blocks
from ..._numerics.pieces import by_tiles
from ..basis import Basis
from ..hide.model import Hider
from ..study import Corrected, Samples
from .genes import GeneTerms
from .mixture import closeness
from .runs import Runs
from .state import Aligner, Placed


@dataclass
class MainKind:
    """Beside antibodies or other features, the genes are normalised on their own before they give the state."""

    genes: Tensor
    total: float

    def __call__(self, logs: Tensor) -> Tensor:
        linear = logs.clamp_min(0).expm1()
        return (linear * (self.total / linear[:, self.genes].nansum(dim=1, keepdim=True).clamp_min(1e-30))).log1p_()


@dataclass
class CellPart:
    """Its batches are the combinations of the keys' levels."""

    levels: list[list[str]]
    combinations: Tensor  # batches x keys
    reference: int | None  # a level of the first key
    tile: int  # the cells of one batch that are corrected at a time
    axes: Basis
    main_kind: MainKind | None
    aligner: Aligner
    cover: Tensor  # batches x clusters: from 0 to 1, how well other batches cover the cluster
    into: Tensor  # an affine map from the state to the embedding, with the bias last
    gene_centres: Tensor | None = None  # the coarser clusters that the genes have levels for
    terms: list[GeneTerms] | None = None
    hider: Hider | None = None

    @property
    def corrects(self) -> bool:
        return self.hider is not None or any(bool(kind.changes.any()) for kind in self.terms or [])

    @property
    def settles_zeros(self) -> bool:
        return self.hider is not None

    @property
    def basis(self) -> Basis:
        return Basis(self.axes.genes, self.axes.centre, self.axes.axes @ self.into[:-1])

    def losses(self) -> np.ndarray:
        mover = self.aligner.mover
        return np.zeros((0, 3)) if mover is None else mover.losses.cpu().numpy()

    def sorted(self, samples: Samples) -> tuple[Tensor, Runs]:
        """The order by batch. A new combination of levels takes the one that agrees with it in the coarsest keys."""
        given, inverse = samples.design.batch.unique(dim=0, return_inverse=True)
        weights = 0.5 ** torch.arange(given.shape[1], device=given.device)
        batch = ((given[:, None] == self.combinations) * weights).sum(dim=2).argmax(dim=1)[inverse]
        batch, order = batch.sort(stable=True)
        return order, Runs(batch)

    def place(self, samples: Samples, runs: Runs) -> Placed:
        """Of cells that are sorted by batch."""
        points = self.axes(samples.logs if self.main_kind is None else self.main_kind(samples.logs))

        def place(cells: Tensor, _: int) -> Placed:
            return self.aligner(points[cells], samples.design[cells], Runs(runs.batch[cells]))

        return Placed(*by_tiles(place, runs.batch, self.tile))

    def gene_members(self, states: Tensor) -> Tensor:
        assert self.gene_centres is not None
        return closeness(states, self.gene_centres, self.aligner.mixture.variance).softmax(dim=1)

    def __call__(self, samples: Samples, given: Tensor, *, genes: bool) -> Corrected:
        order, runs = self.sorted(samples)
        is_sorted = bool((order.diff() > 0).all())
        samples = samples if is_sorted else samples[order]
        placed = self.place(samples, runs)
        logs = samples.logs
        if genes and self.hider is not None:
            logs = self.hider(samples, placed, runs)
        elif genes and self.corrects:
            logs = self._divided(samples, placed, runs)
        embedding = torch.addmm(self.into[-1], placed.state, self.into[:-1])
        support = (placed.members * runs.own(self.cover)).sum(dim=1).clamp(0, 1)
        corrected = Corrected(logs, embedding, support)
        return corrected if is_sorted else Corrected(*(part[order.argsort()] for part in corrected))

    def _divided(self, samples: Samples, placed: Placed, runs: Runs) -> Tensor:
        changing = [(kind, kind.changes.tolist()) for kind in self.terms or []]

        def correct(cells: Tensor, batch: int) -> tuple[Tensor]:
            logs = samples.logs.index_select(0, cells)
            members = self.gene_members(placed.state[cells])
            for kind, changes in changing:
                if changes[batch]:
                    corrected = kind(logs.index_select(1, kind.genes), members, samples.design.removed[cells], batch)
                    logs.index_copy_(1, kind.genes, corrected)
            return (logs,)

        return by_tiles(correct, runs.batch, min(self.tile, blocks.tile_rows(samples.logs.shape[1])))[0]
