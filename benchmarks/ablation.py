"""Switch off one part of the cell model at a time."""

from contextlib import nullcontext
from unittest.mock import patch

import cells
import cohorts
import methods
import pandas as pd
import public
import torch
from harness import run, show

from pyconfounded._method import settings
from pyconfounded._method.cells import adversary, evidence, genes, mixture, state, sums

summed = sums.Sums.of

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
    "transport": patch.object(mixture, "_assign", lambda fit, *cells, **_: fit.members(cells[0])),
}


def parts() -> None:
    studies, real, rows = cells.drawn_studies(8), list(map(public.cohort, public.COHORTS)), {}
    for part, switch in WITHOUT.items():
        with switch:
            drawn = pd.DataFrame(cells.against_truth(methods.confounded, study) for study in studies).mean()
            scored = pd.DataFrame(cohorts.scored(cohorts.embedding, adata) for adata in real).mean()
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
