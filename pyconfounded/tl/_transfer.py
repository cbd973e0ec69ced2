"""Carry labels from a reference to samples that were mapped onto it."""

import numpy as np
from anndata import AnnData

from .._anndata.inputs import check_annotated, embedding_of, obs_columns

NEIGHBOURS = 15


def _familiarity(points: np.ndarray, known: np.ndarray, found: np.ndarray) -> np.ndarray:
    raise NotImplementedError


def transfer_labels(query: AnnData, reference: AnnData, label_key: str, *, use_rep: str = "X_confounded") -> None:
    """Label each sample of `query` by a vote of its 15 nearest neighbours in `reference`.

    Parameters
    ----------
    query
        Samples that `pp.confounded(query, model=...)` mapped onto the reference's model.
    reference
        The samples that the model was fitted on, with their embedding. Those without a label don't vote.
    label_key
        The obs column of `reference` that holds the labels.
    use_rep
        The embedding's key in both.

    Returns
    -------
    `None`. It sets `query.obs[label_key + "_predicted"]` and `query.obs[label_key + "_confidence"]`. The confidence runs
    from 0 to 1. It is low where the vote is split, and where the sample is unlike those that voted.
    """
    check_annotated(query)
    check_annotated(reference)
    labels, points, known = (
        obs_columns(reference, label_key).iloc[:, 0],
        embedding_of(query, use_rep),
        embedding_of(reference, use_rep),
    )
