"""AnnData on disk, as h5ad or Zarr, with its matrices read and written a block of rows at a time."""

import warnings
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (it teaches h5py zstd, Blosc and LZ4)
import numpy as np
import pandas as pd
import scipy.sparse as sp
import zarr
from anndata import AnnData, read_h5ad, read_zarr, settings
from anndata.io import read_elem, sparse_dataset, write_elem

from .._matrix.lazy import READ_ERRORS, Lazy, is_dask, is_lazy, stream_blocks
from .._matrix.values import Matrix
from .._runtime.files import PathLike, is_zarr
from .._runtime.messages import one_line

SOURCE = "confounded_source"  # the `uns` entry in which a reader says what its container holds
CHUNK_VALUES = 2**18
_SMALL = ("obs", "var", "obsm", "varm", "obsp", "varp", "uns")


def is_store(path: Path) -> bool:
    return path.suffix.lower() in (".h5ad", ".zarr") or is_zarr(path)


def check_store_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".h5ad", ".zarr"):
        raise ValueError(f"{Path(path).name} must end in .h5ad or .zarr.")


def source_files(matrix: Any) -> list[Path]:
    """Where a matrix on disk lies, also one that dask wraps."""
    if is_dask(matrix):
        leaves = (
            value
            for name, layer in matrix.dask.layers.items()
            if name.startswith("original")
            for value in layer.values()
        )
        return [path for leaf in leaves for path in source_files(leaf)]
    element = _element(matrix)
    if isinstance(element, h5py.HLObject):
        return [Path(element.file.filename)]
    return [*filter(None, [getattr(getattr(element, "store", None), "root", None)])] if is_lazy(matrix) else []


def _open(path: Path) -> Any:
    return zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path)


def _on_disk(element: Any) -> Any:
    """A matrix that is stored by column has to be loaded to give rows."""
    kind = element.attrs.get("encoding-type")
    return sparse_dataset(element) if kind == "csr_matrix" else element if kind == "array" else read_elem(element)


def open_matrix(path: Path, layer: str | None) -> Any:
    return _on_disk(_open(path)["X" if layer is None else f"layers/{layer}"])


def read(path: Path, *, lazy: bool) -> AnnData:
    try:
        with warnings.catch_warnings(action="ignore"):  # of names that repeat, and of older formats
            if not lazy or (root := _open(path)).attrs.get("encoding-type") != "anndata":
                return read_zarr(path) if path.is_dir() else read_h5ad(path)
            parts = {key: read_elem(root[key]) for key in _SMALL if key in root}
            parts["layers"] = {name: _on_disk(root["layers"][name]) for name in root.get("layers", ())}
            if "raw/X" in root:
                rest = {key: read_elem(root["raw"][key]) for key in ("var", "varm") if key in root["raw"]}
                parts["raw"] = {"X": _on_disk(root["raw/X"]), **rest}
            return AnnData(_on_disk(root["X"]) if "X" in root else None, **parts)
    except BlockingIOError as error:
        raise ValueError(
            f"Another program has {path.name} open for writing. Close it there, or read a copy."
        ) from error
    except (*READ_ERRORS, LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path.name} is damaged, or holds no AnnData ({one_line(error)}). Copy or write it afresh."
        ) from error


def _element(matrix: Any) -> Any:
    return getattr(matrix, "group", matrix)


def _extend_packed(dataset: h5py.Dataset, values: np.ndarray) -> None:
    """On shuffled bytes, zlib's run-length strategy packs within 5% as tightly, and HDF5 can't be asked for it.

    Measured on 8 million stored values, this takes half the time of h5py's own shuffle and gzip filters.
    """
    start, end, values = len(dataset), len(dataset) + len(values), values.astype(dataset.dtype, copy=False)
    dataset.resize((end,))
    for chunk in range(start - start % CHUNK_VALUES, end, CHUNK_VALUES):
        first = max(chunk, start)
        piece = values[first - start : chunk + CHUNK_VALUES - start]
        if len(piece) < CHUNK_VALUES:
            dataset[first : first + len(piece)] = piece
        else:
            packer, shuffled = zlib.compressobj(strategy=zlib.Z_RLE), piece[:, None].view(np.uint8).T.tobytes()
            dataset.id.write_direct_chunk((chunk,), packer.compress(shuffled) + packer.flush())


class Writer:
    """Writes the parts of an AnnData, with h5ad compressed if the matrix `like` is."""

    def __init__(self, root: Any, like: Any) -> None:
        self.root, self.options, self.rows_written = root, dict[str, Any](), Counter[str]()
        stored = _element(like)
        stored = stored["data"] if isinstance(stored, h5py.Group) else stored
        if isinstance(root, h5py.File) and isinstance(stored, h5py.Dataset) and stored.compression:
            # With its bytes shuffled, gzip's lowest level packs as tightly as its default, in a third of the time.
            self.options = {"compression": "gzip", "compression_opts": 1, "shuffle": True}

    def put(self, key: str, value: Any) -> None:
        parent, _, name = key.rpartition("/")
        group = self.root[parent] if parent else self.root
        if not is_lazy(value):
            write_elem(group, name, value)
        elif isinstance(self.root, h5py.File) and isinstance(_element(value), h5py.HLObject):
            group.copy(_element(value), name)
        else:
            matrix = Lazy(value, checked=False)
            for part in stream_blocks(matrix):
                self.append(key, matrix.shape, matrix[part])

    def _append(self, stored: Any, block: sp.csr_matrix) -> None:
        if not self.options:
            sparse_dataset(stored).append(block)
            return
        ends = block.indptr[1:].astype(np.int64) + len(stored["data"])
        for part, values in (("data", block.data), ("indices", block.indices), ("indptr", ends)):
            _extend_packed(stored[part], values)
        stored.attrs["shape"] = (len(stored["indptr"]) - 1, block.shape[1])

    def append(self, key: str, shape: tuple[int, int], block: Matrix) -> None:
        """Write the next rows of a matrix of that shape."""
        parent, _, name = key.rpartition("/")
        group, done = self.root[parent] if parent else self.root, self.rows_written[key]
        if sp.issparse(block):
            if name not in group:
                options = {"chunks": (CHUNK_VALUES,), "indptr_dtype": "int64", **self.options}
                write_elem(group, name, sp.csr_matrix(block[:0]), dataset_kwargs=options)
            self._append(group[name], sp.csr_matrix(block))
        else:
            if name not in group:
                options = {"chunks": (min(max(CHUNK_VALUES // shape[1], 1), shape[0]), shape[1]), **self.options}
                options |= {"maxshape": shape} if isinstance(group, h5py.Group) else {}
                write_elem(group, name, np.asarray(block[:1]), dataset_kwargs=options)
                group[name].resize(shape)
            group[name][done : done + len(block)] = block
        self.rows_written[key] += block.shape[0]

    def put_frame(self, key: str, frame: pd.DataFrame) -> None:
        """Text with gaps can be stored only as categories, which `write_h5ad` makes of it too."""
        gaps = [name for name, column in frame.items() if column.dtype == object and column.isna().any()]
        self.put(key, frame.astype(dict.fromkeys(gaps, "category")))

    def copy(self, adata: AnnData, without_layer: str | None) -> None:
        """All but obs and var, which the results add to."""
        for key in _SMALL[2:]:
            self.put(key, dict(getattr(adata, key)))
        self.put("layers", {})
        matrices = {f"layers/{name}": m for name, m in adata.layers.items() if name not in (None, without_layer)}
        if adata.raw is not None:
            self.put("raw", {"varm": dict(adata.raw.varm)})
            self.put_frame("raw/var", adata.raw.var)
            self.root["raw"].attrs.update({"encoding-type": "raw", "encoding-version": "0.1.0"})
            matrices["raw/X"] = adata.raw.X
        for key, matrix in (matrices | ({} if adata.X is None else {"X": adata.X})).items():
            self.put(key, matrix)


@contextmanager
def writing(path: Path, like: Any) -> Iterator[Writer]:
    in_zarr = path.suffix.lower() == ".zarr"
    with (
        nullcontext(zarr.open_group(path, mode="w", zarr_format=2)) if in_zarr else h5py.File(path, "w") as root,
        settings.override(allow_write_nullable_strings=True),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", ".*[Zz]arr")  # of its versions
        yield Writer(root, like)
        root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
