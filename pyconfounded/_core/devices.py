"""Choose where torch works."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass, replace
from typing import Any

import torch

from .._numerics.threads import single_threaded
from .messages import one_line, warn
from .spelling import arg


def _fault(device: torch.device) -> str | None:
    """Why a card can't be used, such as that this torch has no code for it."""
    try:
        float(torch.ones(2, 2, device=device).mm(torch.ones(2, 2, device=device)).sum())
    except (RuntimeError, AssertionError) as error:
        return one_line(error)
    return None


def choose_device(asked: str | torch.device | None) -> torch.device:
    kind, _, index = str(("cuda" if torch.cuda.is_available() else "cpu") if asked is None else asked).partition(":")
    if kind != "cpu" and not (kind == "cuda" and (index or "0") in map(str, range(torch.cuda.device_count()))):
        raise ValueError(
            f'torch has no device {str(asked)!r} that Confounded can use here. Use "cpu", or leave it out.'
        )
    device = torch.device(asked or kind)
    if kind == "cpu" or not (fault := _fault(device)):
        return device
    if asked is not None:
        raise ValueError(
            f"The GPU can't be used ({fault}). Give {arg('device', 'cpu')}, or install a torch that fits it."
        )
    warn(f"The GPU can't be used ({fault}), so the CPU is.")
    return torch.device("cpu")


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
        return node.to(device, copy=True, memory_format=torch.contiguous_format).contiguous()
    if is_dataclass(node) and not isinstance(node, type):
        return replace(node, **{name: to_device(value, device) for name, value in vars(node).items()})
    if isinstance(node, dict):
        return {key: to_device(value, device) for key, value in node.items()}
    return [to_device(item, device) for item in node] if isinstance(node, list) else node


@contextmanager
def plain_torch() -> Iterator[None]:
    """Undo, for a while, the global settings of torch that would change a result. A full GPU gets a plain message."""
    dtype, precision = torch.get_default_dtype(), torch.get_float32_matmul_precision()
    torch.set_default_dtype(torch.float32)
    if precision != "highest":
        torch.set_float32_matmul_precision("highest")
    try:
        with torch.autocast("cpu", enabled=False), torch.inference_mode(False), single_threaded():
            yield
    except torch.cuda.OutOfMemoryError as error:
        raise MemoryError(f"The GPU has too little free memory. Free some, or give {arg('device', 'cpu')}.") from error
    finally:
        torch.set_default_dtype(dtype)
        if precision != "highest":
            torch.set_float32_matmul_precision(precision)
