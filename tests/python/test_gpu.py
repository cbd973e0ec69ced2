"""The CUDA path. Without a GPU, scripts/test runs these on a stand-in, which catches tensors on the wrong device."""

import numpy as np
import pytest
import torch
from helpers import corrected, error

import pyconfounded as pc

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def test_a_gpu_model_corrects_and_loads_on_a_cpu(tmp_path):
    adata = pc.datasets.simulate(600, 200)
    fixed = corrected(adata, device="cuda", save_model=tmp_path / "model")
    assert error(fixed, adata.layers["truth"]) < 0.05
    model = pc.Confounded.load(tmp_path / "model", device="cpu")
    np.testing.assert_allclose(model.transform(adata.X, batch=adata.obs["batch"]), fixed, atol=1e-2)


def test_sparse_blocks_on_a_gpu_match_the_cpu(cells, tmp_path, monkeypatch):
    expected = corrected(cells, device="cpu", save_model=tmp_path / "model")
    monkeypatch.setattr("pyconfounded._apply.blocks.GPU_BLOCK_VALUES", 50 * cells.n_vars)
    fixed = pc.Confounded.load(tmp_path / "model", device="cuda").transform(cells.X, batch=cells.obs["batch"])
    assert np.isclose(fixed.toarray(), expected, atol=1e-2).mean() > 0.999  # rounding can tip a value to zero
