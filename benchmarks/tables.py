"""Read and write a 1,000 x 20,000 CSV beside pyarrow, and see how ten times the rows scale."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from harness import apart, run, seconds

from pyconfounded._io import open_source
from pyconfounded._io.tables import rewrite
from pyconfounded._io.tables.layout import Roles


def make(path: Path, rows: int) -> None:
    values = np.random.default_rng(0).normal(7, 2, (20_000, rows)).round(4)
    columns = {"sample": [f"s{at}" for at in range(rows)], "batch": np.arange(rows) % 4}
    pyarrow.csv.write_csv(pa.table(columns | {f"g{at}": row for at, row in enumerate(values)}), path)


def ours(path: Path) -> float:
    """Every value changes, so none is copied as typed."""
    sources = []
    reading = seconds(lambda: sources.append(open_source(path, None, Roles(), lazy=False)))
    changed = sources[0].adata.X + 0.5
    return reading + seconds(lambda: rewrite.write(sources[0].table, path.with_name("out.csv"), changed))


def peer(path: Path) -> float:
    """With blocks that suit a wide table; its default is slower."""
    options = pyarrow.csv.ReadOptions(block_size=2**25)
    return seconds(lambda: pyarrow.csv.write_csv(pyarrow.csv.read_csv(path, options), path.with_name("out.csv")))


def speed() -> None:
    with tempfile.TemporaryDirectory() as folder:
        make(path := Path(folder) / "in.csv", 1000)
        (taken, memory), (theirs, _) = np.median([[apart(work, path) for work in (ours, peer)] for _ in range(5)], 0)
    print(f"Over pyarrow: {taken / theirs:.2f} (medians of five), in {memory:.2f} GiB\n")


def growth() -> None:
    costs = []
    with tempfile.TemporaryDirectory() as folder:
        for rows in (10_000, 1000):
            make(path := Path(folder) / "in.csv", rows)
            costs.append(apart(ours, path))
    taken, memory = np.divide(*costs)
    print(f"Ten times the rows: {taken:.1f} times the time, {memory:.1f} the memory\n")


if __name__ == "__main__":
    run(speed, growth)
