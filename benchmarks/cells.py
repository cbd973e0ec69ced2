"""Cells with a known truth, beside ComBat and Harmony. Arguments name the parts: truth, zeros, response, large."""

import sys

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from harness import columns, planted_donors, scores, sets, show, studies, truth

import pyconfounded as pc


def strong(adata: AnnData) -> sp.csr_matrix:
    pc.pp.confounded(adata, composition="same")
    return adata.layers["confounded"]


def truths() -> None:
    methods = {"Uncorrected": truth.nothing, "ComBat": truth.combat, "Harmony": truth.harmony}
    methods |= {"Confounded": truth.ours, 'composition="same"': strong}
    show(pd.DataFrame({name: truth.cells(method) for name, method in methods.items()}))


def zeros() -> None:
    values, batch, _, real = studies.thinned("kang_8donors", False, 0)
    fixed = {f"hide={hide}": pc.Confounded(hide=hide).fit_transform(values, batch=batch) for hide in (False, True)}
    errors = {name: scores.truth_error(real, sets.dense(x)) for name, x in {"uncorrected": values, **fixed}.items()}
    show(pd.DataFrame(errors, ["Error per value"]))


def response() -> None:
    """Fifty genes rise in the monocytes of half of the donors, which are the batches."""
    for name, adata in (("as they are", sets.load("kang_8donors")), ("with a gain each", planted_donors())):
        adata.obs["treated"], label = adata.obs["batch"].cat.codes % 2 == 0, columns(adata)[1]
        treated, monocyte = adata.obs["treated"].to_numpy(), np.char.find(np.char.lower(label), "mono") >= 0
        before = sets.dense(adata.X)
        genes = np.random.default_rng(0).permutation(np.flatnonzero((before[monocyte] > 0).mean(0) > 0.2))[:50]
        after = before.copy()
        after[np.ix_(treated & monocyte, genes)] *= 1.5
        gaps = []
        for values in (before, after):
            adata.X = sp.csr_matrix(values)
            pc.pp.confounded(adata, protect="treated")
            gaps.append(np.stack([values[:, genes], sets.dense(adata.layers["confounded"][:, genes])]))
        planted, left = (
            np.array([part[treated & own].mean(0) - part[~treated & own].mean(0) for own in (monocyte, ~monocyte)])
            for part in gaps[1] - gaps[0]
        )
        kept, spilt = left @ planted[0] / (planted[0] @ planted[0])
        print(f"Donors {name}: monocytes keep {kept:.3f} of the response, and other types get {spilt:.3f}")


def large() -> None:
    """100,000 cells on one trajectory, of which each of five batches sees a third."""
    rng, rows = np.random.default_rng(0), {}
    batch = rng.integers(5, size=100_000)
    time = (batch + 2 * rng.random(len(batch))) / 6
    level, height, peak = rng.normal(-1.5, 1, 600), rng.normal(0, 1.2, 600), rng.random(600)
    for spread in (0, 0.4):
        rates = level + height * np.exp(-np.square((time[:, None] - peak) / 0.25))
        counts = rng.poisson(np.exp(rates + rng.normal(0, spread, (5, 600))[batch]))
        adata = AnnData(studies._normalised(counts), pd.DataFrame({"batch": batch}).rename(index=str))
        pc.pp.confounded(adata)
        views = {
            "before": scores._pcs(sets.dense(adata.X[:4000])),
            "genes": scores._pcs(sets.dense(adata.layers["confounded"][:4000])),
            "embedding": adata.obsm["X_confounded"][:4000],
        }
        when = time[:4000]
        for name, points in views.items():
            leak = scores.neighbour_leak(points, batch[:4000], (when * 20).astype(int))
            rows[f"effect {spread}, {name}"] = {"order kept": truth._time_kept(points, when), "leak": leak}
    show(pd.DataFrame(rows).T)


PARTS = {"truth": truths, "zeros": zeros, "response": response, "large": large}
for part in sys.argv[1:] or PARTS:
    PARTS[part]()
