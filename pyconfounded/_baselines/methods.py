"""Each method takes dense values, batch codes and protected covariates."""

import numpy as np
import pandas as pd
import scipy.linalg

from .. import _rbridge
from .._design.design import Design
from .._runtime.messages import warn


def _full_rank(columns: np.ndarray) -> np.ndarray:
    """Without the columns that an intercept and the others give."""
    triangle, order = scipy.linalg.qr(columns - columns.mean(axis=0), mode="r", pivoting=True)
    rank = (np.abs(triangle.diagonal()) > 1e-3).sum()
    return columns[:, np.sort(order[:rank])]


def covariates_of(design: Design) -> np.ndarray | None:
    """The protected columns as numbers."""
    from .._design.coding import Term  # which imports torch

    coded = (Term.fit(term, design.protect)(design.protect) for term in design.terms)
    parts = [_full_rank(table[rows].astype(float)) for table, rows in coded]
    return np.hstack(parts) if sum(part.shape[1] for part in parts) else None


def check_separable(batch: np.ndarray, covariates: np.ndarray | None) -> None:
    if covariates is None:
        return
    within = pd.DataFrame(covariates).groupby(batch).transform(lambda column: column - column.mean())
    if np.linalg.matrix_rank(within, tol=1e-4) < covariates.shape[1]:
        raise ValueError(
            "A linear model can't separate the protected columns from the batches or from each other. "
            "Confounded's own method can protect groups that each have several batches of their own."
        )


def _fitted(values: np.ndarray, wanted: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The part of `values` that the centred columns `wanted` explain beside `others`."""
    wanted, filled = wanted - wanted.mean(0), np.where(np.isnan(values), np.nanmean(values, 0), values)
    return wanted @ np.linalg.lstsq(np.hstack([wanted, others]), filled, rcond=None)[0][: wanted.shape[1]]


def in_r(name: str, values: np.ndarray, batch: np.ndarray, covariates: np.ndarray | None) -> np.ndarray:
    check_separable(batch, covariates)
    corrected, notices = _rbridge.call(name, values=values, batch=batch.astype(float), covariates=covariates)
    for notice in notices:
        warn(f"R's {name} says: {notice}")
    return corrected


def sva(values: np.ndarray, covariates: np.ndarray | None, seed: int) -> np.ndarray:
    """Regress out the surrogate variables, fitted beside the covariates so that these keep their effect."""
    complete = values[:, ~np.isnan(values).any(0)]
    if complete.shape[1] < 2:
        raise ValueError("SVA needs genes without missing values. Impute them, or use another method.")
    surrogates, _ = _rbridge.call("surrogates", values=complete, seed=seed % 2**31, covariates=covariates)
    others = np.hstack([np.ones((len(values), 1)), *([] if covariates is None else [covariates])])
    return values - _fitted(values, surrogates, others)


def scale_batches(values: np.ndarray, batch: np.ndarray, covariates: np.ndarray | None) -> np.ndarray:
    """Map each batch's range of a gene onto the overall range. Where a batch has no range, its values stay."""
    check_separable(batch, covariates)
    kept = 0.0 if covariates is None else _fitted(values, covariates, np.eye(batch.max() + 1)[batch])
    values = values - kept
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    for code in np.unique(batch):
        own = values[batch == code]
        start = np.fmin.reduce(own)
        width = np.fmax.reduce(own) - start
        spans = width > 1e-9 * (high - low)
        values[batch == code] = np.where(spans, low + (own - start) * (high - low) / np.where(spans, width, 1), own)
    return values + kept


def mmd_resnet(values: np.ndarray, batch: np.ndarray, seed: int) -> np.ndarray:
    """Move each batch to the largest in the leading principal components. Lone samples stay."""
    import torch
    from sklearn.decomposition import PCA

    from .._runtime.devices import seeded
    from .mmd_resnet import calibrate

    pca = PCA(max(1, min(37, len(values) // 3, values.shape[1])), random_state=seed)
    points = pca.fit_transform(np.where(np.isnan(values), np.nanmean(values, 0), values))
    unit, sizes, moved = points.std(), np.bincount(batch), points.copy()
    scaled = torch.tensor(points / unit, dtype=torch.float32)
    with seeded(seed, scaled.device):
        for code in np.flatnonzero((sizes > 1) & (np.arange(len(sizes)) != sizes.argmax())):
            moved[batch == code] = calibrate(scaled[batch == code], scaled[batch == sizes.argmax()]).numpy() * unit
    return values + (moved - points) @ pca.components_
