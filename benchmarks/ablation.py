"""Switch off one part of the cell model at a time. Arguments name the parts; without any, all run."""

import sys
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from harness import columns, scores, sets, show, studies, truth

import pyconfounded as pc
from pyconfounded._method import settings
from pyconfounded._method.cells import adversary, evidence, genes, mixture, state, sums

drawn, cohorts = map(import_module, ("drawn", "cohorts"))
summed = sums.Sums.of
STUDIES = 16

WITHOUT = {
    "nothing": nullcontext(),
    "links": patch.object(settings, "LINK_GAP", 1e12),
    "the doubt": patch.object(settings, "DISTINCT_VARIANCE", 1e-3),
    "the reach": patch.object(settings, "DISTINCT_VARIANCE", 1e6),
    "moves by type": patch.object(settings, "UNEVEN_MOVE", 1e-3),
    "widening": patch.object(settings, "MOST_WIDENING", 1),
    "shared factors": patch.object(evidence, "_factors", lambda gaps: gaps[:, :0]),
    "the stretch": patch.object(state, "_transport", lambda rest, *_: torch.zeros(2 * rest.shape[1:])),
    "the adversary": patch.object(adversary, "train", lambda *_: None),
    "its neighbours": patch.object(adversary, "_neighbours", lambda states, _: torch.arange(len(states))),
    "ambient RNA": patch.object(genes, "shrunk_ambient", lambda score, *_: 0 * score),
    "slopes in clusters": patch.object(sums.Sums, "offsets", lambda self: 0 * self.features),
    "composition in rates": patch.object(genes, "without_composition", lambda gaps, *_, **__: gaps),
    "weights by depth": patch.object(sums.Sums, "of", lambda *given, molecule: summed(*given, molecule=None)),
    "on-off genes": patch.object(settings, "BIOLOGY_SHARE", 1e-30),
    "transport": patch.object(mixture, "_assign", lambda fit, *cells, **_: fit.closeness(*cells).softmax(1)),
}


@cache
def planted(seed: int) -> tuple:
    study = drawn.draw(drawn.BASES[seed % len(drawn.BASES)], seed)
    return study, drawn.logged(study.counts), drawn.neighbours(drawn.pca(drawn.logged(study.truth))[0])


def on_drawn_studies() -> dict[str, float]:
    rows = []
    for study, values, ideal in map(planted, range(STUDIES)):
        points, fixed = drawn.ours(values, study.batch)
        rows.append(drawn.embedding_scores(study, points, ideal) | drawn.gene_scores(study, fixed))
        rows[-1]["raw"] = drawn.gene_scores(study, values)["folds"]
    table = pd.DataFrame(rows)
    return {"error in mixing": table["left"].abs().mean(), "profiles": table["folds"].sum() / table["raw"].sum()}


@cache
def cohort(name: str) -> AnnData:
    return cohorts.prepared(name)


def on_cohorts() -> dict[str, float]:
    rows = []
    for adata in map(cohort, cohorts.SETS):
        batch, label = columns(adata)
        fixed = cohorts.ours(adata)
        near = cohorts.neighbours(fixed.obsm["X_confounded"])
        normal = adata.obs["malignant"].to_numpy() == "normal" if "malignant" in adata.obs else slice(None)
        stray = cohorts.stray_markers(adata, fixed.layers["confounded"], label)
        rows.append([cohorts.purities(near, label).mean(), cohorts.mix(near, batch, label, normal), stray])
    purity, mix, stray = np.transpose(rows)
    return {"purity": purity.mean(), "mix": np.nanmean(mix), "stray markers": stray.max()}


def on_small_sets() -> dict[str, float]:
    leaks = []
    for adata in map(sets.load, sets.CELLS):
        pc.pp.confounded(adata, output="embedding")
        leaks.append(scores.geometry(adata.obsm["X_confounded"], *columns(adata))["neighbour_leak"])
    return {
        "neighbour leak": np.mean(leaks),
        "time course": truth.kept(truth._time_kept, truth.ours, *studies.time_course(0.4, 0)),
        "sorted": truth.kept(truth._agreement, truth.ours, *studies.sorted_fractions("kang_8donors", 0.0, 0)),
    }


rows = {}
for part in sys.argv[1:] or WITHOUT:
    with WITHOUT[part]:
        rows[part] = on_drawn_studies() | on_cohorts() | on_small_sets()
    print(part, {name: round(float(figure), 3) for name, figure in rows[part].items()}, file=sys.stderr, flush=True)
show(pd.DataFrame(rows).T.rename_axis("Without"))
