"""Score the default method over three seeds, with splits and planted effects that the referee doesn't use."""

import numpy as np
import pandas as pd
from anndata import AnnData
from harness import columns, referee, scores, sets, show

import pyconfounded as pc


def own_split(adata: AnnData, rng: np.random.Generator) -> AnnData:
    """The second largest batch, cut in three with a random share of each label in each part."""
    part = adata[adata.obs["batch"] == adata.obs["batch"].value_counts().index[1]]
    codes = pd.factorize(part.obs["label"])[0]
    shares = rng.dirichlet([1, 1, 1], codes.max() + 1).cumsum(1)[codes]
    batch = pd.Categorical((rng.random((part.n_obs, 1)) > shares).sum(1).astype(str))
    return AnnData(sets.dense(part.X), obs=part.obs.assign(batch=batch))


def score(name: str, seed: int) -> dict[str, float]:
    def ours(blind: AnnData) -> np.ndarray:
        return pc.pp.confounded(blind, random_state=seed, copy=True).layers["confounded"]

    adata, rng = sets.load(name), np.random.default_rng(100 + seed)
    card = scores.card(sets.dense(adata.X), referee.correct(ours, adata), *columns(adata))
    row = {key: card[key] for key in ("forest_leak", "neighbour_leak", "transfer", "purity", "detail")}
    if name in sets.CELLS:
        part = own_split(adata, rng)
        truth, codes = part.X, part.obs["batch"].cat.codes
        row["split: moved"] = scores.moved(truth, referee.correct(ours, part))
        row["ComBat's"] = scores.moved(truth, referee.correct(referee.combat, part))
        # A gain on the linear scale and a power, where the referee's is a gain and a bend on the log scale.
        gain, power = (np.exp(rng.normal(0, size, (3, part.n_vars)))[codes] for size in (0.7, 0.1))
        part.X = (np.log1p(np.expm1(truth) * gain) ** power).astype(np.float32)
        row["planted: error"] = scores.truth_error(truth, referee.correct(ours, part))
        row["uncorrected"] = scores.truth_error(truth, part.X)
        row["after ComBat"] = scores.truth_error(truth, referee.correct(referee.combat, part))
    return row


for names in (sets.CELLS, [name for name in sets.BULK if name != "gse5859_subset"]):
    means = [pd.DataFrame(score(name, seed) for name in names).mean() for seed in range(3)]
    show(pd.DataFrame(means).rename_axis("seed"))
