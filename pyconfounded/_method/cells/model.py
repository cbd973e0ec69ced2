"""The cell model, as it is applied."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..._design.coding import DesignMatrix
from ..._numerics import blocks
from ..._numerics.layout import Layout, Stored
from ..._numerics.pieces import by_blocks, tiled_product
from ..basis import Basis
from ..study import Corrected, Samples, adversary_losses, combination_of
from .genes import GeneTerms
from .mixture import closeness
from .novelty import Novelty
from .runs import Runs, WholeTiles
from .state import Aligner, Placed


def rescaled(logs: Tensor, layout: Layout, log_scale: Tensor) -> Tensor:
    """With each cell's linear values multiplied."""
    return logs.clamp_min(0).expm1_().mul_(layout.of_rows(log_scale.exp())).log1p_()


@dataclass
class MainKind:
    """Beside antibodies or other features, the genes are normalised on their own before they give the state."""

    mask: Tensor  # of those genes
    total: float

    def __call__(self, logs: Tensor, layout: Layout) -> Tensor:
        linear = logs.clamp_min(0).expm1()
        totals = layout.row_sums(linear * layout.of_genes(self.mask))
        return (linear * layout.of_rows(self.total / totals.clamp_min(1e-30))).log1p_()


def state_logs(logs: Tensor, layout: Layout, main_kind: MainKind | None) -> Tensor:
    return logs if main_kind is None else main_kind(logs, layout)


@dataclass
class CellPart:
    """Its batches are the combinations of the keys' levels."""

    levels: list[list[str]]
    combinations: Tensor  # batches x keys
    reference: int | None  # a level of the first key
    tile: int  # the cells of one batch in a product
    axes: Basis
    main_kind: MainKind | None
    aligner: Aligner
    cover: Tensor  # batches x clusters: from 0 to 1, how well other batches, cover the cluster
    into: Tensor  # an affine map from the state to the embedding, with the bias last
    gene_centres: Tensor | None = None  # the coarser clusters that the genes have levels for
    terms: list[GeneTerms] | None = None
    log_scale: Tensor | None = None  # batches: takes mapped cells to the total that the reference was normalised to
    novelty: Novelty | None = None  # of mapped cells

    @property
    def corrects(self) -> bool:
        is_rescaled = self.log_scale is not None
        return is_rescaled or any(bool(kind.changes.any()) for kind in self.terms or [])

    @property
    def is_sparse(self) -> bool:
        return all(kind.log_total is not None for kind in self.terms or [])

    @property
    def settles_zeros(self) -> bool:
        return False

    @property
    def basis(self) -> Basis:
        return Basis(self.axes.genes, self.axes.centre, self.axes.axes @ self.into[:-1])

    def losses(self) -> dict[str, np.ndarray]:
        mover = self.aligner.mover
        return {"objective": np.array(self.aligner.mixture.objective)} | adversary_losses(
            *[mover.losses] if mover else []
        )

    def batch_of(self, design: DesignMatrix) -> Tensor:
        return combination_of(design, self.combinations)

    def stored(self, samples: Samples, batch: Tensor) -> tuple[Stored, Tensor]:
        layout, logs = samples.layout.stored(samples.logs)
        return layout, logs if self.log_scale is None else rescaled(logs, layout, self.log_scale[batch])

    def place(self, logs: Tensor, layout: Stored, design: DesignMatrix, batch: Tensor) -> Placed:
        """On a CPU every product has one shape, so that other cells can't change how a cell's values round."""
        points = self.axes.of_stored(state_logs(logs, layout, self.main_kind), layout)
        codes, order = batch.sort(stable=True)
        tiles = Runs(codes).tiled(self.tile)
        cells = order[tiles.cells.flatten()]
        size = len(cells) if cells.is_cuda else blocks.PLACED_ROWS
        cells = torch.cat([cells, cells[-1:].expand(-len(cells) % size)])

        def place(rows: slice) -> Placed:
            own = cells[rows]
            return self.aligner(points[own], design[own], WholeTiles(batch[own], self.tile))

        places = torch.empty_like(order).index_copy_(0, order, tiles.places)
        return Placed(*(part.index_select(0, places) for part in by_blocks(place, blocks.cut(len(cells), size), cells)))

    def gene_members(self, states: Tensor) -> Tensor:
        assert self.gene_centres is not None
        return closeness(states, self.gene_centres, self.aligner.mixture.variance, tiled_product).softmax(dim=1)

    def __call__(self, samples: Samples, given: Tensor, *, genes: bool) -> Corrected:
        batch = self.batch_of(samples.design)
        layout, stored = self.stored(samples, batch)
        placed = self.place(stored, layout, samples.design, batch)
        support = (placed.members * self.cover.index_select(0, batch)).sum(dim=1).clamp(0, 1)
        if self.novelty is not None:
            support *= 1 - self.novelty(state_logs(stored, layout, self.main_kind), layout, placed.own_members)
        logs = samples.logs
        if genes and self.corrects and self.is_sparse:
            members = self.gene_members(placed.state)
            for kind in self.terms or []:
                stored = kind.divided(stored, layout, members, samples.design.removed, batch)
            logs = stored if layout is samples.layout else layout.dense(stored)
        elif genes and self.corrects:
            for kind in self.terms or []:
                logs = kind.shifted(logs, samples.design.removed, batch)
        embedding = tiled_product(placed.state, self.into[:-1]) + self.into[-1]
        return Corrected(logs, embedding, support)
