"""The `confounded` command. Only the chosen subcommand's module is imported, which keeps `--help` instant."""

import gc
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from .._runtime.spelling import spoken_in
from .parser import parse
from .signals import stoppable


def script() -> NoReturn:
    """`main` in a process of its own, where searching the libraries for garbage can be left out."""
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # while libraries load, there is nothing to clear away
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.disable()
    status = main(own_process=True)
    exec("")  # Python dies of an interrupt that passed through the last `exec`, even a handled one
    raise SystemExit(status)


def main(argv: Sequence[str] | None = None, *, own_process: bool = False) -> int:
    args = parse(list(sys.argv[1:] if argv is None else argv))
    from .._matrix.memory import memory_named

    try:
        with (
            memory_named(getattr(args, "input", "this data")),
            spoken_in("cli"),
            warnings.catch_warnings(action="default", category=UserWarning),
        ):
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            import_module("torch")  # first, as it looks through every module that is loaded already
            command = import_module(f".{args.command}", __name__)
            if own_process:
                gc.freeze()
                gc.enable()
            with stoppable():
                command.run(args)
    except (ValueError, OSError, MemoryError, ImportError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0
