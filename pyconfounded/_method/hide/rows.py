"""What the hurdle model knows about cells besides their genes."""

from dataclasses import dataclass, fields

from torch import Tensor

from ..cells.runs import Runs


@dataclass
class Rows(Runs):
    protected: Tensor
    removed: Tensor
    depth: Tensor  # for counts, a column that the genes may follow
    keys: Tensor  # a hash of each row's content, for the random draws

    def __getitem__(self, index: Tensor | slice) -> "Rows":
        return Rows(*(getattr(self, field.name)[index] for field in fields(self)))
