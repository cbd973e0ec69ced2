"""Switch off one part of the cell model at a time."""

from contextlib import nullcontext
from unittest.mock import patch

import cells
import cohorts
import methods
import numpy as np
import pandas as pd
import public
import torch
from anndata import AnnData
from harness import run, show

from pyconfounded._method import settings
from pyconfounded._method.cells import evidence, genes, state, sums

summed = sums.Sums.of

WITHOUT = {
    "nothing": nullcontext(),
    "the test for markers in a gap": patch.object(settings, "BIOLOGY_GAP", 1e12),
    "the caution along a continuum": patch.object(settings, "SHARED_EXCESS", 1e-3),
    "shared types": patch.object(settings, "SHARED_EXCESS", 1e3),
    "the first stretch": patch.object(settings, "FIRST_STRETCH", 0),
    "moves by type": patch.object(settings, "UNEVEN_MOVE", 1e-3),
    "widening": patch.object(settings, "MOST_WIDENING", 1),
    "shared factors in rates": patch.object(evidence, "_factors", lambda gaps: gaps[:, :0]),
    "the last stretch": patch.object(state, "transport", lambda rest, *_: torch.zeros(2 * rest.shape[1:])),
    "ambient RNA": patch.object(genes, "shrunk_ambient", lambda score, *_: 0 * score),
    "slopes in clusters": patch.object(sums.Sums, "offsets", lambda self: 0 * self.features),
    "composition in rates": patch.object(genes, "without_composition", lambda gaps, *_, **__: gaps),
    "weights by depth": patch.object(
        sums.Sums, "of", lambda *given, molecule, wild: summed(*given, molecule=1e9, wild=wild)
    ),
    "on-off genes": patch.object(settings, "BIOLOGY_SHARE", 1e-30),
    "transport": patch.object(settings, "EVENNESS", 1e-6),
}


def embedding(adata: AnnData) -> np.ndarray:
    return methods.confounded(adata, output="embedding").embedding


def parts() -> None:
    studies, real, rows = cells.drawn_studies(8), [public.quick(name) for name in public.TWELVE], {}
    for part, switch in WITHOUT.items():
        with switch:
            drawn = pd.DataFrame(cells.against_truth(methods.confounded, study) for study in studies).mean()
            scored = pd.DataFrame(cohorts.scored(embedding, adata) for adata in real).mean()
            rows[part] = {
                "error in mixing": drawn["mixing"],
                "error in profiles": drawn["profiles"],
                "purity": scored["purity"],
                "mixing": scored["mixing"],
                "time course's order": cells.on_time_course(methods.confounded, 0.4)["order"],
                "sorted cells' purity": cells.on_sorted(methods.confounded, 1),
            }
    show(pd.DataFrame(rows).T.rename_axis("Without"), ".3g")


if __name__ == "__main__":
    run(parts)
