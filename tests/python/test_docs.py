"""The README's code runs, and the two packages ask for the same. Building the manual runs the tutorials."""

import re
import tomllib
from pathlib import Path

import pyconfounded as pc

ROOT = Path(__file__).parents[2]


def test_the_readmes_code_runs():
    found = {}
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)), found)
    assert "confounded" in found["adata"].layers


def test_the_reference_names_everything_public():
    words = (ROOT / "docs" / "api.md").read_text("utf-8").split()
    names = [f"{part}.{name}" for part in ("pp", "tl", "pl", "datasets") for name in getattr(pc, part).__all__]
    assert [name for name in names if name not in words] == []


def test_r_asks_for_the_same_python_packages():
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    assert (ROOT / "inst" / "requirements.txt").read_text("utf-8").split() == wanted
