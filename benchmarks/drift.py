"""Drift beside SERRF and a curve through the pools. pyserrf needs scikit-learn 1.6.

The score is the repeats' share of the variance, over that after batch means are removed.
"""

import numpy as np
import pandas as pd
import public
from anndata import AnnData
from harness import run, show
from statsmodels.nonparametric.smoothers_lowess import lowess

import pyconfounded as pc

SETS = "lipids_serrf", "drift_lcms_hapmap", "drift_proteome"


def centred(logs: np.ndarray, obs: pd.DataFrame) -> np.ndarray:
    return logs - pd.DataFrame(logs).groupby(obs["batch"].to_numpy()).transform("mean").to_numpy()


def through_the_pools(logs: np.ndarray, obs: pd.DataFrame) -> np.ndarray:
    fixed, order = logs.copy(), obs["order"].to_numpy(float)
    for rows in obs.groupby("batch", observed=True).indices.values():
        pools = rows[obs["pool"].notna().to_numpy()[rows]]
        for feature in range(logs.shape[1]):
            if len(known := pools[~np.isnan(logs[pools, feature])]) >= 4:
                curve = lowess(logs[known, feature], order[known], frac=max(0.5, 4 / len(known)))
                fixed[rows, feature] -= np.interp(order[rows], *curve.T)
    return centred(fixed, obs)


def serrf(logs: np.ndarray, obs: pd.DataFrame) -> np.ndarray:
    from pyserrf.serrf import SERRF

    table = pd.DataFrame(np.exp(logs.astype(float))).rename(columns="f{}".format)
    kind = np.where(obs["pool"].notna(), "qc", "sample")
    table = table.assign(sampleType=kind, batch=obs["batch"].to_numpy().astype(str), time=obs["order"].to_numpy())
    fixed = SERRF(random_state=0, other_columns=[]).fit_transform(table, return_data_only=True).sort_index()
    return np.log(fixed.to_numpy(float))


def ours(logs: np.ndarray, obs: pd.DataFrame, **options: str) -> np.ndarray:
    adata = AnnData(logs.astype(np.float32), obs[["batch", "order", "pool"]])
    return pc.pp.confounded(adata, scale="log", copy=True, **options).layers["confounded"]


def prepared(name: str) -> tuple[np.ndarray, pd.DataFrame]:
    """The logs of the features that most samples have."""
    adata = public.stored(name)
    logs = np.log(np.where(adata.X > 0, adata.X, np.nan)) if np.nanmax(adata.X) > 100 else adata.X
    pool = np.where(adata.obs["label"] == "qc", "qc", None)
    return logs[:, np.isnan(logs).mean(axis=0) < 0.5], adata.obs.assign(pool=pool)


def score(fixed: np.ndarray, logs: np.ndarray, obs: pd.DataFrame) -> float:
    is_sample = obs["pool"].isna().to_numpy()
    tables = (pd.DataFrame(values[is_sample], obs["replicate"][is_sample]) for values in (fixed, centred(logs, obs)))
    return np.divide(*((table.groupby(level=0).var().mean() / table.var()).median() for table in tables))


def drift() -> None:
    rows = {}
    for name in SETS:
        logs, obs = prepared(name)
        results = {"No order": ours(logs, obs), "`order`": ours(logs, obs, order="order")}
        if obs["pool"].notna().any():
            results["`order` and pools"] = ours(logs, obs, order="order", replicates="pool")
            results["A curve through the pools"] = through_the_pools(logs, obs)
        rows[name] = {method: score(fixed, logs, obs) for method, fixed in results.items()}
    show(pd.DataFrame(rows), ".2f")


def pyserrf() -> None:
    """It takes no missing values, which leaves the lipids."""
    logs, obs = prepared(SETS[0])
    print(f"{score(serrf(logs, obs), logs, obs):.2f}\n")


if __name__ == "__main__":
    run(drift, pyserrf)
