"""The kinds of entries in a model file. Each checks what it reads, and raises a ValueError for anything else."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


@dataclass
class Context:
    is_format_3: bool
    sizes: dict[str, int] = field(default_factory=dict)  # by letter; its first use sets it

    def apart(self) -> "Context":
        return Context(self.is_format_3, dict(self.sizes))

    def agrees(self, symbol: str, size: int) -> bool:
        """A symbol is a number, a letter, or a sum such as K+1. An underscore is any size."""
        letter, _, more = symbol.partition("+")
        size -= int(more or 0)
        return letter == "_" or size == (int(letter) if letter.isdecimal() else self.sizes.setdefault(letter, size))


def expect(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"expected {what}")


class Entry:
    """Plain values, with any finite tensors among them."""

    def write(self, value: Any) -> Any:
        return value

    def read(self, node: Any, context: Context) -> Any:
        expect(not isinstance(node, Tensor) or node.isfinite().all(), "finite values")
        for item in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
            self.read(item, context)
        return node


@dataclass
class Value(Entry):
    kind: Any
    is_valid: Callable[[Any], object] = lambda _: True

    def read(self, node: Any, context: Context) -> Any:
        expect(isinstance(node, self.kind) and self.is_valid(node), f"another value than {str(node)[:20]}")
        return node


@dataclass
class Array(Entry):
    shape: str
    dtype: torch.dtype = torch.float32
    is_valid: Callable[[Tensor], Tensor] = torch.isfinite

    def read(self, node: Any, context: Context) -> Tensor:
        symbols = self.shape.split()
        expect(isinstance(node, Tensor) and node.dtype == self.dtype, f"a tensor of {self.dtype}")
        expect(node.ndim == len(symbols) and all(map(context.agrees, symbols, node.shape)), f"the shape {self.shape}")
        expect(self.is_valid(node).all(), "other values")
        return node


@dataclass
class Positions(Entry):
    shape: str
    among: str

    def read(self, node: Any, context: Context) -> Tensor:
        count = context.sizes[self.among]
        return Array(self.shape, torch.int64, lambda places: (places >= 0) & (places < count)).read(node, context)


@dataclass
class Maybe(Entry):
    entry: Entry

    def write(self, value: Any) -> Any:
        return None if value is None else self.entry.write(value)

    def read(self, node: Any, context: Context) -> Any:
        return None if node is None else self.entry.read(node, context)


@dataclass
class Several(Entry):
    """A list. Each item has sizes of its own, beside those that are set."""

    entry: Entry
    length: str = "_"

    def write(self, value: Any) -> Any:
        return [self.entry.write(item) for item in value]

    def read(self, node: Any, context: Context) -> list[Any]:
        expect(isinstance(node, list) and context.agrees(self.length, len(node)), f"a list of length {self.length}")
        return [self.entry.read(item, context.apart()) for item in node]


@dataclass
class ByName(Entry):
    entry: Entry

    def write(self, value: Any) -> Any:
        return {name: self.entry.write(item) for name, item in value.items()}

    def read(self, node: Any, context: Context) -> dict[str, Any]:
        expect(isinstance(node, dict), "values by name")
        return {name: self.entry.read(item, context) for name, item in node.items()}


class Record(Entry):
    """An object. Each keyword is a name in the file, with the object's field and its kind of entry.

    Format 3 had the fields' names. It lacks the entries that came later, which then take their fields' defaults.
    """

    def __init__(self, kind: Any, sizes: Callable[[Any], dict[str, int]] = lambda _: {}, /, **entries: Any) -> None:
        self.kind = kind
        self.sizes = sizes  # those that the object sets for later entries
        self.entries: dict[str, tuple[str, Entry]] = entries

    def write(self, value: Any) -> dict[str, Any]:
        return {name: entry.write(getattr(value, own)) for name, (own, entry) in self.entries.items()}

    def read(self, node: Any, context: Context) -> Any:
        if isinstance(node, self.kind):  # a migration has made it
            return node
        known = {own if context.is_format_3 else name: (own, entry) for name, (own, entry) in self.entries.items()}
        expect(isinstance(node, dict) and node.keys() <= known.keys(), "no unknown entry")
        fields: dict[str, Any] = {}
        for name, (own, entry) in known.items():
            try:
                expect(name in node or context.is_format_3, "a value")
                fields |= {own: entry.read(node[name], context)} if name in node else {}
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from error
        context.sizes |= self.sizes(built := self.kind(**fields))
        return built


class OneOf(Entry):
    """Records that the entry `kind` tells apart. Each has sizes of its own."""

    def __init__(self, **kinds: Record) -> None:
        self.kinds = kinds

    def write(self, value: Any) -> dict[str, Any]:
        name, record = next(pair for pair in self.kinds.items() if type(value) is pair[1].kind)
        return {"kind": name, **record.write(value)}

    def read(self, node: Any, context: Context) -> Any:
        if any(isinstance(node, record.kind) for record in self.kinds.values()):
            return node
        expect(isinstance(node, dict) and node.get("kind") in self.kinds, "a known kind")
        return self.kinds[node.pop("kind")].read(node, context.apart())


TEXT = Value(str)
NAMES = Several(TEXT)
FLAG = Value(bool)
WHOLE = Value(int, range(2**32).__contains__)
NUMBER = Value(int | float, math.isfinite)
POSITIVE = Value(int | float, lambda value: 0 < value < math.inf)
BOUND = Value(int | float, lambda value: not math.isnan(value))
LOSSES = Array("_ 3", is_valid=lambda losses: torch.ones_like(losses).bool())  # a record, which nothing computes with
