"""Switch off one part of the default method at a time, and score the six single-cell sets."""

from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import pandas as pd
from common import columns, referee, scores, sets, show

from pyconfounded._residual import adversary, decoder, encoder, interaction, mixture, shape, stage

weigh = stage.weigh
WITHOUT = {
    "nothing": nullcontext(),
    "the evidence test": patch.object(stage, "weigh", lambda *a: replace(weigh(*a), found=True, ratio=99.0)),
    "cluster offsets": patch.object(mixture, "OFFSET_PRIOR", 1e5),
    "the stretch": patch.object(encoder, "_transport", lambda *_: None),
    "the adversary": patch.object(adversary, "MIN_SAMPLES", 10**9),
    "interaction": patch.object(
        interaction.Interaction, "__call__", lambda it, f, *_: f[:, :1] * it.loadings[0, 0, 0] * 0
    ),
    "leaving noise": patch.object(decoder, "leftover", lambda values, *_: values.new_zeros(2, *values.shape)),
    "the shape": patch.object(shape, "SIZE_PRIOR", 1e12),
    "the fade": patch.object(shape, "fit_fade", lambda *_: None),
}


def score(name: str) -> dict[str, float]:
    adata = sets.load(name)
    raw, fixed = sets.dense(adata.X), referee.correct(referee.ours, adata)
    skewed = sets.fake_batches(adata, skewed=True)
    card = scores.card(raw, fixed, *columns(adata))
    return {key: card[key] for key in ("forest_leak", "neighbour_leak", "transfer", "detail")} | {
        "skewed": scores.moved(sets.dense(skewed.X), referee.correct(referee.ours, skewed))
    }


rows = {}
for part, switch in WITHOUT.items():
    with switch:
        rows[part] = pd.DataFrame(map(score, sets.CELLS)).mean()
show(pd.DataFrame(rows).T.rename_axis("Without"))
