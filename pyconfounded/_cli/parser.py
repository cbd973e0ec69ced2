"""The command line's flags."""

import argparse
from pathlib import Path

from .. import __version__


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("confounded", description="Remove batch effects from gene expression.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="correct an embedded real example, and draw it before and after")
    demo.add_argument("-o", "--output", type=Path, default=Path("confounded-demo"), metavar="DIR")
    return parser.parse_args(argv)
