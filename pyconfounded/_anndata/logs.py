"""A matrix in memory as log2 values, for tests and factors."""

import numpy as np
import scipy.sparse as sp
import torch

from .._data.scales import Scale
from .._matrix.values import Matrix, dense_rows
from .._method.family import drops_out, telling_rows


def is_cells(matrix: Matrix, scale: str) -> bool:
    some = dense_rows(matrix, telling_rows(matrix.shape))
    fitted = Scale.fit(scale, some).with_floor(some)
    return drops_out(fitted.to_log(torch.as_tensor(some)), has_floor=fitted.floor is not None)


def log2_values(matrix: Matrix, scale: str) -> np.ndarray:
    """Logs stay as they are. Counts are normalised by the median of their ratios to the typical sample."""
    if scale == "log":
        return np.asarray(matrix.toarray() if sp.issparse(matrix) else matrix, float)
    values = dense_rows(matrix, slice(None))
    logs = Scale.fit(scale, values).with_floor(values).to_log(torch.as_tensor(values)).numpy() / np.log(2.0)
    if scale != "counts":
        return logs
    means = np.nan_to_num(logs).mean(axis=0)
    high = means >= np.median(means[means > 0])
    offsets = np.nanmedian(logs[:, high] - means[high], axis=1, keepdims=True)
    return np.log2(1 + np.expm1(logs * np.log(2)) / 2**offsets)
