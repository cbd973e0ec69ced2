"""Switch off one part of the latent model at a time, and score the six single-cell sets and three known truths."""

import sys
from contextlib import nullcontext
from unittest.mock import patch

import pandas as pd
import torch
from common import columns, referee, scores, sets, show, studies, truth

from pyconfounded._method import settings
from pyconfounded._method.cells.hurdle import decoder, shape
from pyconfounded._method.cells.latent import alignment, encoder, evidence, mixture

components = alignment.components
update = mixture.Mixture._update


def linked(*given: object) -> tuple[torch.Tensor, torch.Tensor]:
    code, shared = components(*given)
    return code * 0, shared


def shift_alone(self: mixture.Mixture, *given: object) -> None:
    update(self, *given)
    self.offsets *= 0


WITHOUT = {
    "nothing": nullcontext(),
    "links": patch.multiple(alignment, components=linked, _overlap=lambda _, rows, __: rows.sizes() ** 0),
    "the evidence test": patch.object(evidence.Signature, "found", lambda *_: True),
    "the reach": patch.object(settings, "REACH", 1e6),
    "cluster offsets": patch.object(mixture.Mixture, "_update", shift_alone),
    "the stretch": patch.object(encoder, "_transport", lambda *_: None),
    "the adversary": patch.object(settings, "ADVERSARY_SAMPLES", 10**9),
    "leaving noise": patch.object(decoder, "leftover", lambda values, *_: values * 0),
    "leaning to the deepest batch": patch.object(settings, "LEAN", 0.0),
    "the shape": patch.object(shape, "fit_shape", lambda *_: None),
}


def score(name: str) -> dict[str, float]:
    adata = sets.load(name)
    card = scores.card(sets.dense(adata.X), referee.correct(referee.ours, adata), *columns(adata))
    skewed = sets.fake_batches(adata, skewed=True)
    moved = scores.moved(sets.dense(skewed.X), referee.correct(referee.ours, skewed))
    part, yes, no, genes = sets.treated(adata)
    effect = scores.effect_kept(sets.dense(part.X)[:, genes], referee.correct(referee.ours, part)[:, genes], yes, no)
    leaks = {key: card[key] for key in ("forest_leak", "neighbour_leak", "detail")}
    return leaks | {"needless change": moved, "error of a response": abs(effect - 1)}


def truths() -> dict[str, float]:
    values, batch, label, real = studies.thinned("kang_8donors", False, 0)
    return {
        "time course": truth.kept(truth._time_kept, truth.ours, *studies.time_course(0.4, 0)),
        "sorted": truth.kept(truth._agreement, truth.ours, *studies.sorted_fractions("kang_8donors", 0.0, 0)),
        "thinned": truth.mean_error(real, truth.correct(truth.ours, values, batch)[0], batch, label),
    }


rows = {}
for part, switch in WITHOUT.items():
    with switch:
        rows[part] = {**pd.DataFrame(map(score, sets.CELLS)).mean(), **truths()}
    print(part, rows[part], file=sys.stderr, flush=True)
show(pd.DataFrame(rows).T.rename_axis("Without"))
