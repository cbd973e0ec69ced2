"""What `hide=True` costs, and whether it helps a classifier in a cohort that training lacked."""

import sys
from importlib import import_module

import numpy as np
import pandas as pd
from harness import columns, planted_donors, referee, seconds, sets, show
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pyconfounded as pc

METHODS = {
    "Uncorrected": lambda adata: adata.X,
    "ComBat": referee.combat,
    "Default": referee.ours,
    "`hide=True`": referee.hidden,
}
CLASSIFIERS = {
    "logistic": make_pipeline(StandardScaler(), LogisticRegression(C=0.01, class_weight="balanced")),
    "forest": RandomForestClassifier(200, class_weight="balanced", random_state=0),
}


def transfer() -> None:
    """All cohorts are corrected together, without their labels. Whole cohorts are then held out of the training."""
    table = {}
    for name in ("tcga_tp53_by_cancertype", "aml_3cohorts", "tgfb_10studies", "panc8_1k"):
        adata = sets.load(name)
        batch, label = columns(adata)
        folds = GroupKFold(min(len(set(batch)), 10))
        for method, correct in METHODS.items():
            values = referee.correct(correct, adata)
            for kind, classifier in CLASSIFIERS.items():
                guess = cross_val_predict(classifier, values, label, groups=batch, cv=folds)
                table.setdefault(f"{name}, {kind}", {})[method] = balanced_accuracy_score(label, guess)
    show(pd.DataFrame(table).T, ".2f")


def markers() -> None:
    cohorts = import_module("cohorts")
    for name in ("aml_vangalen", "islets_2species"):
        adata = cohorts.prepared(name, sets.FOLDER)
        fixed = pc.pp.confounded(adata, hide=True, copy=True).layers["confounded"]
        print(f"Stray markers in {name}: {cohorts.stray_markers(adata, fixed, columns(adata)[1]):.3f}", flush=True)


def speed() -> None:
    adata = planted_donors()
    referee.harmony(adata[::10])
    pairs = [[seconds(lambda: referee.hidden(adata)), seconds(lambda: referee.harmony(adata))] for _ in range(3)]
    ours, peer = np.median(pairs, axis=0)
    print(f"Over PCA + harmonypy: {ours / peer:.1f} (median of three)")


for part in (speed, markers, transfer):
    if part.__name__ in sys.argv or len(sys.argv) == 1:
        part()
