"""The `confounded` command. Only the chosen subcommand's module is imported, which keeps `--help` instant."""

import atexit
import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from .._core.spelling import spoken_in
from .parser import parse


def script() -> NoReturn:
    """`main` in a process of its own, where searching the libraries for garbage and unloading them can be left out."""
    status = None

    @atexit.register  # first, so that it runs after the libraries' own handlers
    def leave() -> None:
        if status == 0:
            print(end="", flush=True)
            os._exit(0)

    gc.disable()
    raise SystemExit(status := main(own_process=True))


def main(argv: Sequence[str] | None = None, *, own_process: bool = False) -> int:
    args = parse(list(sys.argv[1:] if argv is None else argv))
    # These signals then stop a run as Ctrl-C does, which clears its unfinished files away. nohup's is left ignored.
    stops = [
        stop
        for stop in signal.Signals
        if stop.name in ("SIGTERM", "SIGHUP") and signal.getsignal(stop) != signal.SIG_IGN
    ]
    before = {stop: signal.signal(stop, signal.default_int_handler) for stop in stops}
    from .._core.memory import memory_named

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
            command.run(args)
    except (ValueError, OSError, MemoryError, ImportError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    finally:
        for stop, handler in before.items():
            signal.signal(stop, handler)
    return 0
