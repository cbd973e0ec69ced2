"""The model that a study chose, for new samples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import expit

from .._lasso import optimizers
from .._lasso.features import Features
from .._runtime.messages import listed, require
from .._runtime.spelling import missing_mark
from ._lasso import check_complete, of_target, samples_of, truth_of


@dataclass(repr=False)
class LassoModel:
    """`coefficients` are per standard deviation: of each gene by name, then of the covariates."""

    target: str
    optimizer: str
    penalty: float
    intercept: float
    coefficients: pd.Series
    _genes: pd.Index
    _features: Features
    _settings: dict[str, Any]

    def __repr__(self) -> str:
        used = (self.coefficients != 0).sum()
        return f"LassoModel of {self.target!r} by {self.optimizer}: penalty {self.penalty:.3g}, {used:,} non-zero"

    def predict(self, adata: AnnData) -> pd.Series:
        """Each sample's chance of being positive, were the classes equally common. Genes match by name."""
        settings, rows, samples = self._settings, np.arange(adata.n_obs), samples_of(adata, self._settings)
        check_complete(adata, rows, [*settings["covariates"], settings["stratify_key"], settings["batch_key"]])
        if not adata.var_names.equals(self._genes):
            if len(missing := self._genes.difference(adata.var_names)):
                raise ValueError(f"The data lacks the genes {listed(missing)}. Add them as {missing_mark()}.")
            if not adata.var_names.is_unique or not self._genes.is_unique:
                raise ValueError("Some gene names repeat, so genes match by position. Give them in the fitted order.")
            samples.matrix = samples.matrix[:, adata.var_names.get_indexer(self._genes)]
        logits = self._features(samples, rows) @ self.coefficients.to_numpy() + self.intercept
        return pd.Series(expit(logits), adata.obs_names, name=self.target)


def lasso_model(
    adata: AnnData,
    results: pd.DataFrame,
    *,
    target: str | None = None,
    optimizer: str | None = None,
    device: str | None = None,
) -> LassoModel:
    """Refit on all labelled samples, with the optimizer, penalty and learning rate that did best on the holdouts.

    `results` is from `lasso_study` on `adata`, or from `lasso_results`. `target` is needed if it has several. The model
    has `coefficients`, a Series by gene name, and `predict(adata)`.
    """
    if "settings" not in results.attrs:
        raise ValueError("The table has lost its settings. Use the one that lasso_study or lasso_results returns.")
    settings, rows = results.attrs["settings"], of_target(results, target)
    target = str(rows["target"].iloc[0])
    if optimizer is not None:
        require(optimizer, rows["optimizer"].unique(), "optimizer in the study called")
        rows = rows[rows["optimizer"] == optimizer]
    # A penalty that glmnet reached on some splits only is not comparable.
    means = rows.groupby(["optimizer", "step"])["aupr_holdout"].agg(["mean", "size"])
    name, step = means.loc[means["size"] == means["size"].max(), "mean"].idxmax()
    path = rows[(rows["optimizer"] == name) & (rows["step"] <= step)].groupby("step")["penalty"].median()
    rates = rows.loc[(rows["optimizer"] == name) & (rows["step"] == step), "learning_rate"].mode(dropna=False)

    samples, truth, seed = samples_of(adata, settings), truth_of(adata, target, settings), settings["random_state"]
    known = np.flatnonzero(~np.isnan(truth))
    features, values = Features.fit(samples, known, settings["correct"], seed, device)
    grid = path.tolist() if name == "glmnet" else [path[step]]  # glmnet needs its warm starts
    fit = optimizers.fit(name, values, truth[known], grid, seed, device, rates[0])[-1]
    coefficients = pd.Series(fit.coefficients, [*adata.var_names, *features.names()], float, "coefficient")
    return LassoModel(
        target, name, fit.penalty, float(fit.intercept), coefficients, adata.var_names, features, settings
    )
