"""On disk, in dask and on a cluster, a correction is the one in memory."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import pairwise

import anndata as ad
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from dask import config
from distributed import Client, LocalCluster, get_task_stream
from helpers import dense

import pyconfounded as pc
from pyconfounded._anndata.inputs import design_of
from pyconfounded._apply import dask, job
from pyconfounded._cli import main
from pyconfounded._correction.correction import Correction
from pyconfounded._correction.data import Data
from pyconfounded._data import sampling
from pyconfounded._io import stores
from pyconfounded._io.stores import open_matrix
from pyconfounded._matrix import lazy
from pyconfounded._numerics import blocks

pytestmark = pytest.mark.filterwarnings("ignore:.*[Zz]arr")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "STREAM_VALUES", 4000)
    monkeypatch.setattr(stores, "CHUNK_VALUES", 1024)
    monkeypatch.setattr(sampling, "FIT_ROWS", 160)
    monkeypatch.setattr(sampling, "CELLS_PER_BATCH", 80)


@pytest.fixture(params=["sparse", "dense"])
def atlas(cells, request):
    """Sorted by batch, so that the first blocks alone would miss one."""
    cells = cells[cells.obs["batch"].argsort()].copy()
    cells.X = cells.X.toarray() if request.param == "dense" else cells.X
    cells.raw, cells.obsm["old"], cells.uns["note"] = cells, np.ones((cells.n_obs, 2)), "kept"
    return cells


def stored(adata, path):
    adata.write_zarr(path) if path.suffix == ".zarr" else adata.write_h5ad(path, compression="gzip")
    return path


def assert_same(result, expected):
    assert sp.issparse(result.layers["confounded"]) == sp.issparse(expected.X)
    np.testing.assert_allclose(dense(result.layers["confounded"]), dense(expected.layers["confounded"]), atol=5e-4)
    np.testing.assert_allclose(result.obsm["X_confounded"], expected.obsm["X_confounded"], atol=1e-4)
    np.testing.assert_allclose(result.obs["confounded_support"], expected.obs["confounded_support"], atol=1e-4)
    np.testing.assert_allclose(result.var["confounded_change"], expected.var["confounded_change"], atol=1e-3)


@pytest.mark.parametrize("source", ["in.h5ad", "in.zarr"])
@pytest.mark.parametrize("target", ["out.h5ad", "out.zarr"])
def test_file_to_file(atlas, source, target, tmp_path):
    stored(atlas[:5].copy(), tmp_path / target)  # an older result is replaced
    assert main(["correct", str(stored(atlas, tmp_path / source)), "-o", str(tmp_path / target)]) == 0
    result = pc.read(tmp_path / target)
    assert_same(result, pc.pp.confounded(atlas, copy=True))
    for kept, given in ((result.X, atlas.X), (result.raw.X, atlas.X), (result.layers["truth"], atlas.layers["truth"])):
        np.testing.assert_array_equal(dense(kept), dense(given))
    assert result.obs.drop(columns="confounded_support").equals(atlas.obs)
    assert (result.uns["note"], result.obsm["old"].shape) == ("kept", (240, 2))
    assert list(result.uns["confounded"]["diagnostics"]["batches"]["fitted_samples"]) == [80, 80]


@pytest.mark.parametrize("seed", range(4))
def test_packed_blocks_of_any_size_read_back_exactly(seed, tmp_path):
    rng = np.random.default_rng(seed)
    values = sp.random(1500, 40, 0.2, "csr", random_state=seed, dtype=[np.float32, np.float64][seed % 2])
    source = ad.read_h5ad(stored(ad.AnnData(values), tmp_path / "in.h5ad"), "r")
    ends = [0, *np.sort(rng.integers(1500, size=seed**2)), 1500]
    with stores.writing(tmp_path / "out.h5ad", source.X) as writer:
        writer.copy(source, None)
        writer.put_frame("obs", source.obs)
        writer.put_frame("var", source.var)
        for start, end in pairwise(ends):
            writer.append("layers/copy", values.shape, values[start:end])
    assert (ad.read_h5ad(tmp_path / "out.h5ad").layers["copy"] != values).nnz == 0


def test_threads_change_nothing_and_torch_keeps_its_number(atlas, monkeypatch, request):
    model = pc.Confounded().fit(atlas.X, batch=atlas.obs["batch"])
    expected = model.transform(atlas.X, batch=atlas.obs["batch"])
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    monkeypatch.setattr(job, "block_rows", lambda *_, **__: 17)
    np.testing.assert_allclose(dense(model.transform(atlas.X, batch=atlas.obs["batch"])), dense(expected), atol=5e-4)
    with ThreadPoolExecutor(1) as later:
        assert (torch.get_num_threads(), later.submit(torch.get_num_threads).result()) == (3, 3)


@pytest.mark.parametrize("composition", ["same", "different"])
def test_a_fit_is_the_same_on_any_number_of_threads(atlas, composition, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.append(dense(pc.Confounded(composition=composition).fit_transform(atlas.X, batch=atlas.obs["batch"])))
    np.testing.assert_array_equal(*results)
    assert not np.allclose(results[0], dense(atlas.X))


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_scattered_rows_are_read_from_a_file(cells, compression, tmp_path):
    cells.write_h5ad(path := tmp_path / "in.h5ad", compression=compression)
    rows = np.random.default_rng(0).integers(cells.n_obs, size=40)
    assert (lazy.Lazy(open_matrix(path, None))[rows] != cells.X[rows]).nnz == 0


def test_anndatas_own_backed_mode(atlas, tmp_path):
    backed, expected = ad.read_h5ad(stored(atlas, tmp_path / "in.h5ad"), "r"), pc.pp.confounded(atlas, copy=True)
    with pytest.raises(ValueError, match="would overwrite"):
        pc.pp.confounded(backed, out=tmp_path / "in.h5ad")
    pc.pp.confounded(backed, out=tmp_path / "out.h5ad", output="embedding")
    np.testing.assert_allclose(
        pc.read(tmp_path / "out.h5ad").obsm["X_confounded"], expected.obsm["X_confounded"], atol=1e-4
    )
    pc.pp.confounded(backed)
    assert_same(backed, expected)


def test_dask_stays_lazy(atlas, tmp_path):
    expected, reads = pc.pp.confounded(atlas, copy=True, save_model=tmp_path / "model"), []
    atlas.X = da.from_array(atlas.X, chunks=(70, 100), asarray=False)
    watched = atlas.X.map_blocks(lambda block: reads.append(1) or block, meta=atlas.X._meta)
    fixed = pc.Confounded.load(tmp_path / "model").transform(watched, batch=atlas.obs["batch"])
    assert not reads
    np.testing.assert_allclose(dense(fixed.compute()), dense(expected.layers["confounded"]), atol=5e-4)
    pc.pp.confounded(atlas, out=tmp_path / "out.zarr")
    assert_same(pc.read(tmp_path / "out.zarr"), expected)
    pc.pp.confounded(atlas)
    assert isinstance(atlas.layers["confounded"], da.Array)
    assert_same(pc.read(stored(atlas, tmp_path / "lazy.zarr")), expected)


def test_a_bad_value_late_in_the_file_leaves_no_output(bulk, tmp_path, capsys):
    pc.pp.confounded(bulk, save_model=tmp_path / "model")
    bulk.X[-1, 0] = np.inf
    assert main(["apply", str(tmp_path / "model"), str(stored(bulk, tmp_path / "in.h5ad"))]) == 1
    assert "1 infinite" in capsys.readouterr().err
    assert {path.name for path in tmp_path.iterdir()} == {"model", "in.h5ad"}


def test_the_longest_file_name_can_be_written(bulk, tmp_path):
    path = tmp_path / "out.h5ad".rjust(os.pathconf(tmp_path, "PC_NAME_MAX"), "x")
    pc.pp.confounded(bulk, out=path)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.filterwarnings("ignore")
def test_a_cluster_survives_a_killed_worker(cells, tmp_path, capsys):
    path = stored(cells, tmp_path / "in.zarr")
    pc.pp.confounded(cells, save_model=tmp_path / "model")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**options) as cluster, Client(cluster) as client, ExitStack() as stack:
        words = [
            "apply",
            tmp_path / "model",
            path,
            "-o",
            tmp_path / "out.zarr",
            "--scheduler",
            cluster.scheduler_address,
        ]
        with config.set({"distributed.admin.large-graph-warning-threshold": "50 kB"}):  # less than this model
            assert main(list(map(str, words))) == 0
        assert "large graph" not in capsys.readouterr().err
        assert_same(pc.read(tmp_path / "out.zarr"), cells)

        with get_task_stream(client) as tasks:
            assert main(list(map(str, ["correct", *words[2:]]))) == 0
        blocks = len(lazy.stream_blocks(cells.X))
        assert sum(task["key"].startswith("_read_and_run") for task in tasks.data) == 2 * blocks  # fit, then output
        assert_same(pc.read(tmp_path / "out.zarr"), cells)

        model, source = Correction.load(tmp_path / "model"), partial(open_matrix, path, None)
        data = Data(lazy.Lazy(source()), None, design_of(cells, "batch"))
        stack.enter_context(dask.on_cluster(cluster.scheduler_address, None, source))
        blocks = model.job(data, "cpu").stream()
        first = next(blocks)
        time.sleep(0.5)  # lets the workers hold finished blocks
        busiest = max(client.has_what().items(), key=lambda held: len(held[1]))[0]
        os.kill(client.run(os.getpid)[busiest], signal.SIGKILL)
        fixed = sp.vstack([block.genes for block in [first, *blocks]])
    np.testing.assert_allclose(dense(fixed), dense(cells.layers["confounded"]), atol=5e-4)
