"""The benchmarks don't run here, but they must keep up with the package."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import pyconfounded as pc
from pyconfounded._method import settings

FOLDER = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def benchmark_named(monkeypatch, caplog):
    caplog.set_level("INFO", "pyconfounded")  # which is put back afterwards, as a benchmark quietens the log
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.py")))
def test_a_benchmark_imports(benchmark_named, name):
    assert Path(benchmark_named(name).__file__).parent == FOLDER


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_cell_model_runs_with_each_part_switched_off(benchmark_named, cells, monkeypatch):
    monkeypatch.setattr(settings, "MOST_ROUNDS", 2)
    for switch in benchmark_named("ablation").WITHOUT.values():
        with switch:
            assert np.isfinite(pc.pp.confounded(cells, copy=True).obsm["X_confounded"]).all()


def test_the_verdicts_benchmark_reaches_the_reports_test(benchmark_named, bulk):
    assert benchmark_named("verdicts").is_found(bulk)
