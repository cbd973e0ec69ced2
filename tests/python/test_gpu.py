"""The CUDA path. Without a GPU, scripts/test runs these on a stand-in, which catches tensors on the wrong device."""

import io
import pickle
import warnings

import numpy as np
import pytest
import torch
from helpers import annotated, corrected, error, log_normalised, types

import pyconfounded as pc
from pyconfounded._apply import blocks
from pyconfounded._correction.correction import Correction
from pyconfounded._lasso import optimizers
from pyconfounded._matrix.upload import upload
from pyconfounded._runtime.devices import WORTH_A_GPU, choose_device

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
    model = pc.Confounded(device="cuda").fit(bulk.X, batch=bulk.obs["batch"])
    expected = model.transform(bulk.X, batch=bulk.obs["batch"])

    def holding(most):
        def limited(matrix, rows, *device, **options):
            if len(matrix[rows]) > most:
                raise torch.cuda.OutOfMemoryError("CUDA out of memory")
            return upload(matrix, rows, *device, **options)

        monkeypatch.setattr(blocks, "upload", limited)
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
    matrix, card = np.empty((1, 100)), torch.device("cuda")
    monkeypatch.setattr(torch.cuda, "memory_reserved", torch.cuda.memory_allocated)
    alone, shared = (blocks.block_rows(matrix, card, sparse=False, sharers=sharers) for sharers in (1, 4))
    assert shared == alone // 4


def test_the_card_is_taken_unasked_for_large_jobs_alone():
    assert choose_device(None, WORTH_A_GPU).type == "cuda"
    assert choose_device(None, 40 * 20_000).type == "cpu"
    assert choose_device("cuda", 1).type == "cuda"


def test_a_pickled_estimator_holds_nothing_of_the_card(cells):
    tensors = []

    class Watcher(pickle.Pickler):
        def persistent_id(self, node):
            return tensors.append(node) or len(tensors) if isinstance(node, torch.Tensor) else None

    Watcher(io.BytesIO()).dump(pc.Confounded(device="cuda").fit(cells.X, batch=cells.obs["batch"]))
    assert tensors
    assert not any(tensor.is_cuda for tensor in tensors)


@pytest.mark.parametrize("kind", ["bulk", "cells", "counts"])
def test_a_gpu_gives_the_same_bits_twice_whatever_torch_is_set_to(kind, request, monkeypatch):
    adata = request.getfixturevalue(kind)
    first = corrected(adata, device="cuda")
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    np.testing.assert_array_equal(corrected(adata, device="cuda"), first)


def test_ambient_rna_and_a_confounder_go_as_on_the_cpu(tmp_path):
    rng = np.random.default_rng(0)
    batch, label = np.arange(900) % 3, rng.integers(3, size=900)
    rates = np.exp(types(label, rng, genes=300))
    adata = annotated(log_normalised(rng.poisson(rates + 0.3 * (batch == 1)[:, None] * rates.mean(0))), batch)
    adata.obs["time"] = rng.random(900)
    expected = corrected(adata, remove="time", device="cpu", save_model=tmp_path / "model")
    assert Correction.load(tmp_path / "model").model.parts[0].terms[0].ambient is not None
    np.testing.assert_allclose(corrected(adata, model=tmp_path / "model", device="cuda"), expected, atol=1e-3)


def test_the_published_network_learns_on_a_gpu_as_on_the_cpu(bulk):
    def last_loss(device):
        with warnings.catch_warnings(action="ignore"):  # that it hasn't converged
            model = pc.Confounded(method=pc.Paper(iterations=60), device=device).fit(bulk.X, batch=bulk.obs["batch"])
        return model.losses_["ae_loss"][-20:].mean()

    assert last_loss("cuda") == pytest.approx(last_loss("cpu"), rel=0.02)


def test_the_lasso_grid_on_a_gpu_is_the_cpus(bulk):
    values = (bulk.X - bulk.X.mean(0)) / bulk.X.std(0)
    labels = (values[:, 0] > 0).astype(float)
    on_gpu, on_cpu = (optimizers.fit("torch", values, labels, [0.05], 0, device)[-1] for device in ("cuda", "cpu"))
    assert np.abs(on_cpu.coefficients).max() > 0.5
    np.testing.assert_allclose(on_gpu.coefficients, on_cpu.coefficients, atol=1e-3)


@pytest.mark.parametrize("kind", ["cells", "bulk"])
def test_a_hidden_and_labelled_mapping_on_a_gpu_is_the_cpus(kind, tmp_path):
    adata = pc.datasets.simulate(*((600, 150) if kind == "cells" else (90, 100)), n_batches=3, scale="counts")
    guide = {"labels": "label"} if kind == "cells" else {}
    reference, query = (adata[(adata.obs["batch"] == "batch2") == is_new].copy() for is_new in (False, True))
    pc.pp.confounded(reference, kind=kind, hide=True, save_model=tmp_path / "model", device="cuda", **guide)
    on_gpu, on_cpu = (
        pc.pp.confounded(query, model=tmp_path / "model", device=device, copy=True, **guide)
        for device in ("cuda", "cpu")
    )
    np.testing.assert_allclose(on_gpu.obsm["X_confounded"], on_cpu.obsm["X_confounded"], atol=0.05)
    np.testing.assert_allclose(on_gpu.obs["confounded_support"], on_cpu.obs["confounded_support"], atol=0.05)
