"""The model file: safetensors, whose metadata holds a JSON document that names its tensors. No pickle."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor

from .._design.columns import as_names
from .._design.design import OPTIONS
from .._options.options import Options
from .._options.paper import Paper
from .._runtime.devices import to_device
from .._runtime.files import PathLike, atomic
from .._runtime.messages import one_line
from .._runtime.spelling import phrase
from . import schema
from .entries import TEXT, Context, Maybe, Several, Value, expect
from .frozen import format_1, format_2, format_3

FORMAT = "confounded-model"
LASSO_FORMAT = "confounded-lasso"  # a predictor, with any correction inside it
VERSION = 4
Document = dict[str, Any]
Read = TypeVar("Read")


def _checksum(version: int, document: str, tensors: dict[str, Tensor]) -> str:
    """Format 1 numbered its tensors. Before format 4, the version and the tensors' names were left out."""
    digest = hashlib.sha256(f"{FORMAT}{version}".encode() * (version > 3) + document.encode())
    for name in sorted(tensors, key=lambda name: (len(name) * (version == 1), name)):
        tensor = tensors[name]
        digest.update(f"{name * (version > 3)}{tensor.dtype}{tuple(tensor.shape)}".encode())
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
        return tensors.pop(node["tensor"]) if isinstance(node.get("tensor"), str) else node

    document = json.loads(text, object_hook=resolved)
    expect(not tensors, "no tensor that the document doesn't name")
    return document


def content_of(*, options: Options, model: Any, genes: list[str] | None, diagnostics: dict[str, Any]) -> Document:
    """Of a correction."""
    method = vars(options.method) if isinstance(options.method, Paper) else options.method
    return {
        "options": options.stored | {"method": method},
        "genes": genes,
        "diagnostics": diagnostics | {"batches": diagnostics["batches"].to_dict("list")},
        "model": schema.MODEL.write(to_device(model, "cpu")),
    }


def save(path: PathLike, content: Document, kind: str = FORMAT) -> None:
    tensors: dict[str, Tensor] = {}
    document = json.dumps(_without_tensors(content, tensors))
    checksum = _checksum(VERSION, document, tensors)
    metadata = {"format": kind, "version": str(VERSION), "document": document, "sha256": checksum}
    with atomic(path) as scratch:
        scratch.write_bytes(serialise(tensors, metadata))


def is_lasso(path: PathLike) -> bool:
    with suppress(OSError, SafetensorError), safe_open(Path(path).expanduser(), "pt") as file:
        return (file.metadata() or {}).get("format") == LASSO_FORMAT
    return False


def load(path: PathLike, read: Callable[[Document, int], Read], kind: str = FORMAT) -> Read:
    """`read` takes the content and its version. A file may come from anyone, so whatever goes wrong is damage."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file {path}.")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        expect(metadata.get("format") in (FORMAT, LASSO_FORMAT), "a model's metadata")
        if (version := int(metadata["version"])) <= VERSION and metadata["format"] == kind:
            return read(_document(version, metadata, tensors), version)
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(
            f"{path} is damaged, or is not a Confounded model that this release knows ({one_line(error)}). Copy it "
            "afresh, or upgrade pyconfounded if a newer release wrote it."
        ) from error
    if version > VERSION:
        raise ValueError(f"{path} was written by a newer release. Upgrade pyconfounded.")
    held, opener = ("a LASSO model", "tl.LassoModel.load") if kind == FORMAT else ("a correction", "Confounded.load")
    raise ValueError(f"{path} holds {held}. Open it with {phrase(opener, cli='confounded apply', r='loadModel()')}.")


def _document(version: int, metadata: dict[str, str], tensors: dict[str, Tensor]) -> Document:
    text = metadata.pop("tree" if version == 1 else "document")
    expect(metadata.keys() == {"format", "version", "sha256"} and version > 0, "known metadata")
    expect(metadata["sha256"] == _checksum(version, text, tensors), "another checksum")
    document = format_1.migrate(json.loads(text), tensors) if version == 1 else _with_tensors(text, tensors)
    return format_2.migrate(document) if version < 3 else document


def fields_of(document: Document, version: int) -> dict[str, Any]:
    """What `content_of` was given."""
    expect(document.keys() == {"options", "genes", "diagnostics", "model"}, "no unknown entry")
    model = format_3.migrate(document["model"]) if version < 4 else document["model"]
    model = to_device(schema.MODEL.read(model, Context(is_format_3=version < 4)), "cpu")
    model.check_whole()
    options, diagnostics = document["options"], document["diagnostics"]
    for role in OPTIONS.values():
        Several(Value(str | int)).read(as_names(options.get(role)), Context(False))
    method = Paper(**options["method"]) if isinstance(options["method"], dict) else options["method"]
    return {
        "options": Options(**options | {"method": method}),
        "model": model,
        "genes": Maybe(Several(TEXT, str(len(model.skipped)))).read(document["genes"], Context(False)),
        "diagnostics": diagnostics | {"batches": pd.DataFrame(diagnostics["batches"]).rename(index=str)},
    }
