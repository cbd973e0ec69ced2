"""S, the covariance of genes inside batches: the variances s_j along a few axes, and s_0 outside them."""

from dataclasses import dataclass

import torch
from sklearn.isotonic import isotonic_regression
from torch import Tensor

from ..._numerics.pieces import by_columns, sum_over_columns
from ..._stats.moderation import moderated
from .. import settings
from .least_squares import LeastSquares
from .profiles import Profiles, Strip


def trend_basis(level: Tensor) -> Tensor:
    """Genes x terms: powers of a gene's rank by level, on which technical effects commonly depend."""
    rank = torch.searchsorted(level.sort().values, level) / len(level) * 2 - 1
    terms = min(settings.TREND_DEGREE + 1, len(level) // 10)  # a term needs ten genes
    return rank[:, None] ** torch.arange(terms, device=level.device)


@dataclass
class Noise:
    sd: Tensor  # genes: moderated, and S is of the genes scaled by it
    axes: Tensor  # genes x axes, orthonormal: the trend's terms, then the leading principal axes of what they leave
    variances: Tensor  # s_j
    outside: float  # s_0
    trend_terms: int

    @classmethod
    def fit(cls, profiles: Profiles, model: LeastSquares) -> "Noise | None":
        """None with fewer than two residuals."""
        if model.dof < 2:
            return None

        def read(strip: Strip) -> tuple[Tensor, Tensor, Tensor]:
            residuals = model.residuals(model.filled(strip))
            coverage = (1 - (1 - strip.weight).sum(dim=0) / model.dof).clamp_min(1 / model.dof)
            residuals = residuals / coverage.sqrt()
            return residuals[:: -(-model.dof // settings.NOISE_ROWS)], residuals.square().mean(dim=0), coverage

        residuals, variances, coverage = profiles.by_genes(read)
        return cls.of(residuals, variances, coverage, profiles.level, model.dof)

    @classmethod
    def of(cls, residuals: Tensor, variances: Tensor, coverage: Tensor, level: Tensor, dof: int) -> "Noise":
        """From some of `dof` independent residuals. `coverage` is each gene's share of values that aren't missing."""
        trend = trend_basis(level)
        count, genes = residuals.shape
        folds = min(count, settings.FOLDS)
        rank = min(count + count // -folds, settings.RANK, genes // 3)
        along, outside = _held_out_variances(residuals, trend, coverage, folds=folds, rank=rank)
        sd = moderated(variances, dof * float(coverage.mean())).sqrt()
        axes = _axes(residuals, sd, trend, rank)
        return cls(sd=sd, axes=axes, variances=along.clamp_min(outside), outside=outside, trend_terms=trend.shape[1])


def _products(residuals: Tensor, sd: Tensor, trend_axes: Tensor) -> tuple[Tensor, Tensor]:
    """Of the scaled residuals: rows x terms along the trend, and the rows x rows Gram of what that leaves."""

    def products(part: Tensor, genes: slice) -> Tensor:
        scaled = part / sd[genes]
        return torch.cat([scaled @ trend_axes[genes], scaled @ scaled.T], dim=1).double()

    on_trend, gram = sum_over_columns(products, residuals).tensor_split([trend_axes.shape[1]], dim=1)
    return on_trend, gram - on_trend @ on_trend.T


def _leading(gram: Tensor, rank: int) -> Tensor:
    """Rows x rank: the weights of the rows in each principal axis."""
    variances, vectors = torch.linalg.eigh(gram)
    length = torch.where(variances > 1e-5 * variances[-1], variances.rsqrt(), 0).nan_to_num()
    return (vectors * length).flip(1)[:, :rank]


def _axes(residuals: Tensor, sd: Tensor, trend: Tensor, rank: int) -> Tensor:
    trend_axes = torch.linalg.qr(trend / sd[:, None]).Q
    on_trend, gram = _products(residuals, sd, trend_axes)
    weights = _leading(gram, rank).T.float()

    def axes(part: Tensor, genes: slice) -> tuple[Tensor]:
        rest = part / sd[genes] - on_trend.float() @ trend_axes[genes].T
        return (torch.cat([trend_axes[genes].T, weights @ rest]),)

    return by_columns(axes, residuals)[0].T


def _held_out_variances(
    residuals: Tensor, trend: Tensor, coverage: Tensor, *, folds: int, rank: int
) -> tuple[Tensor, float]:
    """s_j and s_0. A sample's own eigenvalues overstate the variance along its axes, so other rows measure it."""
    count, genes = residuals.shape
    terms = trend.shape[1]
    fold = torch.arange(count, device=residuals.device) % folds
    choosing = (fold != torch.arange(folds, device=fold.device)[:, None]).float()
    (sums,) = by_columns(lambda part, _: (choosing @ part.square(),), residuals)
    along = residuals.new_zeros(terms + rank, dtype=torch.float64)
    outside = 0.0
    for chooses, squares in zip(choosing.bool(), sums, strict=True):
        rows = int(chooses.sum())
        sd = moderated(squares / rows, rows * float(coverage.mean())).sqrt()
        on_trend, gram = _products(residuals, sd, torch.linalg.qr(trend / sd[:, None]).Q)
        scores = gram[~chooses][:, chooses] @ _leading(gram[chooses][:, chooses], rank)
        along += torch.cat([on_trend[~chooses], scores], dim=1).square().sum(dim=0) / count
        outside += float(gram.diag()[~chooses].sum() - scores.square().sum()) / count
    if rank:
        falling = isotonic_regression(along[terms:].cpu().numpy(), increasing=False)
        along[terms:] = along.new_tensor(falling.tolist())
    return along.float(), max(outside / (genes - len(along)), 1e-6)
