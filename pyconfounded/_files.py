"""Write files whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> Path:
    """Fail now, not after the work, where a file can't be written."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give a file name.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Can't write {path}: there is no folder {path.parent}. Create it first.")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"Can't write {path}: the folder is read-only. Choose another.")
    return path


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same file name, which replaces `path` if the block succeeds."""
    path = check_writable(path)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".confounded-") as folder:
        scratch = Path(folder) / path.name
        yield scratch
        scratch.replace(path)
