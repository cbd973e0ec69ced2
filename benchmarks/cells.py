"""Cells with a known truth, beside ComBat and Harmony."""

from functools import partial

import methods
import numpy as np
import pandas as pd
import public
import scipy.sparse as sp
import scores
import simulated
from harness import run, show
from planted import Study, cell_study, sorted_study, thinned

import pyconfounded as pc

BASES = "kang_8donors", "aml_vangalen", "islets_2species", "worm_embryo"
METHODS = {
    "Uncorrected": methods.uncorrected,
    "ComBat": methods.combat,
    "Harmony": methods.harmony,
    "Confounded": methods.confounded,
}
SAME = {'composition="same"': partial(methods.confounded, composition="same")}


def on_time_course(method: methods.Method, capture: float, cells: int = 1500) -> dict[str, float]:
    values, batch, time = simulated.time_course(cells, capture, 0)
    points = methods.correct(method, methods.annotated(values, batch=batch)).points[:4000]
    batch, time = batch[:4000], time[:4000]
    stage = (time * 18).astype(int)
    return {"order": scores.order_kept(points, time), "leak": scores.neighbour_leak(points, batch, stage)}


def time_course() -> None:
    for capture in (0, 0.4):
        table = pd.DataFrame({name: on_time_course(method, capture) for name, method in (METHODS | SAME).items()})
        show(table.rename_axis(f"capture SD {capture}"), ".2f")


def long_time_course() -> None:
    table = {name: on_time_course(METHODS[name], 0.4, 100_000) for name in ("Uncorrected", "Harmony", "Confounded")}
    show(pd.DataFrame(table).rename_axis("100,000 cells"), ".2f")


def on_sorted(method: methods.Method, purity: float) -> float:
    study = sorted_study(*public.labelled_counts("kang_8donors"), purity)
    points = methods.correct(method, methods.annotated(study.values, batch=study.batch)).points
    return scores.purity(points, study.label).mean()


def on_rare_type(method: methods.Method) -> float:
    """Blood on three chemistries, with 20 B cells left, all in one batch."""
    adata = public.logs("pbmc_3chem")
    is_b = adata.obs["label"].str.startswith("B")
    kept = adata.obs[is_b & (adata.obs["batch"] == adata.obs["batch"][is_b].mode()[0])].index[:20]
    adata = adata[~is_b | adata.obs_names.isin(kept)]
    return scores.purity(methods.correct(method, adata).points, is_b[adata.obs_names])[True]


def cell_types() -> None:
    """Purity, where the batches hold different cell types."""
    designs = {f"sorted, {purity:.0%} pure": partial(on_sorted, purity=purity) for purity in (0.95, 1)}
    designs["a rare type in one batch"] = on_rare_type
    table = {name: {key: on(method) for key, on in designs.items()} for name, method in (METHODS | SAME).items()}
    show(pd.DataFrame(table), ".2f")


def against_truth(method: methods.Method, study: Study) -> dict[str, float]:
    result = methods.correct(method, methods.annotated(study.values, batch=study.batch))
    found, ideal = (
        scores.own_batch(points, study.batch) for points in (result.points, methods.components(study.truth))
    )
    row = {"mixing": abs(found - ideal), "purity": scores.purity(result.points, study.label).mean()}
    if result.genes is None:
        return row
    profiles = scores.profile_error(result.genes, study.truth, study.batch, study.label)
    return row | {"profiles": profiles, "values": scores.error(result.genes, study.truth)}


def drawn_studies(count: int) -> list[Study]:
    return [cell_study(*public.labelled_counts(BASES[seed % len(BASES)]), seed) for seed in range(count)]


def drawn() -> None:
    """Mean errors over 24 studies; then ours over the uncorrected data's, in the worst of them."""
    studies = drawn_studies(24)
    tables = {name: pd.DataFrame(against_truth(method, study) for study in studies) for name, method in METHODS.items()}
    show(pd.DataFrame({name: table.mean() for name, table in tables.items()}))
    show((tables["Confounded"] / tables["Uncorrected"])[["profiles", "values"]].max().to_frame("worst"), ".2f")


def profile_error_left(base: str, capture: float = 0.3, cells: int = 400, genes: int = 1500) -> float:
    (counts, _), rng = public.labelled_counts(base), np.random.default_rng(0)
    counts = counts[rng.permutation(counts.shape[0])[: 4 * cells]][:, rng.permutation(counts.shape[1])[:genes]]
    batch = np.arange(counts.shape[0]) % 4
    study = thinned(counts, batch, 0 * batch, capture, 0)
    fixed = methods.confounded(methods.annotated(study.values, batch=batch)).genes
    return np.divide(*(scores.profile_error(values, study.truth, batch, 0 * batch) for values in (fixed, study.values)))


def sizes() -> None:
    """The share of the error in four batches' profiles that stays, as one size varies."""
    sweeps = {"capture": (0.03, 0.06, 0.15, 0.5), "cells": (30, 75, 150, 400), "genes": (100, 300, 750, 1500)}
    for name, sweep in sweeps.items():
        left = {size: np.mean([profile_error_left(base, **{name: size}) for base in BASES]) for size in sweep}
        show(pd.DataFrame(left, [name]), ".2f")


def response() -> None:
    """Fifty genes rise in the monocytes of half of the donors, which are the batches. That is protected."""
    adata = public.planted_donors()
    adata.obs["treated"] = adata.obs["batch"].cat.codes % 2 == 0
    treated, monocyte = adata.obs["treated"].to_numpy(), adata.obs["label"].str.contains("Mono").to_numpy(bool)
    before = adata.X.toarray()
    genes = np.random.default_rng(0).permutation(np.flatnonzero((before[monocyte] > 0).mean(axis=0) > 0.2))[:50]
    after = before.copy()
    after[np.ix_(treated & monocyte, genes)] *= 1.5
    gaps = []
    for values in (before, after):
        adata.X = sp.csr_matrix(values)
        pc.pp.confounded(adata, protect="treated")
        gaps.append(np.stack([values[:, genes], adata.layers["confounded"][:, genes].toarray()]))
    given, left = (
        np.array([part[treated & own].mean(0) - part[~treated & own].mean(0) for own in (monocyte, ~monocyte)])
        for part in gaps[1] - gaps[0]
    )
    kept, spilt = left @ given[0] / (given[0] @ given[0])
    print(f"Monocytes keep {kept:.3f} of the response, and other types get {spilt:.3f}\n")


if __name__ == "__main__":
    run(time_course, long_time_course, cell_types, drawn, sizes, response)
