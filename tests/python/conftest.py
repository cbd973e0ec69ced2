from pathlib import Path

import anndata as ad
import matplotlib
import pytest
from helpers import log_normalised

import pyconfounded as pc

matplotlib.use("agg")
DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


@pytest.fixture
def data_folder():
    if not DATA.is_dir():
        pytest.skip("the real data sets are not beside the checkout, in ../shared/data")
    return DATA


@pytest.fixture
def real(data_folder):
    return lambda name: ad.read_h5ad(data_folder / "sets" / f"{name}.h5ad")


@pytest.fixture
def bulk():
    return pc.datasets.simulate(90, 120, n_batches=3)


@pytest.fixture
def counts():
    return pc.datasets.simulate(240, 150, scale="counts")


@pytest.fixture
def cells(counts):
    counts.X = log_normalised(counts.X)
    return counts
