"""How often the report's test is right, and whom it flags for over-correcting."""

import numpy as np
import pandas as pd
from anndata import AnnData
from harness import referee, sets, show, studies

import pyconfounded as pc
from pyconfounded._metrics.permutation import batch_test


def found(n: int, effect: str, seed: int) -> bool:
    base = studies.bulk_bases()[seed % 2]
    values, batch, group, _ = studies.planted_bulk(base, n, effect, uneven=seed % 4 > 1, seed=seed)
    return batch_test(values, batch, group, np.zeros((n, 0)), 0).found


rates = {
    effect: {n: np.mean([found(n, effect, seed) for seed in range(100)]) for n in (12, 24)}
    for effect in ("none", "weak", "genewise", "factor")
}
show(pd.DataFrame(rates).rename_axis("Share found, by samples"), ".2f")

cases = {f"time course, capture {spread}": (*studies.time_course(spread, 1)[:2], None) for spread in (0, 0.4)}
cases |= {f"sorted, spill {spill}": studies.sorted_fractions("kang_8donors", spill, 1) for spill in (0.05, 0)}
cases |= {name: ((data := sets.load(name)).X, data.obs["batch"], data.obs["label"]) for name in sets.CELLS[:2]}
rows = {}
for name, (values, batch, label) in cases.items():
    obs = pd.DataFrame({"batch": np.asarray(batch, str), "label": None if label is None else np.asarray(label, str)})
    adata = AnnData(values.astype(np.float32), obs.astype("category").rename(index=str))
    adata.layers.update(combat=referee.combat(adata), harmony=referee.harmony(adata))
    pc.pp.confounded(adata)
    for key in (None, "label")[: 1 + (label is not None)]:
        table = pc.tl.evaluate(adata, "batch", key, layers=list(adata.layers)).iloc[1:]
        rows[f"{name}, {key or 'no label'}"] = table["states_merged"].map("{:.2f}".format) + np.where(
            table["over_corrected"], " flagged", ""
        )
show(pd.DataFrame(rows).T.rename_axis("States merged"), ".2f")
