"""Measure what a correction did."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.tree import DecisionTreeClassifier

from .._apply.job import Job
from .._core.design import Design, labels
from .._core.matrix import Matrix, dense_rows
from .._core.model import Fit
from .._core.sampling import covering_sample
from .._metrics.scores import rank_wins
from .._numerics.threads import each
from .._paper.model import PaperModel
from .._residual.model import ResidualModel

ROWS = 900
GENES = 500
BATCHES = 12
TREES = 48


def _detectability(values: np.ndarray, batch: np.ndarray, clusters: np.ndarray, seed: int) -> float:
    """AUC of a forest's out-of-bag votes for each batch against the rest, among samples of one cluster."""
    names, batch = np.unique(batch, return_inverse=True)
    if len(names) < 2:
        return np.nan
    # How often each tree draws each sample. scikit-learn's forest takes longer to clone a tree than to fit it.
    drawn = np.random.default_rng(seed).multinomial(len(batch), np.full(len(batch), 1 / len(batch)), TREES)

    def vote(at: int) -> np.ndarray:
        tree = DecisionTreeClassifier(min_samples_leaf=2, max_features="sqrt", random_state=at)
        tree.fit(values, batch, drawn[at], check_input=False)
        return tree.predict_proba(values, check_input=False) * (drawn[at, :, None] == 0)

    votes = sum(each(vote, range(TREES), torch.device("cpu"))) / np.maximum((drawn == 0).sum(0), 1)[:, None]
    for strata in (clusters, np.zeros_like(clusters)):  # clusters that each hold one batch leave no pair to compare
        wins, inside, outside = rank_wins(votes, batch[:, None] == np.arange(len(names)), strata)
        pairs = (inside * outside).sum()
        if pairs:
            break
    return float(wins.sum() / pairs)


def diagnose(
    model: ResidualModel | PaperModel, fit: Fit, matrix: Matrix, design: Design, names: list[str], *, whole: bool
) -> dict[str, Any]:
    """Figures for `uns`, measured on at most 900 of the fitted samples, from the 12 largest batches."""
    rng, design = np.random.default_rng(model.seed), design[fit.rows]
    batch = design.combined().codes.astype(int)
    some = np.flatnonzero(np.isin(batch, np.argsort(-np.bincount(batch), kind="stable")[:BATCHES]))
    some = some[covering_sample(batch[some], ROWS, rng)]
    part = matrix[fit.rows[some]]
    if isinstance(model, ResidualModel) and model.anchors is None:
        logs = model.scale.to_log(torch.as_tensor(dense_rows(part, slice(None))))
        before, after = (
            (logs if whole else model.basis(logs.to(model.skipped.device))).cpu().numpy(),
            Job(model, part, design[some], genes=False).run().embedding,
        )
        filled = emptied = 0.0
        names = []
    else:
        raw, fixed = (dense_rows(values, slice(None)) for values in (part, Job(model, part, design[some]).run().genes))
        before, after = (model.scale.to_log(torch.as_tensor(values)).numpy() for values in (raw, fixed))
        filled = ((raw == 0) & (fixed != 0)).sum() / max((raw == 0).sum(), 1)
        emptied = ((raw != 0) & (fixed == 0)).sum() / max((raw != 0).sum(), 1)
    means = np.nansum(before, 0) / np.maximum((~np.isnan(before)).sum(0), 1)
    before, after = (np.nan_to_num(values - means).astype(np.float32) for values in (before, after))
    genes, clusters = rng.permutation(before.shape[1])[:GENES], fit.findings[-1].clusters.cpu().numpy()[some]
    auc = [_detectability(np.asfortranarray(v[:, genes]), batch[some], clusters, model.seed) for v in (before, after)]
    change = np.square(after - before).mean(0)
    keys = zip(design.batch.items(), fit.findings, strict=True)
    return {
        "corrected": fit.corrects,
        "effect_found": any(found.found for found in fit.findings),
        "composition": fit.composition,
        "composition_reason": fit.reason,
        "most_moved": [names[at] for at in np.argsort(-change)[:5] if names and change[at] > 0],
        "auc_before": auc[0],
        "auc_after": auc[1],
        "moved": float(np.square(after - before, dtype=float).sum() / max(np.square(before, dtype=float).sum(), 1e-30)),
        "zeros_filled": float(filled),
        "values_zeroed": float(emptied),
        "batches": pd.concat(
            [
                pd.DataFrame(
                    {
                        "key": name,
                        "batch": labels(column).categories,
                        "signature": found.signature,
                        "overlap": found.overlap.cpu().numpy(),
                        "linked": found.linked.cpu().numpy(),
                        "fitted_samples": labels(column).value_counts().to_numpy(),
                    }
                )
                for (name, column), found in keys
            ],
            ignore_index=True,
        ).rename(index=str),
    }
