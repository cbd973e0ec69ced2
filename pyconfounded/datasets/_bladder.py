"""The embedded real example."""

from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData


def bladder() -> AnnData:
    """57 bladder microarrays in 5 batches: 2,786 probes on the log2 scale, with obs columns `batch` and `label`.

    A subset of Bioconductor's bladderbatch (Jeffrey Leek, Artistic-2.0), with data from Dyrskjot et al. (2004). The
    labels are partly confounded with the batches. It needs no network.
    """
    columns = {"batch": str, "label": str}
    table = pd.read_csv(Path(__file__).with_name("bladder.csv.gz"), index_col="sample", dtype=columns)
    return AnnData(table.drop(columns=list(columns)).astype(np.float32), obs=table[list(columns)].astype("category"))
