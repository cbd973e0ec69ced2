"""Batch effects that depend on the latent, such as one that only a cell type shows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._numerics.normal import normal
from ..._numerics.tables import ramp
from .. import settings
from ..rows import Rows
from .shrink import noise_share

TOTAL_RANK = 640  # over all batches, which bounds the model's size


def _eigh(factor: Tensor) -> tuple[Tensor, Tensor]:
    """Of `factor @ factor.T`, in float64: it can be singular, on which float32 rounds badly, and older CUDA fails."""
    values, vectors = torch.linalg.eigh(factor.double() @ factor.double().T)
    return values.float(), vectors.float()


@dataclass
class Interaction:
    """For each batch, a low-rank product of the latent's features and gene loadings."""

    directions: Tensor  # batches x features x rank
    loadings: Tensor  # batches x rank x genes

    def __call__(self, features: Tensor, batch: int) -> Tensor:
        return features @ self.directions[batch] @ self.loadings[batch]

    @classmethod
    def fit(cls, features: Tensor, residuals: Tensor, rows: Rows, generator: torch.Generator) -> "Interaction":
        """Regress each batch's residuals on the features, and keep what exceeds the same fit to sign-flipped ones."""
        variances, axes = _eigh(features.T)
        spanned = variances > 1e-4 * variances.max()
        whiten = axes[:, spanned] * variances[spanned].rsqrt()
        batches, width = len(rows.sizes()), whiten.shape[1]
        rank = max(1, min(width // 2, TOTAL_RANK // batches))
        directions = features.new_zeros(batches, features.shape[1], rank)
        loadings = features.new_zeros(batches, rank, residuals.shape[1])
        squares = torch.stack([residuals[part].square().sum(0) for _, part in rows.slices])
        spreads = (
            (squares + settings.OFFSET_PRIOR * squares.sum(0) / len(features))
            / (rows.sizes()[:, None] + settings.OFFSET_PRIOR)
        ).sqrt() + 1e-3

        for code, part in rows.slices:
            own = features[part] @ whiten
            # `held` is the batch's share of the information on a direction. Near 1, no other batch has that latent.
            held, turn = _eigh(own.T)
            shared = (held > 0.1 * len(own) / len(features)) & (held < 0.98)
            belief = min(1.0, (len(own) / width - 0.5) / 1.5)
            if belief <= 0 or not shared.any():
                continue
            turn, slack = turn[:, shared] * held[shared].rsqrt(), (1 - held[shared]).sqrt()[:, None]
            basis = own @ turn
            scores = basis.T @ residuals[part] / spreads[code] / slack
            null = (basis * normal(generator, own, len(own), 1).sign()).T @ residuals[part] / spreads[code]
            (size, modes), (null_size, null_modes) = _eigh(scores), _eigh(null)
            modes, null_modes = modes[:, -rank:], null_modes[:, -rank:]
            scores, null = modes.T @ scores, null_modes.T @ null
            real = belief * ramp(size / null_size.clamp_min(1e-9), 1, 1.15)[-rank:, None]
            left = noise_share(scores.abs(), null.abs())
            directions[code, :, : len(scores)] = whiten @ turn @ (slack * modes)
            loadings[code, : len(scores)] = scores * (1 - left) * real * spreads[code]
        return cls(directions, loadings)
