"""How the package talks to its user."""

import difflib
import logging
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm.auto import tqdm


class _Stderr(logging.Handler):
    """Writes to whatever `sys.stderr` is at the time, and steps aside once the user has set up logging."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:
            print(self.format(record), file=sys.stderr)


_busy = ContextVar("busy", default=False)
log = logging.getLogger("pyconfounded")
log.addHandler(_Stderr())
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)


def warn(message: str) -> None:
    """Warn at the user's own line, however deep in the package we are."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("pyconfounded", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


@contextmanager
def progress(what: str | None) -> Iterator[Callable[[float], object]]:
    """A bar that shows once the work has taken two seconds. Call the result with each finished share.

    With `None`, neither this bar nor any inside it shows.
    """
    if _busy.get():  # a part of work that has a bar already
        yield lambda _: None
        return
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    interval = 0.1 if sys.stderr.isatty() or "ipykernel" in sys.modules else 10  # spares log files
    with tqdm(
        total=1.0001, desc=what, delay=2, mininterval=interval, leave=False, bar_format=layout, disable=not what
    ) as bar:
        token = _busy.set(True)
        try:
            yield bar.update
        finally:
            _busy.reset(token)


@contextmanager
def quiet() -> Iterator[None]:
    """For a correction that is one step of many."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    finally:
        log.setLevel(level)


def listed(names: Iterable[object], most: int = 5) -> str:
    shown = [repr(str(name)) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def one_line(error: BaseException) -> str:
    """A library's message, short enough to be a part of ours."""
    return " ".join(str(error).split())[:200] or type(error).__name__


def require(name: object, known: Iterable[object], kind: str) -> None:
    """Raise an error with the closest names unless `name` is among those `known`."""
    known = [other for other in known if other is not None]
    if name in known:
        return
    folded = {str(other).casefold(): other for other in known}
    close = [folded[match] for match in difflib.get_close_matches(str(name).casefold(), folded, n=3)]
    hint = (
        f"Did you mean {listed(close)}?" if close else f"There is {listed(known, 10)}." if known else "There is none."
    )
    raise ValueError(f"There is no {kind} {str(name)!r}. {hint}")
