"""Choose and read the bounded sample that a model is fitted on."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from .._design.design import Design
from .._matrix.lazy import Lazy
from .._matrix.values import Matrix
from .._numerics import blocks

FIT_ROWS = 16_000
FIT_ROWS_PER_BATCH = 80
CELLS_PER_BATCH = 300
MOST_CELLS = 40_000
FIT_VALUES = 2**27
BULK_VALUES = 2**28  # the bulk model holds one copy of its values, where the cell model holds several
VALUES_PER_BATCH = 8  # what a batch's column of the design costs, for each sample
FEWEST_ROWS = 1000


def covering_sample(groups: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Sorted positions of about `size` rows. Small groups are taken whole, and large ones share the rest equally."""
    if len(groups) <= size:
        return np.arange(len(groups))
    sizes = np.bincount(groups)
    ordered = np.sort(sizes)
    fair_shares = (size - (ordered.cumsum() - ordered)) // np.arange(len(ordered), 0, -1)
    cap = max(fair_shares[np.argmax(ordered > fair_shares)], 2)
    order = np.lexsort((rng.random(len(groups)), groups))
    place = np.arange(len(groups)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return np.sort(order[place < cap])


def sample_size(design: Design, genes: int) -> int:
    """More for many batches, as far as memory allows."""
    wanted = max(FIT_ROWS, FIT_ROWS_PER_BATCH * len(design.combined().categories))
    return min(wanted, max(FIT_VALUES // genes, FEWEST_ROWS))


def cell_sample_size(design: Design, stored_per_row: float) -> int:
    """Enough to place each batch's clusters. The cells are held as they are stored."""
    wanted = min(max(FIT_ROWS, CELLS_PER_BATCH * len(design.combined().categories)), MOST_CELLS)
    return min(wanted, max(int(FIT_VALUES / 2 / max(stored_per_row, 1)), FEWEST_ROWS))


def bulk_sample_size(design: Design, genes: int) -> int:
    """As many as memory allows."""
    batches = sum(column.nunique() for _, column in design.batch.items())
    return max(BULK_VALUES // (genes + VALUES_PER_BATCH * batches), sample_size(design, genes))


@dataclass
class Sample:
    rows: np.ndarray  # of the data
    matrix: Matrix  # those rows, in memory
    design: Design

    @classmethod
    def read(cls, matrix: Matrix, design: Design, *, size: int, seed: int, among: np.ndarray | None = None) -> "Sample":
        """About `size` rows that cover every batch, without empty ones where their batch has others."""
        among = np.arange(len(design)) if among is None else among
        batch = design[among].combined().codes.astype(int)
        chosen = covering_sample(batch, size, np.random.default_rng(seed))
        rows = among[chosen]
        batch = batch[chosen]
        part = _in_memory(matrix, rows)
        filled = _is_filled(part)
        kept = filled | ~np.isin(batch, batch[filled])
        return cls(rows[kept], part if kept.all() else part[kept], design[rows[kept]])

    def among(self, rows: np.ndarray) -> "Sample":
        """With only these rows of the data."""
        kept = np.flatnonzero(np.isin(self.rows, rows))
        return self if len(kept) == len(self.rows) else Sample(self.rows[kept], self.matrix[kept], self.design[kept])


def _is_filled(matrix: Matrix) -> np.ndarray:
    if sp.issparse(matrix):
        return sp.csr_array((abs(matrix.data) > 0, matrix.indices, matrix.indptr), matrix.shape).sum(axis=1) > 0
    return np.concatenate([(abs(matrix[rows]) > 0).any(axis=1) for rows in blocks.row_blocks(matrix.shape)])


def _in_memory(matrix: Matrix, rows: np.ndarray) -> Matrix:
    """Sorted rows. Dense ones from a file are held once, as float32, and a whole matrix in memory isn't copied."""
    if not isinstance(matrix, Lazy):
        return matrix if len(rows) == matrix.shape[0] else matrix[rows]
    if matrix.sparse:
        return matrix[rows]
    part = np.empty((len(rows), matrix.shape[1]), np.float32)
    start = 0
    for piece in matrix.pieces(rows):
        part[start : start + piece.shape[0]] = piece
        start += piece.shape[0]
    return part
