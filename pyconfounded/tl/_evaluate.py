"""Measure a design and a correction."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.inputs import Names, design_of
from .._anndata.views import RAW, Views, groups_of, views_of
from .._design.checks import check_batches
from .._design.columns import cross_table
from .._method.kinds import holds_same_kinds
from .._metrics import design, harm, scores
from .._runtime.messages import listed, warn

SAMPLES, FEWEST_SAMPLES = 2000, 4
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


def _variable_genes(values: np.ndarray) -> np.ndarray:
    return np.sort(np.argsort(-values.var(0))[: CLASSIFIED_VALUES // len(values)])


def _accuracies(
    values: np.ndarray, classes: np.ndarray | None, cells: np.ndarray, seed: int
) -> tuple[float, float, np.ndarray | None]:
    if classes is None or len(values) < 2 * scores.FOLDS:
        return np.nan, np.nan, None
    return scores.classify(values, classes, cells, seed)


def _scores(views: Views, seed: int) -> Iterator[dict[str, Any]]:
    batch, label = views.batch.codes.astype(int), None if views.label is None else views.label.codes.astype(int)
    strata, raw = np.zeros_like(batch) if label is None else label, views.by_name[RAW]
    cells, genes = batch * (strata.max() + 1) + strata, _variable_genes(raw.values)
    same = not views.is_cells and holds_same_kinds(raw.values[:, genes], batch=batch, groups=strata, seed=seed)
    state = harm.states(raw.values[:, genes], batch, strata, seed, same=same)
    before = scores.leading_components(raw.values[:, genes], seed)
    for view in views.by_name.values():
        values = view.values[:, _variable_genes(view.values) if view.is_embedding else genes]
        points = view.values if view.is_embedding else scores.leading_components(values, seed)
        bayes, forest, votes = _accuracies(values, batch, cells, seed)
        accuracies = _accuracies(values, label, cells, seed)
        neighbour_leak, transfer = scores.neighbourhoods(points, batch, strata)
        harms = harm.harms(state, before, points, batch, label)
        yield {
            "mse": np.nan if view.is_embedding else np.nanmean(np.square(view.given - raw.given, dtype=float)),
            "mmd": scores.mmd(view.values, batch),
            "batch_bayes": bayes,
            "batch_forest": forest,
            "batch_chance": np.bincount(batch).max() / len(batch),
            "label_bayes": accuracies[0],
            "label_forest": accuracies[1],
            "label_chance": np.nan if label is None else np.bincount(label).max() / len(label),
            "forest_leak": np.nan if votes is None else scores.leak(votes, batch, strata),
            "neighbour_leak": neighbour_leak,
            "transfer": np.nan if label is None else transfer,
            "detail": np.nan if view.is_embedding else scores.detail(raw.values, view.values, cells),
            "below_chance": scores.below_chance(min(bayes, forest), batch),
            "n_samples": len(batch),
            **harms,
            "over_corrected": view is not raw and any(harms[name] > limit for name, limit in harm.LIMITS.items()),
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
    A row for `"uncorrected"` and for each layer and embedding. The manual defines the columns, under "Evaluation".
    """
    return scores_of(
        views_of(adata, batch_key, label_key, layers, embeddings, layer, SAMPLES, random_state), random_state
    )


def scores_of(views: Views, seed: int) -> pd.DataFrame:
    if len(views.batch) < FEWEST_SAMPLES:
        raise ValueError(
            f"A correction is judged on {FEWEST_SAMPLES} samples or more, and there are {len(views.batch)}."
        )
    table = pd.DataFrame(_scores(views, seed), pd.Index(list(views.by_name), name="name"))
    if table["below_chance"].any():
        warn(
            f"The batch accuracy of {listed(table.index[table['below_chance']])} is below chance. That is an artefact, "
            "not a better result: the batches were made to agree more closely than random samples would."
        )
    return table
