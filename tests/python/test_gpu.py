"""The CUDA path. Without a GPU, scripts/test runs these on a stand-in, which catches tensors on the wrong device."""

import numpy as np
import pytest
import torch
from helpers import corrected, error

import pyconfounded as pc
from pyconfounded._apply import blocks
from pyconfounded._core.devices import choose_device

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def test_a_gpu_model_corrects_and_loads_on_a_cpu(tmp_path):
    adata = pc.datasets.simulate(600, 200)
    fixed = corrected(adata, device="cuda", save_model=tmp_path / "model")
    assert error(fixed, adata.layers["truth"]) < 0.05
    model = pc.Confounded.load(tmp_path / "model", device="cpu")
    np.testing.assert_allclose(model.transform(adata.X, batch=adata.obs["batch"]), fixed, atol=1e-2)


def test_sparse_blocks_on_a_gpu_match_the_cpu(cells, tmp_path, monkeypatch):
    expected = corrected(cells, device="cpu", save_model=tmp_path / "model")
    monkeypatch.setattr("pyconfounded._numerics.blocks.GPU_VALUES", 50 * cells.n_vars)
    fixed = pc.Confounded.load(tmp_path / "model", device="cuda").transform(cells.X, batch=cells.obs["batch"])
    assert np.isclose(fixed.toarray(), expected, atol=1e-2).mean() > 0.999  # rounding can tip a value to zero


@pytest.mark.parametrize("hide", [False, True])
def test_a_fit_on_a_gpu_is_the_cpus(cells, hide):
    on_gpu, on_cpu = (corrected(cells.copy(), device=device, hide=hide) for device in ("cuda", "cpu"))
    assert np.linalg.norm(on_gpu - on_cpu) < 0.1 * np.linalg.norm(on_cpu - cells.X.toarray())


def test_a_full_gpu_gets_smaller_blocks_or_one_line(bulk, monkeypatch):
    model, upload = pc.Confounded(device="cuda").fit(bulk.X, batch=bulk.obs["batch"]), blocks._upload
    expected = model.transform(bulk.X, batch=bulk.obs["batch"])

    def holding(most):
        def limited(matrix, rows, device):
            if len(rows) > most:
                raise torch.cuda.OutOfMemoryError("CUDA out of memory")
            return upload(matrix, rows, device)

        monkeypatch.setattr(blocks, "_upload", limited)
        return model.transform(bulk.X, batch=bulk.obs["batch"])

    np.testing.assert_allclose(holding(25), expected, atol=1e-4)
    with pytest.raises(MemoryError, match=r'too little free memory.*device="cpu"'):
        holding(0)


def test_a_card_that_cannot_be_used_gives_way_to_the_cpu(monkeypatch):
    def unsupported(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nfor execution on the device")

    monkeypatch.setattr(torch, "ones", unsupported)
    with pytest.warns(UserWarning, match="no kernel image.*so the CPU is"):
        assert choose_device(None).type == "cpu"
    with pytest.raises(ValueError, match='Give device="cpu"'):
        choose_device("cuda")


def test_jobs_share_a_gpus_memory(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2**30, 2**30))
    alone, shared = (blocks.block_rows(100, torch.device("cuda"), sharers) for sharers in (1, 4))
    assert shared == alone // 4
