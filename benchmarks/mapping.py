"""Map each technology, cell type and platform onto a reference that lacks it, beside Harmony and ComBat."""

import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from harness import columns, planted_donors, referee, scores, seconds, sets, show, studies
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

import pyconfounded as pc
from pyconfounded._rbridge import _embedded

MODEL = Path(tempfile.mkdtemp()) / "model"


def mapped(reference: AnnData, query: AnnData, **options: str) -> dict[str, pd.DataFrame]:
    """The labels of the model by itself, and those of a vote in the reference."""
    pc.pp.confounded(reference, save_model=MODEL, save_labels="label", **options)
    pc.pp.confounded(query, model=MODEL)
    own = query.obs.copy()
    pc.tl.transfer_labels(query, reference, "label")
    found = {"model": own, "vote": query.obs}
    return {
        way: obs.assign(right=obs["label_predicted"].astype(str) == obs["label"].astype(str))
        for way, obs in found.items()
    }


adata = sets.load("panc8_1k")
(batch, label), joint, rows, queries = columns(adata), scores._pcs(referee.harmony(adata)), {}, []
for name in np.unique(batch):
    own, most = batch == name, np.random.default_rng(0).random(adata.n_vars) < 0.7
    queries.append(mapped(adata[~own].copy(), adata[own].copy()))
    results = [*queries[-1].values(), *mapped(adata[~own].copy(), adata[own, most].copy()).values()]
    peer = KNeighborsClassifier(15).fit(joint[~own], label[~own]).score(joint[own], label[own])
    rows[name] = [peer, *(obs["right"].mean() for obs in results)]
table = pd.DataFrame(rows, ["Harmony, on all data", "Model", "Vote", "Model, 30% missing", "Vote, 30% missing"])
show(table.assign(mean=table.mean(axis=1)))

adata = import_module("cohorts").prepared("islets_2species", sets.FOLDER)
is_mouse = adata.obs["species"] == "mouse"
queries.append(mapped(adata[~is_mouse].copy(), adata[is_mouse].copy(), mask_var="highly_variable"))
print("Mouse islets on human ones:", {way: round(obs["right"].mean(), 3) for way, obs in queries[-1].items()})

for name in ("panc8_1k", "pbmc_3chem", "kang_ctrl_stim"):
    adata = sets.load(name)
    own, found = adata.obs["batch"] == adata.obs["batch"].value_counts().index[1], []
    for kind in adata.obs["label"].value_counts().index[:4]:
        results = mapped(adata[~own & (adata.obs["label"] != kind)].copy(), adata[own].copy())
        found.append([roc_auc_score(obs["label"] == kind, -obs["label_confidence"]) for obs in results.values()])
        queries += [results] * (name == "panc8_1k")
    print(f"{name}: AUROC for a type that the reference lacks, by model and vote", np.mean(found, 0).round(3))

for way in queries[0]:
    obs = pd.concat([results[way] for results in queries])
    sure, ranking = obs[obs["label_confidence"] > 0.9], roc_auc_score(obs["right"], obs["label_confidence"])
    print(
        f"{way}: {len(sure) / len(obs):.0%} are over 0.9, and {sure['right'].mean():.3f} of those right; {ranking:.2f}"
    )

adata = sets.load("cell_lines_pcs")
given = AnnData(obs=adata.obs, obsm={"X_pca": adata.X})
pc.pp.confounded(given, use_rep="X_pca")
print("cell_lines_pcs:", scores.geometry(given.obsm["X_confounded"], *columns(adata)))

_embedded()
from rpy2 import robjects  # noqa: E402
from rpy2.robjects import numpy2ri  # noqa: E402

(first, second), gaps = studies.twin_runs()["arrays"], []
for seed, (here, there) in enumerate([(first, second), (second, first)] * 3):
    known, new = np.split(np.random.default_rng(seed).permutation(58), 2)
    model = pc.Confounded().fit(here[known], batch=["reference"] * 29).adapt(there[new], batch=["new"] * 29)
    with (robjects.default_converter + numpy2ri.converter).context():
        combat = robjects.r("function(x) suppressMessages(sva::ComBat(x, rep(1:2, each = 29), ref.batch = 1))")
        peer = combat(np.vstack([here[known], there[new]]).T.astype(float)).T[29:]
    gaps.append(
        [np.square(x - here[new]).mean() for x in (there[new], peer, model.transform(there[new], batch=["new"] * 29))]
    )
print("two_arrays, squared distance to the twin, uncorrected, ComBat and mapped:", np.mean(gaps, 0).round(3))

adata = planted_donors()
new = adata.obs["batch"].isin(adata.obs["batch"].value_counts().index[:5])
pc.pp.confounded(adata[~new].copy(), save_model=MODEL)
query = adata[new][:10_000].copy()
times = [[seconds(lambda m=m: pc.pp.confounded(query, model=m)) for m in (MODEL, None)] for _ in range(3)]
print(f"Mapping 10,000 cells over fitting them: {np.divide(*np.median(times, 0)):.2f}")
