"""Map each technology, cell type, platform and patient onto a reference that lacks it, beside Harmony and ComBat."""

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


def mapped(reference: AnnData, query: AnnData, **options: str) -> dict[str, pd.DataFrame]:
    """The labels of the model by itself, and those of a vote in the reference."""
    reference, query = reference.copy(), query.copy()
    with tempfile.TemporaryDirectory() as folder:
        pc.pp.confounded(reference, save_model=(model := Path(folder) / "model"), save_labels="label", **options)
        pc.pp.confounded(query, model=model)
    own = query.obs.copy()
    pc.tl.transfer_labels(query, reference, "label")
    return {
        way: obs.assign(right=obs["label_predicted"].astype(str) == obs["label"].astype(str))
        for way, obs in {"model": own, "vote": query.obs}.items()
    }


def technologies() -> None:
    adata, rows, queries = public.logs("panc8_1k"), {}, []
    joint, label = methods.correct(methods.harmony, adata).embedding, adata.obs["label"]
    most = np.random.default_rng(0).random(adata.n_vars) < 0.7
    for name in adata.obs["batch"].unique():
        own = adata.obs["batch"] == name
        queries.append(mapped(adata[~own], adata[own]))
        results = [*queries[-1].values(), *mapped(adata[~own], adata[own, most]).values()]
        peer = KNeighborsClassifier(15).fit(joint[~own], label[~own]).score(joint[own], label[own])
        rows[name] = [peer, *(obs["right"].mean() for obs in results)]
    table = pd.DataFrame(rows, ["Harmony, on all data", "Model", "Vote", "Model, 30% missing", "Vote, 30% missing"])
    show(table.assign(mean=table.mean(axis=1)))
    for way in queries[0]:
        obs = pd.concat([results[way] for results in queries])
        sure = obs[obs["label_confidence"] > 0.9]
        print(f"{way}: {len(sure) / len(obs):.0%} are over 0.9, and {sure['right'].mean():.3f} of those right")


def species() -> None:
    adata = public.cohort("islets_2species")
    is_mouse = adata.obs["species"] == "mouse"
    for way, obs in mapped(adata[~is_mouse], adata[is_mouse], mask_var="highly_variable").items():
        print(f"Mouse islets on human ones, by {way}: {obs['right'].mean():.3f}")


def new_types() -> None:
    for name in ("panc8_1k", "pbmc_3chem", "kang_ctrl_stim"):
        adata = public.logs(name)
        own, found = adata.obs["batch"] == adata.obs["batch"].value_counts().index[1], []
        for kind in adata.obs["label"].value_counts().index[:4]:
            results = mapped(adata[~own & (adata.obs["label"] != kind)], adata[own])
            found.append([roc_auc_score(obs["label"] == kind, -obs["label_confidence"]) for obs in results.values()])
        print(f"{name}: AUROC for a type that the reference lacks, by model and vote", np.mean(found, 0).round(2))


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
    run(technologies, species, new_types, cell_lines, platforms, patients)
