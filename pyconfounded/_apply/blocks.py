"""Move blocks of rows to the device as dense tensors, and work on them.

On a CPU, each core takes blocks of its own, which scales better than sharing each small operation. On a GPU, sparse
rows cross as they are stored, and each direction has a thread and a stream of its own, so that transfers overlap with
the correction of another block.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._core.coding import DesignMatrix
from .._core.matrix import Matrix, dense_rows
from .._numerics import blocks
from .._numerics.threads import each


def block_rows(genes: int, device: torch.device, sharers: int) -> int:
    """`sharers` jobs may use a GPU at once."""
    if device.type != "cuda":
        return blocks.cpu_rows(genes)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + cached
    return blocks.gpu_rows(genes, free // sharers)


def sorted_blocks(design: DesignMatrix, size: int) -> list[np.ndarray]:
    """Blocks of rows for one part of the model, sorted by batch, so that shuffled data fills tiles as sorted does."""
    keys = torch.cat([design.batch.flip(1), design.part[:, None]], dim=1).cpu().numpy().T
    by_part = np.split(np.lexsort(keys), np.bincount(keys[-1]).cumsum()[:-1])
    return [rows[block] for rows in by_part for block in blocks.cut(len(rows), size)]


def on_stream(stream: Any, work: Callable[..., Any], *arguments: Any) -> Any:
    with torch.cuda.stream(stream):
        result = work(*arguments)
    stream.synchronize()
    return result


def _upload(matrix: Matrix, rows: np.ndarray, device: torch.device) -> Tensor:
    def send(array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor

    if not sp.issparse(matrix):
        return send(dense_rows(matrix, rows))
    block = matrix[rows]
    starts = torch.arange(len(rows), device=device) * block.shape[1]
    places = starts.repeat_interleave(send(np.diff(block.indptr)), output_size=block.nnz) + send(block.indices)
    values = send(block.data.astype(np.float32))
    return values.new_zeros(len(rows) * block.shape[1]).index_copy_(0, places, values).view(block.shape)


def _prefetched(matrix: Matrix, parts: list[np.ndarray], device: torch.device) -> Iterator[Tensor]:
    stream = torch.cuda.Stream(device)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(on_stream, stream, _upload, matrix, parts[0], device)
        for rows in [*parts[1:], None]:
            values = coming.result()
            if rows is not None:
                coming = thread.submit(on_stream, stream, _upload, matrix, rows, device)
            values.record_stream(torch.cuda.current_stream(device))
            yield values


def each_block(
    work: Callable[[np.ndarray, Tensor], object],
    matrix: Matrix,
    parts: list[np.ndarray],
    device: torch.device,
    done: Callable[[float], object],
) -> None:
    """Call `work` with the positions and the values of each part, in any order and from any thread."""
    if device.type == "cuda":
        for rows, values in zip(parts, _prefetched(matrix, parts, device), strict=True):
            work(rows, values)
            done(len(rows) / matrix.shape[0])
        return

    def block(rows: np.ndarray) -> None:
        work(rows, _upload(matrix, rows, device))
        done(len(rows) / matrix.shape[0])

    each(block, parts, device)
