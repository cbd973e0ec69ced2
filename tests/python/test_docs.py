"""The tutorials run, and the two packages ask for the same."""

import re
import tomllib
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import pyconfounded as pc

ROOT = Path(__file__).parents[2]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", ["README.md", *sorted(f"docs/tutorials/{p.name}" for p in ROOT.glob("docs/tutorials/*"))]
)
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)
    assert blocks
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks), {})
    plt.close("all")


def test_the_reference_names_everything_public():
    text = (ROOT / "docs" / "python.md").read_text("utf-8")
    names = [f"{part}.{name}" for part in ("pp", "tl", "pl", "datasets") for name in getattr(pc, part).__all__]
    assert [name for name in names if f"`{name}" not in text] == []


def test_r_asks_for_the_same_python_packages():
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    assert (ROOT / "inst" / "requirements.txt").read_text("utf-8").split() == wanted
