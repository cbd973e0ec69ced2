"""The model file: safetensors, whose metadata holds a JSON document that names its tensors. No pickle."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor

from .._core.devices import to_device
from .._core.files import PathLike, atomic
from . import schema, version_1

FORMAT = "confounded-model"
VERSION = "2"


def _checksum(document: str, tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256(document.encode())
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()


def save(content: dict[str, Any], path: PathLike) -> None:
    tensors: dict[str, Tensor] = {}
    document = json.dumps(schema.describe(to_device(content, "cpu"), tensors))
    checksum = _checksum(document, map(tensors.__getitem__, sorted(tensors)))
    metadata = {"format": FORMAT, "version": VERSION, "document": document, "sha256": checksum}
    with atomic(path) as scratch:
        scratch.write_bytes(serialise(tensors, metadata))


def load(path: PathLike) -> dict[str, Any]:
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file {path}.")
    damaged = f"{path} is damaged, or is not a Confounded model. Copy it afresh, or fit and save the model again."
    newer = f"{path} was written by a newer release. Upgrade pyconfounded."
    try:
        with safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
    except SafetensorError as error:
        raise ValueError(damaged) from error
    if metadata.get("format") == FORMAT and metadata.get("version") not in ("1", VERSION):
        raise ValueError(newer)
    first = metadata.get("version") == "1"  # its tensors are numbered
    text, order = metadata.get("tree" if first else "document", ""), sorted(names, key=lambda n: (len(n) * first, n))
    if metadata.get("sha256") != _checksum(text, map(tensors.__getitem__, order)):
        raise ValueError(damaged)
    try:
        return schema.build(version_1.migrate(json.loads(text), tensors) if first else json.loads(text), tensors)
    except KeyError as error:
        raise ValueError(newer) from error
