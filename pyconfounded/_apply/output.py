"""Gather a model's output for blocks of rows."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._core.genes import GeneMatch
from .._core.matrix import Matrix, stack
from .._core.model import Block, Model
from .._numerics.entries import non_zero
from .blocks import on_stream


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
    entries = non_zero(block)
    starts = torch.searchsorted(entries.place, torch.arange(len(block) + 1, device=block.device) * block.shape[1])
    data, indices, indptr = (part.cpu().numpy() for part in (entries.of(block), entries.column, starts.int()))
    return sp.csr_array((data.astype(dtype, copy=False), indices, indptr), shape=tuple(block.shape))


class Collector:
    """What must stay is copied from the input, not from its float32 form, and so stays exact."""

    def __init__(self, model: Model, given: Matrix, match: GeneMatch, *, genes: bool) -> None:
        self.given, self.matrix, self.match = given, match.to_model(given), match
        self.dtype, self.skipped = model.scale.dtype(given), model.skipped.clone()
        self.skipped[match.missing] = True
        self.dense = np.empty(self.matrix.shape, self.dtype) if genes and not sp.issparse(given) else None
        self.pieces = list[tuple[np.ndarray, sp.csr_array | None, np.ndarray, np.ndarray]]()
        self.thread, self.pending = ThreadPoolExecutor(1), list[Future[None]]()
        self.stream = torch.cuda.Stream(self.skipped.device) if self.skipped.is_cuda else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.thread.shutdown()
        self._wait()

    def add(self, rows: np.ndarray, block: Block) -> None:
        if self.stream is None:
            self._store(rows, block)
            return
        self._wait()
        self.stream.wait_stream(torch.cuda.current_stream(self.skipped.device))
        self.pending.append(self.thread.submit(on_stream, self.stream, self._store, rows, block))

    def _wait(self) -> None:
        while self.pending:
            self.pending.pop().result()

    def _store(self, rows: np.ndarray, block: Block) -> None:
        genes = None if block.genes is None else self._genes(rows, block.genes, block.still)
        change = np.zeros(len(self.skipped)) if block.change is None else block.change.cpu().numpy().astype(float)
        self.pieces.append((rows, genes, torch.cat([block.embedding, block.support[:, None]], 1).cpu().numpy(), change))

    def _genes(self, rows: np.ndarray, fixed: Tensor, still: Tensor | None) -> sp.csr_array | None:
        """A sparse piece. Dense rows go straight to their place."""
        still = fixed.new_zeros(len(fixed), dtype=torch.bool) if still is None else still
        fixed.index_fill_(0, still.nonzero()[:, 0], 0).index_fill_(1, self.skipped.nonzero()[:, 0], 0)
        same, skipped = still.cpu().numpy(), self.skipped.cpu().numpy()
        if self.dense is not None:
            given = self.matrix[rows]
            result = fixed.cpu().numpy()
            stays = same[:, None] | skipped | (result == given.astype(np.float32, copy=False))
            self.dense[rows] = np.where(stays, given, result)
            return None
        piece = _to_csr(fixed, self.dtype)
        if same.any() or skipped.any():
            kept = sp.csr_array(self.matrix[rows], dtype=self.dtype)
            kept.data[~(same.repeat(np.diff(kept.indptr)) | skipped[kept.indices])] = 0
            piece = piece + kept
        return piece

    def output(self) -> Output:
        """Join the pieces, which keeps only one core busy."""
        rows, sparse, embeddings, changes = zip(*sorted(self.pieces, key=lambda piece: piece[0][0]), strict=True)
        self.pieces.clear()
        order, genes = np.concatenate(rows).argsort(), self.dense
        if sparse[0] is not None:
            joined = stack(list(sparse))
            del sparse
            genes = type(self.given)(joined if (np.diff(order) > 0).all() else joined[order])
        points = np.vstack(embeddings)[order]
        return Output(
            None if genes is None else self.match.to_data(genes, self.given),
            points[:, :-1].copy(),
            points[:, -1].copy(),
            self.match.to_data(
                (np.sum(changes, 0) * ~self.skipped.cpu().numpy())[None], np.zeros((1, self.match.count))
            )[0],
        )
