"""Write files whole or not at all."""

import atexit
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]
_ANNDATA_PARTS = {
    *("X", "obs", "var", "obsm", "varm", "obsp", "varp", "uns", "layers", "raw"),
    *(".zgroup", ".zattrs", ".zmetadata", "zarr.json", ".DS_Store"),
}


def existing(path: PathLike) -> Path:
    if not (path := Path(path).expanduser()).exists():
        raise FileNotFoundError(f"There is no file {path}. Check its name and folder.")
    return path


def is_zarr(path: Path) -> bool:
    return (path / ".zgroup").is_file() or (path / "zarr.json").is_file()


def check_apart(outputs: Sequence[PathLike | None], inputs: Sequence[PathLike | None]) -> None:
    """Refuse outputs that can't be written, or that would replace an input or each other."""
    taken = [Path(path).expanduser().resolve() for path in inputs if path is not None]
    for path in (check_writable(path).resolve() for path in outputs if path is not None):
        for other in taken:
            linked = path.exists() and other.exists() and path.samefile(other)
            if linked or other.is_relative_to(path) or path == other or (is_zarr(other) and path.is_relative_to(other)):
                raise ValueError(
                    f"Writing {path} would overwrite {other.name}, which this run uses. Choose another name."
                )
        taken.append(path)


def check_writable(path: PathLike) -> Path:
    """Fail now, not after the work, where a file can't be written."""
    path = Path(path).expanduser()
    if path.is_dir() and not (path.suffix == ".zarr" and is_zarr(path)):
        raise IsADirectoryError(f"{path} is a folder. Give a file name.")
    if path.is_dir() and (own := [each.name for each in path.iterdir() if each.name not in _ANNDATA_PARTS]):
        raise IsADirectoryError(
            f"{path} also holds {min(own)!r}, which would be lost. Move that, or choose another name."
        )
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Can't write {path}: there is no folder {path.parent}. Create it first.")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"Can't write {path}: the folder is read-only. Choose another.")
    return path


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same file name, which replaces `path` if the block succeeds."""
    path = check_writable(path)
    folder = path.absolute().with_name(f".confounded-unfinished-{secrets.token_hex(8)}")
    scratch, old = folder / path.name, folder / folder.name

    @atexit.register  # again after a failure: an interrupt can cut it short, and Zarr's threads can write on
    def clear() -> None:
        if old.exists() and not path.exists():
            old.replace(path)
        shutil.rmtree(folder, ignore_errors=True)

    try:
        folder.mkdir(mode=0o700)
        yield scratch
        if path.exists():
            shutil.copymode(path, scratch)
            if scratch.is_dir():  # a folder can't be replaced in one step
                path.replace(old)
        scratch.replace(path)
    finally:
        clear()
    atexit.unregister(clear)
