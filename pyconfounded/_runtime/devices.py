"""Choose where torch works."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import torch

from .._numerics.threads import single_threaded
from .messages import one_line, warn
from .spelling import arg

WORTH_A_GPU = 2**25  # stored values; with fewer, starting the card and waiting for it cost more than it gains


def _fault(device: torch.device) -> str | None:
    """Why a card can't be used, such as that this torch has no code for it."""
    try:
        ones = torch.ones(2, 2, device=device)
        float((ones @ ones).polygamma(1).erfinv().sum())  # these two are compiled as they are first used
    except (RuntimeError, AssertionError) as error:
        return one_line(error)
    return None


def choose_device(asked: str | torch.device | None, values: float = math.inf) -> torch.device:
    """Unasked, a GPU is taken if the work, in `values`, is large enough."""
    unasked = "cuda" if asked is None and values >= WORTH_A_GPU and torch.cuda.is_available() else "cpu"
    kind, _, index = str(unasked if asked is None else asked).partition(":")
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


@dataclass(frozen=True)
class DeviceChoice:
    """Each machine that takes part in a job makes its own."""

    asked: str | torch.device | None = "cpu"
    values: float = math.inf

    def __call__(self) -> torch.device:
        return choose_device(self.asked, self.values)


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


def _restore_precision(backend: Any, precision: str) -> None:
    backend.fp32_precision = "none"  # which follows torch's overall setting
    if backend.fp32_precision != precision:
        backend.fp32_precision = precision


@contextmanager
def plain_torch() -> Iterator[None]:
    """Undo, for a while, the global settings of torch that would change a result. A full GPU gets a plain message."""
    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        for backend in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):  # type: ignore[attr-defined]
            if backend.fp32_precision not in ("none", "ieee"):
                stack.callback(_restore_precision, backend, backend.fp32_precision)
                backend.fp32_precision = "ieee"
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        try:
            with torch.inference_mode(False), single_threaded():
                yield
        except torch.cuda.OutOfMemoryError as error:
            remedy = f"Free some, or give {arg('device', 'cpu')}."
            raise MemoryError(f"The GPU has too little free memory. {remedy}") from error
