"""Drift beside SERRF and a curve through the pools. pyserrf needs scikit-learn 1.6.

The score is the repeats' share of the variance, over that after batch means are removed.
"""

from importlib import import_module

import anndata as ad
import numpy as np
import pandas as pd
from harness import sets, show
from pyserrf.serrf import SERRF
from statsmodels.nonparametric.smoothers_lowess import lowess

jobs = import_module("jobs")


def through_the_pools(logs: np.ndarray, obs: pd.DataFrame) -> np.ndarray:
    fixed, order = logs.copy(), obs["order"].to_numpy(float)
    for rows in obs.groupby("batch", observed=True).indices.values():
        pools = rows[obs["pool"].notna().to_numpy()[rows]]
        for feature in range(logs.shape[1]):
            if len(known := pools[~np.isnan(logs[pools, feature])]) >= 4:
                curve = lowess(logs[known, feature], order[known], frac=max(0.5, 4 / len(known)))
                fixed[rows, feature] -= np.interp(order[rows], *curve.T)
    return jobs.centred(fixed, obs["batch"])


def serrf(logs: np.ndarray, obs: pd.DataFrame) -> np.ndarray:
    table = pd.DataFrame(np.exp(logs.astype(float))).rename(columns="f{}".format)
    kind = np.where(obs["pool"].notna(), "qc", "sample")
    table = table.assign(sampleType=kind, batch=obs["batch"].to_numpy().astype(str), time=obs["order"].to_numpy())
    fixed = SERRF(random_state=0, other_columns=[]).fit_transform(table, return_data_only=True).sort_index()
    return np.log(fixed.to_numpy(float))


def ours(logs: np.ndarray, obs: pd.DataFrame, **options: str) -> np.ndarray:
    columns = {"order": obs["order"].to_numpy(float), "pool": obs["pool"].to_numpy()}
    return jobs.corrected(logs, obs["batch"], columns, scale="log", **options)


rows = {}
for name in ("lipids_serrf", "drift_lcms_hapmap", "drift_proteome"):
    adata = ad.read_h5ad(sets.FOLDER / f"{name}.h5ad")
    logs = np.log(np.where(adata.X > 0, adata.X, np.nan)) if np.nanmax(adata.X) > 100 else adata.X
    logs, is_pool = logs[:, np.isnan(logs).mean(0) < 0.5], (adata.obs["label"] == "qc").to_numpy()
    obs = adata.obs.assign(pool=np.where(is_pool, "qc", None))
    results = {"Batch means": jobs.centred(logs, obs["batch"]), "No order": ours(logs, obs)}
    results["`order`"] = ours(logs, obs, order="order")
    if is_pool.any():
        results["`order` and pools"] = ours(logs, obs, order="order", replicates="pool")
        results["A curve through the pools"] = through_the_pools(logs, obs)
    if is_pool.any() and not np.isnan(logs).any():
        results["pyserrf"] = serrf(logs, obs)
    repeats = obs["replicate"].to_numpy()[~is_pool]
    shares = pd.Series({method: jobs.repeats_share(values[~is_pool], repeats) for method, values in results.items()})
    rows[name] = shares / shares.pop("Batch means")
    show(pd.DataFrame(rows), ".2f")
