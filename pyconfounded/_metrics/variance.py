"""What the columns of a design explain. A design is a matrix: indicators of groups, and covariates."""

import numpy as np
import pandas as pd
from scipy.stats import f as fisher


def indicators(codes: np.ndarray) -> np.ndarray:
    return np.eye(codes.max() + 1)[codes]


def residuals(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    return values - design @ (np.linalg.pinv(design, 1e-8) @ values)


def scaled(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Residuals with about unit variance. The median's part keeps a nearly constant gene from counting in full."""
    rest = residuals(values, design)
    variance = rest.var(0) * (np.ptp(rest, axis=0) > 1e-6 * np.abs(values).max(0))
    return rest * (variance > 0) / np.sqrt(variance + 0.1 * np.median(variance[variance > 0] if variance.any() else 1))


def standardised(values: np.ndarray) -> np.ndarray:
    return scaled(values, np.ones((len(values), 1)))


def shares(values: np.ndarray, batch: np.ndarray, biology: np.ndarray) -> dict[str, float]:
    """Of centred values' variance: what the batch explains beyond biology, what chance gives it, and the reverse."""
    members = indicators(batch)
    designs = biology, members, np.hstack([members, biology])
    total = max(np.square(values).sum(), 1e-30)
    no_batch, no_biology, neither = (float(np.square(residuals(values, design)).sum() / total) for design in designs)
    spent, _, both = map(np.linalg.matrix_rank, designs)
    return {
        "batch": max(no_batch - neither, 0),
        "chance": float(no_batch * (both - spent) / max(len(batch) - spent, 1)),
        "biology": max(no_biology - neither, 0),
    }


def drift_shares(values: np.ndarray, batch: np.ndarray, biology: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Of each gene's variance inside batches: what a cubic in each batch's run order explains, beyond chance."""
    members = indicators(batch)
    place = pd.Series(order).groupby(batch).rank(pct=True).fillna(0.5).to_numpy()[:, None]
    flat = np.hstack([members, biology])
    curved = np.hstack([flat, *(members * place**power for power in (1, 2, 3))])
    without, with_order = (
        np.square(residuals(values, design)).sum(axis=0) / max(len(batch) - np.linalg.matrix_rank(design), 1)
        for design in (flat, curved)
    )
    return (without - with_order) / np.maximum(without, 1e-12)


def ties(points: np.ndarray, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column of `points`: the adjusted R² of a design, and the p-value of its F test."""
    design = np.hstack([np.ones_like(design[:, :1]), design])
    spent, count = np.linalg.matrix_rank(design), len(points)
    left = (residuals(points, design).var(0) / np.maximum(points.var(0), 1e-30)).clip(1e-12, 1)
    free = max(count - spent, 1)
    statistic = (1 / left - 1) * free / max(spent - 1, 1)
    return (1 - left * (count - 1) / free).clip(0), fisher.sf(statistic, max(spent - 1, 1), free)
