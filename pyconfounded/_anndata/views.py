"""A bounded sample of an AnnData's matrices, as `tl.evaluate` and the plots see them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from .._data.description import Description
from .._data.sampling import covering_sample
from .._design.checks import check_batches
from .._design.columns import as_names, is_continuous, labels
from .._matrix.lazy import as_matrix
from .._matrix.values import check_finite, dense_rows
from .._runtime.messages import require
from .described import description_of
from .entries import corrections
from .inputs import Names, design_of, matrix_of, obs_columns, rows_of

RAW = "uncorrected"
MAX_BATCHES = 50
MAX_LABELS = 200


def groups_of(adata: AnnData, label_key: str) -> pd.Series:
    """The labels, with NaN where they are unknown. A measurement is cut into quartiles."""
    column = obs_columns(adata, [label_key]).iloc[:, 0]
    if is_continuous(column) and column.nunique() > 10 and (column.dtype.kind == "f" or column.nunique() > 50):
        return pd.qcut(column, 4, duplicates="drop")
    if column.nunique() < 2 or column.nunique() > min(MAX_LABELS, max(0.8 * len(column), 2)):
        raise ValueError(
            f"{label_key!r} has {column.nunique():,} values. The label must be a grouping, such as cell type."
        )
    return column


def sample_rows(batch: pd.Categorical, size: int, seed: int, usable: np.ndarray | None = None) -> np.ndarray:
    """About `size` rows that cover the largest batches evenly."""
    codes = batch.codes.astype(int)
    largest = np.isin(codes, np.argsort(-np.bincount(codes), kind="stable")[:MAX_BATCHES])
    rows = np.flatnonzero(largest if usable is None else largest & usable)
    return rows[covering_sample(codes[rows], size, np.random.default_rng(seed))]


@dataclass
class View:
    given: np.ndarray
    values: np.ndarray  # on the log scale, with missing values at their gene's mean
    is_embedding: bool


@dataclass
class Views:
    batch: pd.Categorical
    label: pd.Categorical | None
    by_name: dict[str, View]  # the uncorrected values come first
    rows: np.ndarray  # of the AnnData
    is_cells: bool


def _filled(values: np.ndarray) -> np.ndarray:
    missing = np.isnan(values)
    return np.where(missing, np.nansum(values, 0) / np.maximum((~missing).sum(0), 1), values).astype(np.float32)


def views_of(
    adata: AnnData,
    batch_key: Names,
    label_key: str | None,
    layers: Names | None,
    embeddings: Names,
    layer: str | None,
    size: int,
    seed: int,
    description: Description | None = None,
) -> Views:
    """`layers=None` takes the layers that this package wrote. Samples without a label are left out."""
    design = design_of(adata, batch_key)
    groups = None if label_key is None else groups_of(adata, label_key)
    layers = corrections(adata) if layers is None else [name for name in as_names(layers) if name not in (None, "X")]
    for name in layers:
        require(name, adata.layers, "layer")
    for name in as_names(embeddings):
        require(name, adata.obsm, "embedding")
    rows = sample_rows(design.combined(), size, seed, None if groups is None else groups.notna().to_numpy())
    for name, column in design[rows].batch.items():
        check_batches(str(name), labels(column))
    part = rows_of(adata, rows)
    raw = dense_rows(matrix_of(part, layer), slice(None))
    description = description or description_of(adata, layer)
    scale = description.scale.plain
    by_name = {}
    for name in [RAW, *layers]:
        given = raw if name == RAW else dense_rows(matrix_of(part, name), slice(None))
        logs = scale.to_log(torch.as_tensor(given.clip(scale.least))).numpy()
        by_name[name] = View(given, _filled(logs), False)
    for name in as_names(embeddings):
        check_finite(points := as_matrix(part.obsm[name]))
        by_name[name] = View(given := dense_rows(points, slice(None)), _filled(given), True)
    label = None if groups is None else labels(groups.iloc[rows])
    return Views(design[rows].combined(), label, by_name, rows, description.is_cells)
