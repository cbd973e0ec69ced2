"""Unknown batches, as the factors Z in

    logs = known @ slopes + protected @ effects + Z @ loadings + noise        Z = W + protected @ alpha

W and the loadings come from what the design leaves. The part of Z that follows the protected columns shows as
`alpha @ loadings` in their apparent effects. Most genes, or the control genes, have no true effect, so a robust
regression over the genes gives alpha (Gagnon-Bartsch 2013, Wang 2017).
"""

import numpy as np
import torch

from .._numerics.linalg import principal_axes
from .design import independent

MOST_FACTORS = 50
TRACY_WIDOM = 2.02  # its 99th percentile
BISQUARE = 4.685  # robust SDs, past which a gene has no say


def _noise_edge(dof: int, genes: int) -> float:
    """The largest squared singular value that standardised noise gives, but for one time in a hundred."""
    root = np.sqrt(dof) + np.sqrt(genes)
    return root**2 + TRACY_WIDOM * root * (1 / np.sqrt(dof) + 1 / np.sqrt(genes)) ** (1 / 3)


def _robust_slopes(loadings: np.ndarray, effects: np.ndarray) -> np.ndarray:
    weights = np.ones(len(effects))
    for _ in range(30):
        slopes = np.linalg.lstsq(loadings * weights[:, None], effects * weights, rcond=None)[0]
        errors = effects - loadings @ slopes
        weights = (1 - np.square(errors / (BISQUARE * 1.4826 * np.median(np.abs(errors)) + 1e-30))).clip(0)
    return slopes


def find_factors(
    logs: np.ndarray, *, known: np.ndarray, protected: np.ndarray, count: int | None, controls: np.ndarray | None
) -> np.ndarray:
    """Samples x factors, each with unit variance. `known` holds an intercept, and `controls` is a mask of genes."""
    known = independent(known)
    design = np.linalg.qr(independent(np.hstack([known, protected])))[0]
    protected = design[:, known.shape[1] :]
    dof = len(design) - design.shape[1]
    if dof < 2 or (count or 0) >= dof:
        raise ValueError(
            f"The design leaves room for at most {max(dof - 1, 0)} factors. Ask for fewer, or add samples."
        )
    values = np.nan_to_num(logs - np.nanmean(logs, axis=0))
    residuals = values - design @ (design.T @ values)
    variance = np.square(residuals).sum(axis=0) / dof
    varies = variance > 1e-9 * variance.mean()
    values, residuals = (part[:, varies] / np.sqrt(variance[varies]) for part in (values, residuals))
    most = count or min(MOST_FACTORS, dof // 2, values.shape[1] // 2)
    if not most or count == 0:
        return values[:, :0]
    axes = principal_axes(torch.as_tensor(residuals).float(), most, torch.Generator().manual_seed(0))
    scores, singular, _ = np.linalg.svd(residuals @ axes.numpy(), full_matrices=False)
    rank = count or int((np.square(singular) > _noise_edge(dof, values.shape[1])).sum())
    scores = scores[:, :rank]
    if not rank:
        return scores

    loadings = residuals.T @ scores
    noise = np.square(residuals - scores @ loadings.T).sum(axis=0) / (dof - rank)
    sd = np.sqrt(noise + np.median(noise) / 4)[:, None]
    chosen = slice(None) if controls is None else controls[varies]
    loadings, effects = (loadings / sd)[chosen], (values.T @ protected / sd)[chosen]
    if len(loadings) <= 2 * rank:
        raise ValueError(f"{rank} factors need over {2 * rank} control genes that vary. Give more, or none.")
    # The loadings' own noise flattens the regression on them.
    gram = loadings.T @ loadings
    noise_share = (noise[:, None] / np.square(sd))[chosen].sum() / np.diag(gram)
    for column, effect in zip(protected.T, effects.T, strict=True):
        scores = scores + np.outer(column, _robust_slopes(loadings, effect) / (1 - noise_share).clip(0.5))
    scores *= np.where(np.power(scores, 3).sum(axis=0) < 0, -1, 1)
    return scores / scores.std(axis=0)
