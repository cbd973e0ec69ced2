"""Measure a design and a correction."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.inputs import Names, design_of
from .._anndata.views import RAW, View, groups_of, views_of
from .._core.design import check_batches, cross_table
from .._core.messages import listed, warn
from .._metrics import design, scores

SAMPLES = 2000
CLASSIFIED_VALUES = 2**22


def check_design(adata: AnnData, batch_key: Names, label_key: str) -> design.DesignCheck:
    """Say how confounded the batches and a biological grouping are, and what that means for later tests.

    The result has `table`, `cramers_v`, `information`, `verdict` and `advice`, and prints as a summary.
    """
    batches = design_of(adata, batch_key)
    batch, groups = pd.Series(batches.combined(), name=" & ".join(batches.batch)), groups_of(adata, label_key)
    batch, groups = batch[groups.notna()].cat.remove_unused_categories(), groups.dropna()
    check_batches(str(batch.name), batch.array)
    return design.check(cross_table(batch, groups))


def _score(view: View, raw: View, batch: np.ndarray, label: np.ndarray | None, seed: int) -> dict[str, Any]:
    strata = np.zeros_like(batch) if label is None else label
    cells, values = batch * (strata.max() + 1) + strata, view.values
    genes = np.sort(
        np.argsort(-(values if view.is_embedding else raw.values).var(0))[: CLASSIFIED_VALUES // len(batch)]
    )
    bayes, forest, votes = scores.classify(values[:, genes], batch, cells, seed)
    points = values if view.is_embedding else scores.leading_components(values[:, genes], seed)
    neighbour_leak, transfer = scores.neighbourhoods(points, batch, strata)
    accuracies = (np.nan, np.nan) if label is None else scores.classify(values[:, genes], label, cells, seed)[:2]
    return {
        "mse": np.nan if view.is_embedding else np.nanmean(np.square(view.given - raw.given, dtype=float)),
        "mmd": scores.mmd(values, batch),
        "batch_bayes": bayes,
        "batch_forest": forest,
        "batch_chance": np.bincount(batch).max() / len(batch),
        "label_bayes": accuracies[0],
        "label_forest": accuracies[1],
        "label_chance": np.nan if label is None else np.bincount(label).max() / len(label),
        "forest_leak": scores.leak(votes, batch, strata),
        "neighbour_leak": neighbour_leak,
        "transfer": np.nan if label is None else transfer,
        "detail": np.nan if view.is_embedding else scores.detail(raw.values, values, cells),
        "below_chance": scores.below_chance(min(bayes, forest), batch),
        "n_samples": len(batch),
    }


def evaluate(
    adata: AnnData,
    batch_key: Names = "batch",
    label_key: str | None = None,
    *,
    layers: Names | None = None,
    embeddings: Names = (),
    layer: str | None = None,
    random_state: int = 0,
) -> pd.DataFrame:
    """Score the uncorrected values and corrections of them, on at most 2,000 samples from the 50 largest batches.

    Parameters
    ----------
    adata
        Samples x genes.
    batch_key
        The obs column or columns that hold the batch.
    label_key
        A biological grouping. Without one, a difference in composition counts as leak.
    layers
        The corrected layers. The default is every layer that this package wrote.
    embeddings
        Keys of `obsm`.
    layer
        Where the uncorrected values are, instead of `X`.
    random_state
        The seed.

    Returns
    -------
    A row for `"uncorrected"` and for each layer and embedding. docs/evaluation.md defines the columns.
    """
    views = views_of(adata, batch_key, label_key, layers, embeddings, layer, SAMPLES, random_state)
    if len(views.batch) < 2 * scores.FOLDS:
        raise ValueError(f"Cross-validation needs {2 * scores.FOLDS} samples, and there are {len(views.batch)}.")
    batch, label = views.batch.codes.astype(int), None if views.label is None else views.label.codes.astype(int)
    rows = {name: _score(view, views.by_name[RAW], batch, label, random_state) for name, view in views.by_name.items()}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("name")
    if table["below_chance"].any():
        warn(
            f"The batch accuracy of {listed(table.index[table['below_chance']])} is below chance. That is an artefact, "
            "not a better result: the batches were made to agree more closely than random samples would."
        )
    return table
