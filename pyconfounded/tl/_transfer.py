"""Carry labels from a reference to samples that were mapped onto it."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from sklearn.neighbors import KNeighborsClassifier

from .._anndata.described import description_of
from .._anndata.entries import entry_of
from .._anndata.inputs import check_annotated, embedding_of, matrix_of, obs_columns
from .._design.columns import labels
from .._matrix.values import Matrix, dense_rows
from .._metrics import novelty
from .._numerics.blocks import row_blocks
from .._runtime.messages import listed, log
from .._runtime.spelling import phrase

SAMPLES = 4000  # of the query, on which novelty is measured; the others take it from their neighbours
REFERENCE_SAMPLES = 20_000
GENES = 2000


def _some(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def _familiarity(query: AnnData, reference: AnnData, key: str, points: np.ndarray, known: np.ndarray) -> np.ndarray:
    """By the genes, where both have corrected ones, and else by the support alone."""
    support = np.nan_to_num(np.asarray(query.obs.get(f"{key}_support", np.ones(len(points))), float), nan=1)
    entry, names = entry_of(query, key), reference.var_names
    ours, theirs = (
        np.flatnonzero(query.var_names.isin(names[~names.duplicated()]) & ~query.var_names.duplicated()),
        ~names.duplicated(),
    )
    if not (
        entry and key in query.layers and key in reference.layers and len(ours) and len(points) > novelty.NEIGHBOURS
    ):
        return support
    theirs = np.flatnonzero(theirs)[names[theirs].get_indexer(query.var_names[ours])]
    rows, others = _some(len(points), SAMPLES), _some(len(known), REFERENCE_SAMPLES)
    raw, fixed, target = (
        matrix_of(*given, lazy=True)
        for given in ((query, entry["params"].get("layer")), (query, key), (reference, key))
    )
    scale = description_of(reference, key, scale=entry["params"]["scale"]).scale.plain

    def logs(matrix: Matrix, chosen: np.ndarray | slice, genes: np.ndarray) -> np.ndarray:
        part = matrix[chosen]
        return np.vstack(
            [
                scale.to_log(torch.as_tensor(dense_rows(part, block))).nan_to_num().numpy()[:, genes]
                for block in row_blocks(part.shape)
            ]
        )

    varied = np.argsort(-logs(fixed, rows[:: len(rows) // 500 + 1], ours).var(0))[:GENES]
    ours, theirs = ours[varied], theirs[varied]
    space = novelty.own_space(logs(raw, rows, ours))
    own = np.vstack([space.transform(logs(raw, block, ours)) for block in row_blocks(raw.shape)])
    counterparts = novelty.mean_of(logs(target, others, theirs), novelty.neighbours(points[rows], known[others]))
    familiar = novelty.familiarity(logs(fixed, rows, ours) - counterparts, novelty.neighbours(own[rows]))
    alike = novelty.neighbours(own, own[rows])
    return familiar[alike[:, 0]] * novelty.mean_of(support[rows], alike)


def transfer_labels(query: AnnData, reference: AnnData, label_key: str, *, use_rep: str = "X_confounded") -> None:
    """Label each sample of `query` by a vote of its 15 nearest neighbours in `reference`, or fewer in a small one.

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
    `None`. It sets `query.obs[label_key + "_predicted"]` and `query.obs[label_key + "_confidence"]`. The confidence
    runs from 0 to 1, and is no probability. It is low where the vote is split, and where the sample and its own
    neighbours are unlike those that voted, as a type that the reference lacks is.
    """
    check_annotated(query)
    check_annotated(reference)
    given, points, known = (
        labels(obs_columns(reference, label_key).iloc[:, 0]),
        embedding_of(query, use_rep),
        embedding_of(reference, use_rep),
    )
    key, voters = use_rep.removeprefix("X_"), given.codes >= 0
    if points.shape[1] != known.shape[1] or not _share_a_space(entry_of(query, key), entry_of(reference, key)):
        call = phrase(
            "pp.confounded(query, model=...)", cli="confounded correct --model", r="confounded(query, model = ...)"
        )
        raise ValueError(
            f"The query's embedding doesn't lie in the reference's space. Map it with {call}, onto "
            "the model that was saved from this very fit of the reference."
        )
    if not voters.any():
        raise ValueError(f"No sample of the reference has a {label_key!r}. Name the column that holds its labels.")
    vote = KNeighborsClassifier(min(novelty.NEIGHBOURS, int(voters.sum()) // 10 + 1), weights="distance").fit(
        known[voters], given.codes[voters]
    )
    shares = vote.predict_proba(points)
    confidence = np.minimum(shares.max(1), _familiarity(query, reference, key, points, known) ** 2)
    columns = {
        f"{label_key}_predicted": pd.Categorical.from_codes(vote.classes_[shares.argmax(1)], given.categories),
        f"{label_key}_confidence": confidence,
    }
    if replaced := [name for name in columns if name in query.obs]:
        log.info(f"This replaces the earlier {listed(replaced)}.")
    query.obs = query.obs.assign(**columns)


def _share_a_space(query: dict[str, Any] | None, reference: dict[str, Any] | None) -> bool:
    """From the two `uns` entries, where they tell. Those of earlier releases name no space."""
    if query is None or reference is None:
        return query is None or "model" in query["params"]
    first, second = query["diagnostics"], reference["diagnostics"]
    if "space" in first or "space" in second:
        return first.get("space") == second.get("space")
    return "model" in query["params"] or first["batches"].equals(second["batches"])
