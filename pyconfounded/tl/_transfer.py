"""Carry labels from a reference to samples that were mapped onto it."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.entries import entry_of, with_predictions
from .._anndata.inputs import check_annotated, embedding_of, obs_columns
from .._correction.labelling import label_columns, labelled_rows, labeller_of
from .._design.columns import labels
from .._runtime.spelling import phrase


def transfer_labels(query: AnnData, reference: AnnData, label_key: str, *, use_rep: str = "X_confounded") -> None:
    """Label each sample of `query` from those of `reference`, as a model that was saved with labels does.

    Parameters
    ----------
    query
        Samples that `pp.confounded(query, model=...)` mapped onto the reference's model.
    reference
        The samples that the model was fitted on, with their embedding. A label needs three of them.
    label_key
        The obs column of `reference` that holds the labels.
    use_rep
        The embedding's key in both.

    Returns
    -------
    `None`. It sets `query.obs[label_key + "_predicted"]` and `query.obs[label_key + "_confidence"]`. The confidence
    is the chance that the label is right. It is low for a type that the reference lacks, too.
    """
    check_annotated(query)
    check_annotated(reference)
    column = obs_columns(reference, label_key).iloc[:, 0]
    points, known = embedding_of(query, use_rep), embedding_of(reference, use_rep)
    key = use_rep.removeprefix("X_")
    if points.shape[1] != known.shape[1] or not _share_a_space(entry_of(query, key), entry_of(reference, key)):
        call = phrase(
            "pp.confounded(query, model=...)", cli="confounded correct --model", r="confounded(query, model = ...)"
        )
        raise ValueError(
            f"The query's embedding doesn't lie in the reference's space. Map it with {call}, onto "
            "the model that was saved from this very fit of the reference."
        )
    rows = labelled_rows(column)
    keys = (entry_of(reference, key) or {"params": {}})["params"].get("batch_key", [])
    batch = labels(reference.obs.get(next(iter(keys), None), pd.Series(np.zeros(len(known)))).iloc[rows])
    support = np.asarray(query.obs.get(f"{key}_support", np.ones(len(points))))
    labeller = labeller_of(column.iloc[rows], known[rows], batch)
    query.obs = with_predictions(query.obs, label_columns(labeller, points, support))


def _share_a_space(query: dict[str, Any] | None, reference: dict[str, Any] | None) -> bool:
    """From the two `uns` entries, where they tell. Those of earlier releases name no space."""
    if query is None or reference is None:
        return query is None or "model" in query["params"]
    first, second = query["diagnostics"], reference["diagnostics"]
    if "space" in first or "space" in second:
        return first.get("space") == second.get("space")
    return "model" in query["params"] or first["batches"].equals(second["batches"])
