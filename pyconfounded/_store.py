"""The model file: one safetensors file, whose metadata holds a JSON tree that names its tensors. No pickle."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor

from . import _chain, _design, _model, _paper_model, _scale
from ._files import PathLike, atomic
from ._paper.options import Paper
from ._residual import adversary, decoder, genes, interplay, mixture, scores, stage, state

FORMAT = "confounded-model"
VERSION = 1
# A file can name these classes only. Their names and fields are the format: changing one needs a new version.
_CLASSES = {
    kind.__name__: kind
    for kind in (
        *(_model.Model, _model.Anchors, _chain.Chain, _chain.Link, _design.Coding, _scale.Scale),
        *(_paper_model.PaperModel, Paper),
        *(stage.Stage, state.Encoder, mixture.Mixture, adversary.Mover),
        *(genes.GeneBlock, decoder.Detection, decoder.Level, decoder.Linear, interplay.Interplay, scores.Curve),
    )
}


def _flatten(node: Any, tensors: list[Tensor]) -> Any:
    if isinstance(node, Tensor):
        tensors.append(node)
        return {"tensor": len(tensors) - 1}
    if dataclasses.is_dataclass(node):
        return {"class": type(node).__name__, "fields": {k: _flatten(v, tensors) for k, v in vars(node).items()}}
    if isinstance(node, dict):
        return {"fields": {key: _flatten(value, tensors) for key, value in node.items()}}
    return [_flatten(item, tensors) for item in node] if isinstance(node, list) else node


def _rebuild(node: Any, tensors: list[Tensor]) -> Any:
    if not isinstance(node, dict):
        return [_rebuild(item, tensors) for item in node] if isinstance(node, list) else node
    if "tensor" in node:
        return tensors[node["tensor"]]
    fields = {key: _rebuild(value, tensors) for key, value in node["fields"].items()}
    return _CLASSES[node["class"]](**fields) if "class" in node else fields


def to_device(content: Any, device: torch.device | str) -> Any:
    """A copy of `content` on `device`, laid out in memory as it would be after saving and loading."""
    tensors: list[Tensor] = []
    tree = _flatten(content, tensors)
    return _rebuild(tree, [tensor.to(device).clone(memory_format=torch.contiguous_format) for tensor in tensors])


def _checksum(tree: str, tensors: list[Tensor]) -> str:
    digest = hashlib.sha256(tree.encode())
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()


def save(content: dict[str, Any], path: PathLike) -> None:
    tensors: list[Tensor] = []
    tree = json.dumps(_flatten(to_device(content, torch.device("cpu")), tensors))
    metadata = {"format": FORMAT, "version": str(VERSION), "tree": tree, "sha256": _checksum(tree, tensors)}
    with atomic(path) as scratch:
        scratch.write_bytes(serialise({str(at): tensor for at, tensor in enumerate(tensors)}, metadata))


def load(path: PathLike) -> dict[str, Any]:
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file {path}.")
    damaged = f"{path} is damaged, or is not a Confounded model. Copy it afresh, or fit and save the model again."
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = [file.get_tensor(str(at)) for at in range(len(file.keys()))]
    except SafetensorError as error:
        raise ValueError(damaged) from error
    if metadata.get("format") == FORMAT and metadata.get("version") != str(VERSION):
        raise ValueError(f"{path} has model format {metadata.get('version')}, which is newer. Upgrade pyconfounded.")
    if metadata.get("sha256") != _checksum(metadata.get("tree", ""), tensors):
        raise ValueError(damaged)
    return _rebuild(json.loads(metadata["tree"]), tensors)
