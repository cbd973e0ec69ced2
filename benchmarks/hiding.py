"""Whether a classifier still finds the batch, what `hide=True` costs, and whether it helps in a new cohort."""

from unittest.mock import patch

import methods
import pandas as pd
import public
import scores
from anndata import AnnData
from harness import run, show
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pyconfounded as pc

METHODS = {
    "Uncorrected": methods.uncorrected,
    "ComBat": methods.combat,
    "Default": methods.confounded,
    "`hide=True`": methods.hidden,
}
BULK_SETS = "bladder", "gfrn_signature", "mirna_paired", "tcga_tp53_by_cancertype"
CLASSIFIERS = {
    "logistic": make_pipeline(StandardScaler(), LogisticRegression(C=0.01, class_weight="balanced")),
    "forest": RandomForestClassifier(200, class_weight="balanced", random_state=0),
}


def of_genes(adata: AnnData, genes: object) -> pd.Series:
    """As `tl.evaluate` scores them."""
    adata.layers["fixed"] = methods.dense(genes)
    shared = adata[:, scores.detected_everywhere(adata.X, adata.obs["batch"])].copy()
    return (
        pc.tl.evaluate(shared, "batch", "label", layers="fixed").loc["fixed", ["forest_leak", "detail"]].astype(float)
    )


def on_small_cell_sets(chosen: dict[str, methods.Method]) -> None:
    rows = {}
    for name, method in chosen.items():
        for key in public.SMALL_CELL_SETS:
            result = methods.correct(method, adata := public.logs(key))
            genes = [] if result.genes is None else [of_genes(adata, result.genes)]
            leak = scores.neighbour_leak(result.points, adata.obs["batch"], adata.obs["label"])
            rows[name, key] = pd.concat([*genes, pd.Series({"neighbour_leak": leak})])
    table = pd.DataFrame(rows).T
    show(table.groupby(level=0, sort=False).mean())
    show(table["forest_leak"].unstack(sort=False), ".2f")


def cells() -> None:
    on_small_cell_sets(METHODS | {"Harmony": methods.harmony})


def scanorama() -> None:
    on_small_cell_sets({"Scanorama": methods.scanorama})


def bulk() -> None:
    rows = {}
    for key in BULK_SETS:
        adata = public.logs(key)
        rows |= {(name, key): of_genes(adata, methods.correct(method, adata).genes) for name, method in METHODS.items()}
    show(pd.DataFrame(rows).T.groupby(level=0, sort=False).mean(), ".2f")


def unseen() -> None:
    """The forest leak in every other sample, with a model that was fitted on the rest."""
    leaks = {}
    for name in (*public.SMALL_CELL_SETS, *BULK_SETS[1:]):
        adata = public.logs(name)
        seen, new = adata[::2], adata[1::2].copy()
        models = {hide: pc.Confounded(hide=hide).fit(seen.X, batch=seen.obs["batch"]) for hide in (False, True)}
        leaks[name] = {
            f"hide={hide}": of_genes(new, model.transform(new.X, batch=new.obs["batch"]))["forest_leak"]
            for hide, model in models.items()
        }
    show(pd.DataFrame(leaks).T, ".2f")


def adversary() -> None:
    """Hiding by the maps alone."""
    with patch("pyconfounded._method.hide.fit.fit_adversary", lambda residuals, *_: (None, residuals[:0, :3])):
        on_small_cell_sets({"Without the adversary": methods.hidden})


def markers() -> None:
    for name in public.COHORTS[:2]:
        adata = public.cohort(name)
        for hide in (False, True):
            fixed = pc.pp.confounded(adata, hide=hide, copy=True).layers["confounded"]
            print(f"{name}, hide={hide}: {scores.stray_markers(adata.X, fixed, adata.obs['label']):.2f}", flush=True)


def transfer() -> None:
    """All cohorts are corrected together, without their labels. Whole cohorts are then held out of the training."""
    table = {}
    for key in ("tcga_tp53_by_cancertype", "aml_3cohorts", "tgfb_10studies", "panc8_1k"):
        adata = public.logs(key)
        batch, label = (adata.obs[column].to_numpy(str) for column in ("batch", "label"))
        folds = GroupKFold(min(len(set(batch)), 10))
        for name, method in METHODS.items():
            values = methods.dense(methods.correct(method, adata).genes)
            for kind, classifier in CLASSIFIERS.items():
                guess = cross_val_predict(classifier, values, label, groups=batch, cv=folds)
                table.setdefault(f"{key}, {kind}", {})[name] = balanced_accuracy_score(label, guess)
    show(pd.DataFrame(table).T, ".2f")


if __name__ == "__main__":
    run(cells, scanorama, bulk, unseen, adversary, markers, transfer)
