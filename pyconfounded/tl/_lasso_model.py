"""The model that a study chose, for new samples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import expit

from .._anndata.described import description_of
from .._data.scale import Scale
from .._design.columns import as_names, label
from .._lasso import optimizers
from .._lasso.features import Features
from .._runtime.files import PathLike
from .._runtime.messages import listed, log, require, warn
from .._runtime.spelling import arg, missing_mark
from ._lasso import check_complete, of_target, samples_of, truth_of

READ = ("layer", "covariates", "stratify_key", "batch_key")  # the settings that name what a model reads
USUAL_GAP = 2.0  # SDs; three times the median of samples like the fitted ones


@dataclass(repr=False)
class LassoModel:
    """`coefficients` are per standard deviation: of each gene by name, then of the covariates."""

    target: str
    positive: str  # the label whose chance it gives
    optimizer: str
    penalty: float
    intercept: float
    _genes: list[str]
    _weights: np.ndarray
    _features: Features
    _columns: dict[str, list[str]]  # for each of `READ`
    _scale: Scale | None  # of the fitted values, unless a correction checks them

    @property
    def coefficients(self) -> pd.Series:
        return pd.Series(self._weights, [*self._genes, *self._features.names()], float, "coefficient")

    @property
    def columns(self) -> list[str]:
        """Those of obs that `predict` needs."""
        return [name for role, names in self._columns.items() if role != "layer" for name in names]

    def __repr__(self) -> str:
        used = (self.coefficients != 0).sum()
        return (
            f"LassoModel of {self.target!r} being {self.positive!r}, by {self.optimizer}: "
            f"penalty {self.penalty:.3g}, {used:,} non-zero"
        )

    def predict(self, adata: AnnData) -> pd.Series:
        """Each sample's chance of having the label `positive`, were the classes equally common. Genes match by name."""
        settings: dict[str, Any] = {role: next(iter(self._columns[role]), None) for role in READ}
        settings |= {"covariates": self._columns["covariates"], "correct": self._features.corrector is not None}
        rows, samples, genes = np.arange(adata.n_obs), samples_of(adata, settings), pd.Index(self._genes)
        check_complete(adata, rows, self.columns)
        if not adata.var_names.equals(genes):
            if len(missing := genes.difference(adata.var_names)):
                raise ValueError(f"The data lacks the genes {listed(missing)}. Add them as {missing_mark()}.")
            if not adata.var_names.is_unique or not genes.is_unique:
                raise ValueError("Some gene names repeat, so genes match by position. Give them in the fitted order.")
            samples.matrix = samples.matrix[:, adata.var_names.get_indexer(genes)]
        if self._scale is not None:
            self._scale.check_alike(samples.matrix[: 2**22 // len(genes) + 1])
        features = self._features(samples, rows)
        self._check_range(features[:, : len(genes)])
        log.info(f"These are the chances that {self.target!r} is {self.positive!r}.")
        return pd.Series(expit(features @ self._weights + self.intercept), adata.obs_names, name=self.target)

    def _check_range(self, genes: np.ndarray) -> None:
        """They are in SDs from the fitted mean, which stands in for a missing value."""
        weights = np.abs(self._weights[: genes.shape[1]])
        if (missing := weights @ ~genes.any(axis=0)) > weights.sum() / 2:
            warn(
                f"Genes with {missing / weights.sum():.0%} of the model's weight are missing, so its chances are weak."
            )
        if (gap := np.median(np.abs(genes))) > USUAL_GAP:
            warn(
                f"A typical value lies {gap:.1f} SDs from the fitted mean, so the chances are off. Prepare the data as "
                f"the fitted data was. For another platform, run the study with {arg('correct')}."
            )

    def save(self, path: PathLike) -> None:
        """Write the model, with its correction, to one file. It holds aggregates, and no sample."""
        from .._lasso.file import ENTRIES, Record, file  # which import torch

        file.save(path, Record(LassoModel, **ENTRIES).write(self), file.LASSO_FORMAT)

    @classmethod
    def load(cls, path: PathLike) -> "LassoModel":
        """Read a model that `save` wrote, or R, or the command line."""
        from .._lasso.file import ENTRIES, Context, Record, expect, file

        def read(content: dict[str, Any], _: int) -> LassoModel:
            model = Record(cls, **ENTRIES).read(content, Context(is_format_3=False))
            expect(len(model.coefficients) and tuple(model._columns) == READ, "the columns of each role")
            return model

        return file.load(path, read, file.LASSO_FORMAT)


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
    has `coefficients`, a Series by gene name, `predict(adata)` and `save(path)`.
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
    columns = {role: as_names(settings[role]) if settings["correct"] or role != "batch_key" else [] for role in READ}
    weights = np.asarray(fit.coefficients, float)
    genes = list(adata.var_names)
    positive = label(adata.obs[target].iloc[np.nanargmax(truth)])
    scale = None if settings["correct"] else description_of(adata, settings["layer"]).scale
    return LassoModel(
        target, positive, name, float(fit.penalty), float(fit.intercept), genes, weights, features, columns, scale
    )
