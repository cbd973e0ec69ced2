"""Lower layers never import higher ones."""

import ast
from pathlib import Path

import pytest

import pyconfounded as pc

ROOT = Path(pc.__file__).parent
WRAPPERS = {"pp", "tl", "pl", "datasets", "_cli", "_annotated", "_views", "_io", "_rhost", "anndata", "scanpy"}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from [node.module.split(".")[0]] if node.module else (alias.name for alias in node.names)


@pytest.mark.parametrize("path", sorted(ROOT.glob("_[a-z]*.py")), ids=lambda path: path.stem)
def test_array_code_knows_no_wrapper(path):
    assert path.stem in WRAPPERS or not WRAPPERS & set(imported(path))


def test_the_method_knows_only_arrays():
    files = list((ROOT / "_residual").glob("*.py"))
    used = {name for path in files for name in imported(path)} - {path.stem for path in files}
    assert used == {"collections", "dataclasses", "numpy", "torch"}
