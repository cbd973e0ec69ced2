"""Fit and score the optimizers on one split."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score
from sklearn.utils.class_weight import compute_sample_weight

from . import optimizers
from .features import Features, Samples
from .targets import Split


def _scored(fits: list[optimizers.Fit], parts: dict[str, tuple[np.ndarray, np.ndarray]]) -> pd.DataFrame:
    slopes = np.array([fit.coefficients for fit in fits], np.float32)
    table = pd.DataFrame([{key: value for key, value in vars(fit).items() if key != "coefficients"} for fit in fits])
    intercepts = table.pop("intercept").to_numpy()[:, None]
    for name, (features, truth) in parts.items():
        logits = slopes @ features.T + intercepts
        table[f"aupr_{name}"] = [average_precision_score(truth, row) for row in logits]
        if name == "train":
            losses = np.logaddexp(0, logits) - truth * logits
            table["log_loss"] = np.average(losses, 1, compute_sample_weight("balanced", truth))
    table["n_nonzero"], table["l1_norm"] = (slopes != 0).sum(1), np.abs(slopes).sum(1, dtype=float)
    table["l1_term"] = table["l1_norm"] * table["penalty"]
    # Where learning rates were searched, the holdout keeps one for each penalty. A tie goes to the stronger penalty.
    table["seconds"] = table.groupby("step")["seconds"].transform("sum")
    table = table.loc[table.groupby("step")["aupr_holdout"].idxmax()].reset_index(drop=True)
    return table.assign(chosen=table.index == table["aupr_holdout"].idxmax())


def run(
    target: str,
    samples: Samples,
    truth: np.ndarray,
    split: Split,
    names: list[str],
    settings: dict[str, Any],
    device: Any,
) -> list[pd.DataFrame] | tuple[str, str]:
    """A table for each optimizer, or the target with why it failed."""
    try:
        features, train = Features.fit(samples, split.train, settings["correct"], split.seed, device)
        grid, labels = settings["penalties"], truth[split.train]
        fits = {name: optimizers.fit(name, train, labels, grid, split.seed, device) for name in names}
        parts = {"train": (train, labels)} | {
            name: (features(samples, rows), truth[rows])
            for name, rows in (("holdout", split.holdout), ("test", split.test))
        }
    except ValueError as error:
        return target, str(error)
    tables = []
    for name in names:
        table = _scored(fits[name], parts).assign(aupr_chance=truth[split.test].mean(), n_train=len(train))
        keys = {"target": target, "optimizer": name, "seed": split.seed, "fold": split.fold, "held_out": split.held_out}
        tables.append(table.assign(**keys)[[*keys, *table]])
    return tables
