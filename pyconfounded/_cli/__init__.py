"""The `confounded` command. Only the chosen subcommand's module is imported, which keeps `--help` instant."""

import re
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from .parser import parse


def _in_flags(message: object) -> str:
    """A message with the Python arguments that it names turned into flags."""
    text = re.sub(r'\b(scale|output)="(\w+)"', r"--\1 \2", str(message)).replace(
        "--output embedding", "--embedding-only"
    )
    text = re.sub(r"`([a-z_]+)=?`", lambda found: "--" + re.sub("^n_|_key$", "", found[1]).replace("_", "-"), text)
    return (
        text.replace("Call adapt with them first", "Add --adapt to learn them")
        .replace("obs column", "column")
        .replace("--random-state", "--seed")
    )


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(list(sys.argv[1:] if argv is None else argv))
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that unfinished files are cleared away
    try:
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {_in_flags(message)}", file=sys.stderr)
            import_module(f".{args.command}", __name__).run(args)
    except (ValueError, OSError, MemoryError, ImportError) as error:
        print(f"error: {_in_flags(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0
