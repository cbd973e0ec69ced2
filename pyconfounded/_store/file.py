"""The model file: safetensors, whose metadata holds a JSON document that names its tensors. No pickle."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor

from .._core.devices import to_device
from .._core.files import PathLike, atomic
from . import format_3
from .frozen import format_1, format_2

FORMAT = "confounded-model"
VERSION = "3"


def _checksum(document: str, tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256(document.encode())
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()


def _without_tensors(node: Any, tensors: dict[str, Tensor], path: str = "") -> Any:
    """They go into `tensors`, named by their place."""
    if isinstance(node, Tensor):
        tensors[path] = node.clone(memory_format=torch.contiguous_format)  # two entries may share memory
        return {"tensor": path}
    if isinstance(node, dict):
        return {key: _without_tensors(value, tensors, f"{path}/{key}") for key, value in node.items()}
    if isinstance(node, list):
        return [_without_tensors(item, tensors, f"{path}/{at}") for at, item in enumerate(node)]
    return node


def _with_tensors(text: str, tensors: dict[str, Tensor]) -> Any:
    def resolved(node: dict[str, Any]) -> Any:
        return tensors[node["tensor"]] if isinstance(node.get("tensor"), str) else node

    return json.loads(text, object_hook=resolved)


def save(content: dict[str, Any], path: PathLike) -> None:
    tensors: dict[str, Tensor] = {}
    document = json.dumps(_without_tensors(to_device(format_3.describe(content), "cpu"), tensors))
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
            metadata = file.metadata() or {}
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
    except SafetensorError as error:
        raise ValueError(damaged) from error
    version = metadata.get("version")
    if metadata.get("format") == FORMAT and version not in ("1", "2", VERSION):
        raise ValueError(newer)
    text = metadata.get("tree" if version == "1" else "document", "")
    order = sorted(names, key=lambda name: (len(name), name)) if version == "1" else sorted(names)  # 1 numbered them
    if metadata.get("sha256") != _checksum(text, map(tensors.__getitem__, order)):
        raise ValueError(damaged)
    document = format_1.migrate(json.loads(text), tensors) if version == "1" else _with_tensors(text, tensors)
    if version != VERSION:
        document = format_2.migrate(document)
    try:
        return format_3.build(document)
    except (KeyError, TypeError) as error:
        raise ValueError(newer) from error
