"""Damaged files and too little memory get one line that names the file."""

import subprocess
import sys

import numpy as np
import psutil
import pytest

import pyconfounded as pc
from pyconfounded._cli import main
from pyconfounded._matrix import memory

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these limits")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["x.xlsx", "x.parquet"])
def test_damage_anywhere_is_named_or_unseen(tmp_path, name):
    table, path = pc.datasets.simulate(12, 8).to_df().rename_axis("sample"), tmp_path / name
    (table.to_excel if name == "x.xlsx" else table.to_parquet)(path)
    whole, named = path.read_bytes(), 0
    for at in np.random.default_rng(0).integers(len(whole) - 8, size=40):
        path.write_bytes(whole[:at] + b"\xff" * 8 + whole[at + 8 :])
        try:
            pc.read(path)
        except ValueError as error:
            assert name in str(error)
            assert "\n" not in str(error)
            named += 1
    assert named >= 10


def test_a_damaged_block_of_a_streamed_file_leaves_no_output(tmp_path, capsys):
    import h5py

    pc.datasets.simulate(60, 40).write_h5ad(path := tmp_path / "x.h5ad", compression="gzip")
    with h5py.File(path) as file:
        at = file["X"].id.get_chunk_info(0).byte_offset + 50
    path.write_bytes((whole := path.read_bytes())[:at] + b"\xff" * 20 + whole[at + 20 :])
    assert main(["correct", str(path)]) == 1
    assert "x.h5ad is damaged" in capsys.readouterr().err.splitlines()[-1]
    assert list(tmp_path.iterdir()) == [path]


@linux
def test_a_containers_limit_counts(tmp_path, monkeypatch):
    (tmp_path / "memory").mkdir()
    for folder, name in ((tmp_path, "memory.max"), (tmp_path / "memory", "memory.limit_in_bytes")):
        (folder / name).write_text("5000\n")
        (folder / "memory.stat").write_text("anon 1000\nfile 3000\ntotal_rss 1000\n")
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    assert memory.free_memory() == 4000 < psutil.virtual_memory().available


@linux
def test_a_process_limit_gives_one_line(tmp_path):
    (path := tmp_path / "big.csv").write_text("gene,a,b\n" + "g,1.5,2.5\n" * 4_000_000)
    code = (
        "import sys, psutil, pyconfounded._cli as cli, pyconfounded._cli.correct; me = psutil.Process(); "
        "me.rlimit(psutil.RLIMIT_AS, (me.memory_info().vms + 2**27,) * 2); sys.exit(cli.main(sys.argv[1:]))"
    )
    done = subprocess.run([sys.executable, "-c", code, "correct", path], capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "too little memory for" in done.stderr
    assert "big.csv" in done.stderr


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")])
def test_a_failed_allocation_is_named(error):
    with pytest.raises(MemoryError, match=r"too little memory for a\.csv\. Allow more"), memory.memory_named("a.csv"):
        raise error
