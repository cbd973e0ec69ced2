"""Linear algebra."""

from functools import reduce

import torch
from torch import Tensor

from .blocks import TILE
from .normal import normal
from .pieces import by_rows
from .threads import each

LANES = 8  # products are quickest on a multiple of this many columns


def eye(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, device=like.device, dtype=like.dtype)


def ridge(gram: Tensor, sums: Tensor) -> Tensor:
    """The slopes of these normal equations, each with a N(0, 1) prior."""
    return torch.linalg.solve(gram + eye(len(gram), gram), sums)


def gram_inverse(columns: Tensor) -> Tensor:
    """The inverse of `columns.T @ columns` on the directions that the columns span."""
    gram = columns.double().T @ columns.double()
    norm = gram.diag().sqrt()
    scale = torch.where(norm > 1e-4, 1 / norm, 0)
    scale = scale[:, None] * scale
    return (torch.linalg.pinv(gram * scale, atol=1e-6, hermitian=True) * scale).float()


def product(tall: Tensor, other: Tensor) -> Tensor:
    """`tall @ other`, on all cores."""
    return by_rows(lambda piece: piece @ other, tall)


def _scatter(centred: Tensor, basis: Tensor) -> Tensor:
    """`centred.T @ centred @ basis`, on all cores."""
    pieces = centred.split(len(centred) if centred.is_cuda else 2 * TILE)
    return reduce(torch.add, each(lambda piece: (piece @ basis).T @ piece, pieces, centred.device)).T


def principal_axes(centred: Tensor, rank: int, generator: torch.Generator, *, rounds: int = 5) -> Tensor:
    """Leading right singular vectors, by block Lanczos. More `rounds` also find axes that hardly stand out.

    torch's own solver draws on the global random state, and scikit-learn's has no GPU path.
    """
    columns, width = centred.shape[1], rank + -rank % LANES
    size = min(rounds * width, columns)
    basis = centred.new_empty(size, columns).T
    projected = centred.new_zeros(size, size)  # the scatter in that basis, over its diagonal
    image = normal(generator, centred, columns, width)
    for start in range(0, size, width):
        end, known, block = min(start + width, size), basis[:, :start], image[:, : size - start]
        for _ in range(3):  # where the data has no further direction, the first two give one from rounding
            block = torch.linalg.qr(torch.addmm(block, known, known.T @ block, alpha=-1)).Q
        basis[:, start:end] = block
        image = _scatter(centred, block)
        projected[:end, start:end] = basis[:, :end].T @ image
    vectors = torch.linalg.eigh(projected.double(), "U").eigenvectors
    return signed(basis @ vectors.flip(1)[:, : min(rank, len(centred))].float())


def signed(axes: Tensor) -> Tensor:
    """Each column with a positive sum of cubes. The sign that LAPACK gives depends on rounding."""
    return torch.where(axes.pow(3).sum(0) < 0, -axes, axes)


def matrix_power(symmetric: Tensor, power: float) -> Tensor:
    values, vectors = torch.linalg.eigh(symmetric.double())
    values = values.clamp_min(1e-8 * values.amax(-1, keepdim=True) + 1e-20)
    return ((vectors * values.pow(power)[..., None, :]) @ vectors.mT).float()
