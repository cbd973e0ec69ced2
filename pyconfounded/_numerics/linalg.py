"""Linear algebra."""

from functools import reduce

import torch
from torch import Tensor

from .blocks import RUN
from .normal import normal
from .pieces import by_rows
from .threads import each

LANES = 8  # products are quickest on a multiple of this many columns


def eye(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, device=like.device, dtype=like.dtype)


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


def principal_axes(centred: Tensor, rank: int, generator: torch.Generator, *, rounds: int = 4) -> Tensor:
    """Leading right singular vectors, by subspace iteration on twice as many.

    torch's own draws on the global random state, and scikit-learn's has no GPU path.
    """
    pieces = centred.split(len(centred) if centred.is_cuda else RUN)
    basis = normal(generator, centred, centred.shape[1], min(max(2 * rank, rank + 10), *centred.shape))

    def scatter(piece: Tensor) -> Tensor:
        return (piece @ basis).T @ piece

    for _ in range(rounds):
        basis = torch.linalg.qr(reduce(torch.add, each(scatter, pieces, centred.device)).T).Q
    points = product(centred, basis).double()
    return signed(basis @ torch.linalg.eigh(points.T @ points).eigenvectors.flip(1)[:, :rank].float())


def signed(axes: Tensor) -> Tensor:
    """Each column with a positive sum of cubes. The sign that LAPACK gives depends on rounding."""
    return torch.where(axes.pow(3).sum(0) < 0, -axes, axes)


def matrix_power(symmetric: Tensor, power: float) -> Tensor:
    values, vectors = torch.linalg.eigh(symmetric.double())
    values = values.clamp_min(1e-8 * values.amax(-1, keepdim=True) + 1e-20)
    return ((vectors * values.pow(power)[..., None, :]) @ vectors.mT).float()
