"""Small numerical helpers that the parts of the method share."""

import numpy as np
import torch
from torch import Tensor


def cached(values: Tensor) -> tuple[Tensor, ...]:
    """Rows in pieces that stay in a CPU's cache. Fresh memory for a whole matrix costs more than the arithmetic."""
    return (values,) if values.is_cuda else values.split(max(1, 2**19 * len(values) // max(values.numel(), 1)))


def true_entries(chosen: Tensor) -> tuple[Tensor, Tensor]:
    """The flat positions and the columns of a boolean matrix's true entries. numpy finds them three times as fast."""
    width = chosen.shape[1]
    if chosen.device.type != "cpu":
        index = chosen.reshape(-1).nonzero()[:, 0]
        return index, (index % width).int()
    places = np.flatnonzero(chosen.numpy())
    return torch.from_numpy(places), torch.from_numpy((places - places // width * width).astype(np.int32))


def normal(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator, device=generator.device)


def eye(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, device=like.device, dtype=like.dtype)


def gram_inverse(columns: Tensor) -> Tensor:
    """The inverse of `columns.T @ columns` on the directions that the columns span."""
    gram = columns.double().T @ columns.double()
    norm = gram.diag().sqrt()
    scale = torch.where(norm > 1e-4, 1 / norm, 0)
    scale = scale[:, None] * scale
    return (torch.linalg.pinv(gram * scale, atol=1e-6, hermitian=True) * scale).float()


def principal_axes(centred: Tensor, rank: int, generator: torch.Generator) -> Tensor:
    """Leading right singular vectors by subspace iteration; torch's own draws on the global random state."""
    basis = normal(generator, centred.shape[1], min(rank + 10, *centred.shape))
    for _ in range(4):
        basis = torch.linalg.qr(((centred @ basis).T @ centred).T).Q
    return basis @ torch.linalg.svd(centred @ basis, full_matrices=False).Vh[:rank].T


def matrix_power(symmetric: Tensor, power: float) -> Tensor:
    values, vectors = torch.linalg.eigh(symmetric.double())
    values = values.clamp_min(1e-8 * values.amax(-1, keepdim=True) + 1e-20)
    return ((vectors * values.pow(power)[..., None, :]) @ vectors.mT).float()


def normal_cdf(values: Tensor) -> Tensor:
    return torch.erfc(values * -(0.5**0.5)).mul_(0.5)


def normal_quantile(chance: Tensor) -> Tensor:
    """Several times as fast as `ndtri`, and exact enough down to a tail of one in a million."""
    return torch.erfinv(chance.clamp(1e-6, 1 - 1e-6).mul_(2).sub_(1)).mul_(2**0.5)


def ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)


def interpolate(at: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Piecewise-linear interpolation along the last axis, with any leading axes."""
    right = torch.searchsorted(knots.contiguous(), at.contiguous()).clamp(1, knots.shape[-1] - 1)
    low, high = knots.gather(-1, right - 1), knots.gather(-1, right)
    return torch.lerp(values.gather(-1, right - 1), values.gather(-1, right), (at - low) / (high - low).clamp_min(1e-9))


def look_up(table: Tensor, gene: Tensor, position: Tensor) -> Tensor:
    """Read a genes x knots table at fractional knot positions, held at its ends."""
    knots = table.shape[1]
    position = position.clamp(0, knots - 1)
    left = position.int().clamp_max_(knots - 2)
    flat, index = table.reshape(-1), (gene * knots + left).reshape(-1)
    low, high = (values.index_select(0, index).view_as(position) for values in (flat, flat[1:]))
    return torch.lerp(low, high, position - left)
