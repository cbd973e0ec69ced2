"""Map a batch, a cell type, a platform and a patient onto a reference that lacks it, beside Harmony and ComBat."""

import tempfile
from pathlib import Path

import methods
import numpy as np
import pandas as pd
import public
import scores
from anndata import AnnData
from harness import run, show
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

import pyconfounded as pc

COHORTS = ("covid_3batches", "kang_8donors", "pbmc_3chem", "panc8_1k", "islets_2species")


def mapped(reference: AnnData, query: AnnData) -> pd.DataFrame:
    """The query's obs, with the model's labels."""
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model"
        pc.pp.confounded(reference.copy(), save_model=model, save_labels="label", output="embedding")
        obs = pc.pp.confounded(query, model=model, output="embedding", copy=True).obs
    return obs.assign(right=obs["label_predicted"].astype(str) == obs["label"].astype(str))


def cohorts() -> None:
    """The second largest batch is left out. Then so is, from the reference, each type that has 20 cells in that one."""
    rows, areas = {}, []
    for name in COHORTS:
        adata = public.quick(name)
        label, joint = adata.obs["label"], methods.correct(methods.harmony, adata).embedding
        own = adata.obs["batch"] == adata.obs["batch"].value_counts().index[1]
        obs, sizes = mapped(adata[~own], adata[own]), label[own].value_counts()
        found = [
            roc_auc_score(label[own] == kind, -mapped(adata[~own & (label != kind)], adata[own])["label_confidence"])
            for kind in sizes.index[sizes >= 20]
        ]
        areas += found
        rows[name] = {
            "Harmony and a vote": KNeighborsClassifier(15).fit(joint[~own], label[~own]).score(joint[own], label[own]),
            "accuracy": obs["right"].mean(),
            "confidence": obs["label_confidence"].mean(),
            "AUC for a new type": np.median(found),
        }
    show(pd.DataFrame(rows).T, ".2f")
    print(f"The median AUC of all {len(areas)} types: {np.median(areas):.2f}")


def cell_lines() -> None:
    """Principal components of three runs, of which two hold one cell line each."""
    adata = public.stored("cell_lines_pcs")
    given, views = AnnData(obs=adata.obs, obsm={"X_pca": adata.X}), {"Harmony": methods.harmony_on(adata.X, adata.obs)}
    for strength in (1, 2, 4):
        fixed = pc.pp.confounded(given, use_rep="X_pca", strength=strength, copy=True)
        views[f"strength={strength}"] = fixed.obsm["X_confounded"]
    for name, points in views.items():
        leak = scores.neighbour_leak(points, adata.obs["batch"], adata.obs["label"])
        print(f"{name}: leak {leak:.2f}, purity {scores.purity(points, adata.obs['label']).mean():.3f}")


def platforms() -> None:
    """Other subjects, from another platform. Needs R with sva."""
    from pyconfounded._rbridge import _embedded

    _embedded()
    from rpy2 import robjects
    from rpy2.robjects import numpy2ri

    runs, gaps = public.twins("two_arrays", "replicate"), []
    for seed, (here, there) in enumerate([runs, runs[::-1]] * 3):
        known, new = np.split(np.random.default_rng(seed).permutation(58), 2)
        model = pc.Confounded().fit(here[known], batch=["reference"] * 29).adapt(there[new], batch=["new"] * 29)
        with (robjects.default_converter + numpy2ri.converter).context():
            combat = robjects.r("function(x) suppressMessages(sva::ComBat(x, rep(1:2, each = 29), ref.batch = 1))")
            peer = combat(np.vstack([here[known], there[new]]).T).T[29:]
        results = there[new], peer, model.transform(there[new], batch=["new"] * 29)
        gaps.append([np.square(values - here[new]).mean() for values in results])
    print("Squared distance to the twin, uncorrected, by ComBat and mapped:", np.mean(gaps, axis=0).round(3))


def in_parts(model: pc.Confounded, query: AnnData, part: np.ndarray) -> np.ndarray:
    """Each part is mapped without the others."""
    fixed = np.empty(query.shape)
    for rows in pd.Series(part).groupby(part).indices.values():
        fixed[rows] = pc.pp.confounded(query[rows], model=model, copy=True).layers["confounded"]
    return fixed


def patients() -> None:
    """A classifier is trained on all cohorts but one, and used on that one."""
    rows = {}
    for name in ("aml_3cohorts", "tgfb_10studies"):
        adata = public.stored(name)
        for cohort in adata.obs["batch"].unique():
            reference, query = (adata[(adata.obs["batch"] == cohort) == is_new].copy() for is_new in (False, True))
            model, label = pc.Confounded(), query.obs["label"].to_numpy(str)
            known = model.fit_transform(reference.to_df(), batch=reference.obs["batch"])
            classifier = LogisticRegression(C=0.1, class_weight="balanced").fit(known, reference.obs["label"])
            parts = {"whole": np.zeros(query.n_obs), "one at a time": np.arange(query.n_obs), "by class": label}
            views = {"uncorrected": query.X, "centred": query.X - query.X.mean(axis=0) + np.asarray(known).mean(axis=0)}
            views |= {way: in_parts(model, query, part) for way, part in parts.items()}
            rows[name, cohort] = {
                way: balanced_accuracy_score(label, classifier.predict(x)) for way, x in views.items()
            }
    show(pd.DataFrame(rows).T.groupby(level=0).mean(), ".2f")


if __name__ == "__main__":
    run(cohorts, cell_lines, platforms, patients)
