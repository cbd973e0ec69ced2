"""The `confounded` command. Only the chosen subcommand's module is imported, which keeps `--help` instant."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from .parser import parse


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(list(sys.argv[1:] if argv is None else argv))
    try:
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            import_module(f".{args.command}", __name__).run(args)
    except (ValueError, OSError, MemoryError, ImportError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0
