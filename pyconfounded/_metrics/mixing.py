"""How each cell type fares among its nearest neighbours."""

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

NEIGHBOURS = 15
FEWEST_CELLS = 20


def by_type(points: np.ndarray, batch: np.ndarray, label: pd.Categorical) -> pd.DataFrame:
    """`purity` is the share of a type's neighbours that have its label. `mixing` is the share that come from other
    batches, over what a mixed type would have. It is missing for a type that nearly one batch has alone.
    """
    near = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(points) - 1)).fit(points).kneighbors(return_distance=False)
    cells = pd.DataFrame({"type": np.asarray(label), "batch": batch})
    alike = cells.groupby(["type", "batch"])["batch"].transform("size") / cells.groupby("type")["batch"].transform(
        "size"
    )
    cells = cells.assign(
        purity=(label.codes[near] == label.codes[:, None]).mean(axis=1),
        foreign=(batch[near] != batch[:, None]).mean(axis=1),
        due=1 - alike,
    )
    table = cells.groupby("type")[["purity", "foreign", "due"]].mean().assign(cells=cells.groupby("type").size())
    table["mixing"] = (table["foreign"] / table["due"]).clip(upper=1).where(table["due"] > 0.1)
    return table.loc[table["cells"] >= FEWEST_CELLS, ["cells", "purity", "mixing"]]
