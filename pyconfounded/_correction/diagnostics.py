"""Tell the user what a correction did."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import RandomForestClassifier

from .._apply.job import Job
from .._core.design import Design, labels
from .._core.matrix import Matrix, dense_rows
from .._core.messages import listed, log, warn
from .._core.model import Fit
from .._core.sampling import covering_sample
from .._metrics.scores import rank_wins
from .._paper.model import PaperModel
from .._residual.model import ResidualModel

ROWS = 900
GENES = 500
BATCHES = 12
POOR_OVERLAP = 0.25
STILL_VISIBLE = (
    " The batches differ in ways that samples also differ inside them. If you know that they hold the same kinds of "
    "sample, that is a batch effect all the same, and ComBat removes it."
)


def _detectability(values: np.ndarray, batch: np.ndarray, clusters: np.ndarray, seed: int) -> float:
    """AUC of a forest's out-of-bag votes for each batch against the rest, among samples of one cluster."""
    forest = RandomForestClassifier(48, min_samples_leaf=2, n_jobs=torch.get_num_threads(), random_state=seed % 2**32)
    forest.fit(values, batch)
    votes, voters = np.zeros((len(batch), len(forest.classes_))), np.zeros((len(batch), 1))
    for tree, seen in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        unseen = np.bincount(seen, minlength=len(batch)) == 0
        votes += tree.predict_proba(values, check_input=False) * unseen[:, None]
        voters += unseen[:, None]
    votes /= np.maximum(voters, 1)
    for strata in (clusters, np.zeros_like(clusters)):  # clusters that each hold one batch leave no pair to compare
        wins, inside, outside = rank_wins(votes, batch[:, None] == forest.classes_, strata)
        pairs = (inside * outside).sum()
        if pairs:
            break
    return float(wins.sum() / pairs)


def diagnose(model: ResidualModel | PaperModel, fit: Fit, matrix: Matrix, design: Design) -> dict[str, Any]:
    """Figures for `uns`, measured on at most 900 of the fitted samples, from the 12 largest batches."""
    rng, design = np.random.default_rng(model.seed), design[fit.rows]
    batch = design.combined().codes.astype(int)
    some = np.flatnonzero(np.isin(batch, np.argsort(-np.bincount(batch), kind="stable")[:BATCHES]))
    some = some[covering_sample(batch[some], ROWS, rng)]
    part = matrix[fit.rows[some]]
    if isinstance(model, ResidualModel) and model.anchors is None:
        logs = model.scale.to_log(torch.as_tensor(dense_rows(part, slice(None))))
        before, after = (
            model.uncorrected_latent(logs).cpu().numpy(),
            Job(model, part, design[some], genes=False).run().embedding,
        )
        filled = emptied = 0.0
    else:
        raw, fixed = (dense_rows(values, slice(None)) for values in (part, Job(model, part, design[some]).run().genes))
        before, after = (model.scale.to_log(torch.as_tensor(values)).numpy() for values in (raw, fixed))
        filled = ((raw == 0) & (fixed != 0)).sum() / max((raw == 0).sum(), 1)
        emptied = ((raw != 0) & (fixed == 0)).sum() / max((raw != 0).sum(), 1)
    means = np.nansum(before, 0) / np.maximum((~np.isnan(before)).sum(0), 1)
    before, after = (np.nan_to_num(values - means).astype(np.float32) for values in (before, after))
    genes, clusters = rng.permutation(before.shape[1])[:GENES], fit.findings[-1].clusters.cpu().numpy()[some]
    auc = [
        _detectability(np.ascontiguousarray(v[:, genes]), batch[some], clusters, model.seed) for v in (before, after)
    ]
    keys = zip(design.batch.items(), fit.findings, strict=True)
    return {
        "corrected": fit.corrects,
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
                        "fitted_samples": labels(column).value_counts().to_numpy(),
                    }
                )
                for (name, column), found in keys
            ],
            ignore_index=True,
        ).rename(index=str),
    }


def announce(diagnostics: dict[str, Any], scale: str, *, genes: bool) -> None:
    batches = diagnostics["batches"]
    names, before = listed(batches["key"].unique()), diagnostics["auc_before"]
    if not diagnostics["corrected"]:
        log.info(
            f"Nothing needed correcting: the batches in {names} differ no more than their composition and chance "
            f"explain (batch AUC {before:.2f}, where 0.50 is chance). The values, taken as {scale}, are unchanged."
            + (STILL_VISIBLE if before > 0.75 else "")
        )
        return
    raw = "counts" if scale == "counts" else "values"
    zeros = diagnostics["zeros_filled"], diagnostics["values_zeroed"]
    log.info(
        f"Corrected {names}, with the values taken as {scale}. Batch AUC on held-out samples went from {before:.2f} to "
        f"{diagnostics['auc_after']:.2f} (0.50 is chance). The {'data' if genes else 'embedding'} moved by "
        f"{diagnostics['moved']:.1%} of its variance"
        + (
            f"; {zeros[0]:.1%} of zeros were filled and {zeros[1]:.1%} of other values zeroed.\n"
            if any(zeros)
            else ".\n"
        )
        + "Whatever differs between batches is removed, biology too, unless it is protected. "
        + f"Test differential expression on the raw {raw}, with batch in the model."
    )
    apart = batches[(batches["overlap"] < POOR_OVERLAP) & (batches["fitted_samples"] > 1)]
    if len(apart):
        warn(
            f"The batches {listed(apart['batch'])} overlap too little with the others for biology and batch to be told "
            "apart. What is particular to their samples may have been removed."
        )
