"""How often the report finds a batch effect, and whom it flags for over-correcting."""

import methods
import numpy as np
import pandas as pd
import public
import simulated
from anndata import AnnData
from harness import run, show
from planted import bulk_study, sorted_study

import pyconfounded as pc
from pyconfounded.tl._report import _evidence

STUDIES = 100


def is_found(adata: AnnData) -> bool:
    """The report's test, without its pictures and peers."""
    return _evidence(adata, "batch", "label", {}, (), layer=None, seed=0).test.found


def designed(base: np.ndarray, effect: str, size: int, visits: int, seed: int) -> AnnData:
    """A subject's visits are all in one batch, and differ by half as much as subjects do."""
    study, rng = bulk_study(base, effect, size, seed), np.random.default_rng(seed)
    subject = np.arange(2 * size).repeat(visits)
    noise = 0.5 * (visits > 1) * (base - base.mean(axis=0))[rng.integers(len(base), size=len(subject))]
    columns = {"batch": study.batch[subject], "label": study.label[subject], "subject": subject}
    return methods.annotated(study.values[subject] + noise, **columns)


def found() -> None:
    bases, rates = (pc.datasets.bladder().X[:, ::3], simulated.bulk_logs(1000, 500, np.random.default_rng(0))), {}
    for size, visits in ((6, 1), (12, 1), (12, 3)):
        rates[f"{2 * size} subjects x {visits}"] = {
            effect: np.mean([is_found(designed(bases[at % 2], effect, size, visits, at)) for at in range(STUDIES)])
            for effect in ("none", "weak", "strong", "main axis")
        }
    show(pd.DataFrame(rates).T, ".2f")


def flagged() -> None:
    values, batch, _ = simulated.time_course(1500, 0.4, 1)
    study = sorted_study(*public.labelled_counts("kang_8donors"), 0.95)
    cases = {
        "time course": methods.annotated(values, batch=batch),
        "sorted": methods.annotated(study.values, batch=study.batch, label=study.label),
    } | {name: public.logs(name) for name in public.SMALL_CELL_SETS[:2]}
    rows = {}
    for name, adata in cases.items():
        adata.layers["combat"] = methods.correct(methods.combat, adata).genes
        adata.obsm["harmony"] = methods.correct(methods.harmony, adata).embedding
        pc.pp.confounded(adata)
        label = "label" if "label" in adata.obs else None
        table = pc.tl.evaluate(adata, "batch", label, layers="combat", embeddings=["harmony", "X_confounded"])
        rows[name] = table["over_corrected"]
    show(pd.DataFrame(rows).T)


if __name__ == "__main__":
    run(found, flagged)
