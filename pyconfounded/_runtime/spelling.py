"""Names of arguments and calls, as the front end in use spells them: Python, the command line or R."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

FrontEnd = Literal["python", "cli", "r"]
_front_end = ContextVar[FrontEnd]("front_end", default="python")
# Other names differ from Python's only in the mark between their words.
_FLAGS = {
    "batch_key": "batch",
    "label_key": "label",
    "sample_key": "sample",
    "subject_key": "subject",
    "stratify_key": "stratify",
    "n_folds": "folds",
    "n_repeats": "repeats",
    "random_state": "seed",
    "disc_layers": "layers",
}
_R_NAMES = _FLAGS | {
    "disc_layers": "disc_layers",
    "reference": "ref_batch",
    "mask_var": "subset_row",
    "layer": "assay_type",
    "key_added": "name",
    "use_rep": "use_dimred",
}


@contextmanager
def spoken_in(front_end: FrontEnd) -> Iterator[None]:
    token = _front_end.set(front_end)
    try:
        yield
    finally:
        _front_end.reset(token)


def phrase(python: str, *, cli: str | None = None, r: str | None = None) -> str:
    return {"python": python, "cli": cli, "r": r}[_front_end.get()] or python


def arg(name: str, value: str | None = None) -> str:
    """The argument that Python calls `name`, with a value if one is given."""
    flag, in_r = "--" + _FLAGS.get(name, name).replace("_", "-"), _R_NAMES.get(name, name).replace("_", ".")
    if value is None:
        return phrase(f"`{name}`", cli=flag, r=f"`{in_r}`")
    flag = "--embedding-only" if (name, value) == ("output", "embedding") else f"{flag} {value}"
    return phrase(f'{name}="{value}"', cli=flag, r=f'{in_r} = "{value}"')


def how_to_test() -> str:
    call = phrase("pc.tl.differential", cli="`confounded differential`", r="testDifferential()")
    return f"To find genes that differ, give the raw values to {call}."


def missing_mark() -> str:
    return phrase("NaN", cli="NA", r="NA")
