"""The output of Cell Ranger and STARsolo."""

import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.messages import listed, one_line, warn


def _folder(path: Path) -> AnnData:
    """scanpy reads only gzipped folders, or old ones."""
    from scipy.io import mmread

    matrix, *lists = (
        next(file for stem in stems for file in (path / stem, path / f"{stem}.gz") if file.exists())
        for stems in (["matrix.mtx"], ["barcodes.tsv"], ["features.tsv", "genes.tsv"])
    )
    barcodes, features = (pd.read_table(file, header=None, dtype=str, na_filter=False, quoting=3) for file in lists)
    var = features.set_axis(features.get(1, features[0]).to_numpy()).rename(columns={0: "gene_ids", 2: "feature_types"})
    values = mmread(matrix).T.tocsr().astype(np.float32)
    return AnnData(values, pd.DataFrame(index=barcodes[0].to_numpy()), var.filter(["gene_ids", "feature_types"]))


def read(path: Path) -> AnnData:
    import scanpy as sc

    try:
        with warnings.catch_warnings(action="ignore"):
            adata = _folder(path) if path.is_dir() else sc.read_10x_h5(path, gex_only=False)
    except (OSError, KeyError, ValueError, EOFError, StopIteration, zlib.error) as error:
        wanted = (
            "matrix.mtx, features.tsv and barcodes.tsv, gzipped or not" if path.is_dir() else "a feature-barcode matrix"
        )
        raise ValueError(f"{path.name} is no whole 10x output: it must hold {wanted}. ({one_line(error)})") from error
    kinds = adata.var.get("feature_types", pd.Series(dtype=str))
    if (genes := kinds == "Gene Expression").all() or not genes.any():
        return adata
    warn(
        f"Of {path.name}, only the genes are read, not the {(~genes).sum():,} rows of {listed(kinds[~genes].unique())}."
    )
    with warnings.catch_warnings(action="ignore"):  # of names that repeat
        return adata[:, genes.to_numpy()].copy()
