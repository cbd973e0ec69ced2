"""Gather a model's output for blocks of rows."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._matrix.genes import GeneMatch
from .._matrix.upload import Rows, stored_places
from .._matrix.values import Matrix, stack
from .._model import Block, Model
from .._numerics import blocks
from .._numerics.layout import DENSE, Layout
from .._numerics.threads import each


@dataclass
class Output:
    """The corrected genes, if they were asked for, and the embedding."""

    genes: Matrix | None
    embedding: np.ndarray
    support: np.ndarray
    change: np.ndarray  # each gene's summed squared change, on the log scale

    @classmethod
    def stacked(cls, outputs: list["Output"]) -> "Output":
        genes = None if outputs[0].genes is None else stack([output.genes for output in outputs])
        return cls(
            genes,
            np.vstack([output.embedding for output in outputs]),
            np.concatenate([output.support for output in outputs]),
            np.sum([output.change for output in outputs], 0),
        )


def _to_csr(block: Tensor, dtype: np.dtype) -> sp.csr_array:
    """Several times as fast as scipy's own conversion of a dense array."""
    layout, values = DENSE.stored(block)
    data, indices, indptr = (part.cpu().numpy() for part in (values, layout.gene, layout.starts))
    return sp.csr_array((data.astype(dtype, copy=False), indices, indptr), shape=tuple(block.shape))


def _copied(array: np.ndarray) -> np.ndarray:
    """On all cores, as fresh memory costs more than the copy does."""
    copy = np.empty_like(array)
    each(lambda part: np.copyto(copy[part], array[part]), blocks.cut(len(array), blocks.STREAM_VALUES))
    return copy


class Collector:
    """What must stay is copied from the input, not from its float32 form, and so stays exact.

    `matrix` has the model's genes of the `given` one. With `sparse`, the results are those of its stored values.
    """

    def __init__(
        self, model: Model, given: Matrix, matrix: Matrix, match: GeneMatch, *, genes: bool, sparse: bool
    ) -> None:
        self.given = given
        self.matrix = matrix
        self.match = match
        self.dtype = model.scale.dtype(given)
        self.skipped = model.skipped.clone()
        self.skipped[match.missing] = True
        self.values: np.ndarray | None = None  # the output's, if they lie as the input's do
        if genes and (sparse or not sp.issparse(matrix)):
            self.values = np.empty(self._input.shape, self.dtype)
        self.made_zeros = False
        self.pieces = list[tuple[np.ndarray, sp.csr_array | None, np.ndarray, np.ndarray]]()

    @property
    def _input(self) -> np.ndarray:
        return self.matrix.data if sp.issparse(self.matrix) else self.matrix

    def add(self, rows: Rows, values: Tensor, layout: Layout, block: Block) -> None:
        piece = None
        if block.genes is not None and block.still is not None:
            if self.values is None:
                piece = self._piece(rows, block.genes, block.still)
            else:
                stays = layout.of_rows(block.still) | layout.of_genes(self.skipped)
                self._put(self.values, rows, torch.where(stays, values, block.genes))
        change = np.zeros(len(self.skipped)) if block.change is None else block.change.cpu().numpy().astype(float)
        points = torch.cat([block.embedding, block.support[:, None]], dim=1).cpu().numpy()
        self.pieces.append((np.r_[rows], piece, points, change))

    def _put(self, values: np.ndarray, rows: Rows, result: Tensor) -> None:
        places = rows
        if sp.issparse(self.matrix):
            places, _ = stored_places(self.matrix, rows)
            if not result.all():
                self.made_zeros = True
        if self.dtype != np.float32:
            given, fixed = self._input[places], result.cpu().numpy()
            values[places] = np.where((fixed == given.astype(np.float32)) | np.isnan(fixed), given, fixed)
        elif isinstance(places, slice):
            torch.from_numpy(values[places]).copy_(result)
        else:
            values[places] = result.cpu().numpy()

    def _piece(self, rows: Rows, fixed: Tensor, still: Tensor) -> sp.csr_array:
        """Of a dense result."""
        fixed.index_fill_(0, still.nonzero()[:, 0], 0).index_fill_(1, self.skipped.nonzero()[:, 0], 0)
        same, skipped = still.cpu().numpy(), self.skipped.cpu().numpy()
        piece = _to_csr(fixed, self.dtype)
        if same.any() or skipped.any():
            kept = sp.csr_array(self.matrix[rows], dtype=self.dtype)
            kept.data[~(same.repeat(np.diff(kept.indptr)) | skipped[kept.indices])] = 0
            piece = piece + kept
        return piece

    def _genes(self, pieces: list[sp.csr_array | None], order: np.ndarray) -> Matrix | None:
        if pieces[0] is not None:
            joined = stack(pieces)
            pieces.clear()
            return type(self.given)(joined if (np.diff(order) > 0).all() else joined[order])
        if self.values is None or not sp.issparse(self.matrix):
            return self.values
        pattern = _copied(self.matrix.indices), self.matrix.indptr.copy()
        genes = type(self.given)((self.values, *pattern), self.matrix.shape)
        if self.made_zeros:
            genes.eliminate_zeros()
        return genes

    def output(self) -> Output:
        rows, pieces, embeddings, changes = map(
            list, zip(*sorted(self.pieces, key=lambda piece: piece[0][0]), strict=True)
        )
        self.pieces.clear()
        order = np.concatenate(rows).argsort(kind="stable")
        genes = self._genes(pieces, order)
        points = np.vstack(embeddings)[order]
        change = np.sum(changes, 0) * ~self.skipped.cpu().numpy()
        return Output(
            genes=None if genes is None else self.match.to_data(genes, self.given),
            embedding=points[:, :-1].copy(),
            support=points[:, -1].copy(),
            change=self.match.to_data(change[None], np.zeros((1, self.match.count)))[0],
        )
