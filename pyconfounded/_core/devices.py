"""Choose where torch works."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass, replace
from typing import Any

import torch

from .._numerics.threads import single_threaded


def choose_device(asked: str | torch.device | None) -> torch.device:
    if asked is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(asked).partition(":")
    if kind == "cpu" or (kind == "cuda" and (index or "0") in map(str, range(torch.cuda.device_count()))):
        return torch.device(asked)
    raise ValueError(f'torch has no device {str(asked)!r} that Confounded can use here. Use "cpu", or leave it out.')


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """torch's layers draw on the global random state, so seed it and put it back."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.random.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


def to_device(node: Any, device: torch.device | str) -> Any:
    """A copy of nested dataclasses, lists and dicts, with each tensor laid out as it is after saving and loading."""
    if isinstance(node, torch.Tensor):
        return node.to(device).clone(memory_format=torch.contiguous_format)
    if is_dataclass(node) and not isinstance(node, type):
        return replace(node, **{name: to_device(value, device) for name, value in vars(node).items()})
    if isinstance(node, dict):
        return {key: to_device(value, device) for key, value in node.items()}
    return [to_device(item, device) for item in node] if isinstance(node, list) else node


@contextmanager
def plain_torch() -> Iterator[None]:
    """Undo, for a while, the global settings of torch that would change a result."""
    dtype, precision = torch.get_default_dtype(), torch.get_float32_matmul_precision()
    torch.set_default_dtype(torch.float32)
    if precision != "highest":
        torch.set_float32_matmul_precision("highest")
    try:
        with torch.autocast("cpu", enabled=False), torch.inference_mode(False), single_threaded():
            yield
    finally:
        torch.set_default_dtype(dtype)
        if precision != "highest":
            torch.set_float32_matmul_precision(precision)
