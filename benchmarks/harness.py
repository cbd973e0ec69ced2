"""What the benchmarks share: their command line, clocks and tables."""

import argparse
import logging
import os
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pandas as pd

logging.getLogger("pyconfounded").setLevel(logging.WARNING)
warnings.simplefilter("ignore")


class NoDataError(Exception):
    """A part needs public data, and was given no folder."""


def data_folder() -> Path:
    if "CONFOUNDED_DATA" not in os.environ:
        raise NoDataError(
            "It needs the public data sets. Name their folder with --data; docs/benchmarks.md lists them."
        )
    return Path(os.environ["CONFOUNDED_DATA"])


def run(*parts: Callable[[], object]) -> None:
    """Run the parts that the command line names. Without names, run all whose data is at hand."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(by_name)}; the default is all")
    parser.add_argument("--data", type=Path, help="the folder of public data sets")
    asked = parser.parse_args()
    if unknown := set(asked.parts) - set(by_name):
        parser.error(f"there is no part {', '.join(unknown)}; choose from {', '.join(by_name)}")
    if asked.data and not asked.data.is_dir():
        parser.error(f"{asked.data} is no folder")
    if asked.data:
        os.environ["CONFOUNDED_DATA"] = str(asked.data)  # so that it reaches other processes
    skipped = []
    for name in asked.parts or by_name:
        print(f"## {name}\n", flush=True)
        try:
            by_name[name]()
        except NoDataError as reason:
            skipped.append(name)
            print(f"Skipped. {reason}\n")
    sys.exit(len(skipped) == len(asked.parts or by_name))


def show(table: pd.DataFrame, style: str = ".3f") -> None:
    print(table.to_markdown(floatfmt=style).replace(" nan ", "     "), end="\n\n", flush=True)


def seconds(work: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def _measured(work: Callable[..., object], *arguments: object) -> tuple[float, float]:
    start = time.perf_counter()
    own = work(*arguments)
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return own if isinstance(own, float) else time.perf_counter() - start, int(status["VmHWM"].split()[0]) / 2**20


def apart(work: Callable[..., object], *arguments: object) -> tuple[float, float]:
    """In a process of its own: seconds, or the work's own count of them if it returns one, and peak GiB. Linux only."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_measured, work, *arguments).result()
