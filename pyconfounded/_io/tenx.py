"""The output of Cell Ranger and STARsolo."""

import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from .._runtime.messages import listed, one_line
from .._runtime.spelling import arg


def _matrix_file(path: Path, genome: str | None) -> Path:
    """Old folders have one for each genome, and GEO puts the sample's name before each file's."""
    folder = path / genome if genome and (path / genome).is_dir() else path
    found = sorted(folder.glob("*matrix.mtx*")) or sorted(folder.glob("*/matrix.mtx*"))
    if len(found) > 1:
        raise ValueError(
            f"it holds {listed(file.relative_to(path) for file in found)}. Give one of them, or a {arg('genome')}"
        )
    return found[0] if found else folder / "matrix.mtx"


def _read_matrix(matrix: Path) -> AnnData:
    """scanpy's reader takes a gene called NA for a missing one."""
    from scipy.io import mmread

    prefix = matrix.name.partition("matrix.mtx")[0]
    tables = []
    for stems in (["barcodes"], ["features", "genes"]):
        files = [matrix.with_name(f"{prefix}{stem}.tsv{packed}") for stem in stems for packed in ("", ".gz")]
        file = next((file for file in files if file.exists()), files[0])
        tables.append(pd.read_table(file, header=None, dtype=str, na_filter=False, quoting=3))
    barcodes, features = tables
    var = features.set_axis(features.get(1, features[0]).to_numpy()).rename(columns={0: "gene_ids", 2: "feature_types"})
    values = mmread(matrix).T.tocsr().astype(np.float32)
    return AnnData(values, pd.DataFrame(index=barcodes[0].to_numpy()), var.filter(["gene_ids", "feature_types"]))


def read(path: Path, genome: str | None) -> AnnData:
    """With all its features."""
    import scanpy as sc

    try:
        with warnings.catch_warnings(action="ignore"):
            if path.suffix == ".h5":
                return sc.read_10x_h5(path, genome=genome, gex_only=False)
            adata = _read_matrix(_matrix_file(path, genome) if path.is_dir() else path)
            if genome is None or (path / genome).is_dir():
                return adata
            is_own = adata.var["gene_ids"].str.startswith(f"{genome}_").to_numpy()
            if not is_own.any():
                raise ValueError(f"no gene id begins with {genome!r}")
            return adata[:, is_own].copy()
    except (OSError, KeyError, ValueError, EOFError, zlib.error) as error:
        wanted = "a feature-barcode matrix" if path.suffix == ".h5" else "matrix.mtx, features.tsv and barcodes.tsv"
        cause = one_line(error).replace("the `genome` argument", arg("genome"))
        raise ValueError(f"{path.name} can't be read as 10x output, which holds {wanted}: {cause}") from error
