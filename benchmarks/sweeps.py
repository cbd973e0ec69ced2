"""The supplement's sweeps on MNIST, from the network as it was run: python benchmarks/sweeps.py [STEPS]."""

import sys

import numpy as np
import pandas as pd
from harness import sets, show
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score

import pyconfounded as pc

SWEEPS = [{}, {"ae_layers": 1}, {"ae_layers": 4}, {"disc_layers": 2}, {"disc_layers": 10}, {"scaling": "sigmoid"}]
adata, rows = sets.load("mnist"), {}
order = np.random.default_rng(0).permutation(adata.n_obs)
for change in SWEEPS:
    model = pc.Confounded(method=pc.Paper(iterations=int(sys.argv[1]) if sys.argv[1:] else 10_000, **change))
    fixed, forest = model.fit_transform(adata.X, batch=adata.obs["batch"]), RandomForestClassifier(10, random_state=0)
    accuracies = {
        key: cross_val_score(forest, fixed[order], adata.obs[key].iloc[order], cv=4).mean() for key in adata.obs
    }
    rows[str(change)] = {"MSE": np.mean(np.square(fixed - adata.X)), **accuracies}
    show(pd.DataFrame(rows).T[-1:])
