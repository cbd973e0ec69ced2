"""The CPU's compiled loops and pieces, against plain torch and numpy."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import corrected

import pyconfounded as pc
from pyconfounded._method.cells import genes
from pyconfounded._numerics import blocks, draws, entries, pieces


def sparse(seed, density):
    generator = torch.Generator().manual_seed(seed)
    shape = torch.randint(1, 60, (2,), generator=generator).tolist()
    return torch.randn(shape, generator=generator) * (torch.rand(shape, generator=generator) < density)


@pytest.mark.parametrize("density", [0, 0.1, 1])
@pytest.mark.parametrize("seed", range(5))
def test_entries(seed, density):
    values = sparse(seed, density)
    at, (rows, columns) = entries.non_zero(values), np.nonzero(values.numpy())
    assert (at.row.tolist(), at.column.tolist()) == (rows.tolist(), columns.tolist())
    assert torch.equal(at.of(values), values[rows, columns])


def test_a_correction_is_the_same_without_the_kernels(cells, monkeypatch):
    model = pc.Confounded().fit(cells.X, batch=cells.obs["batch"])
    compiled = model.transform(cells.X, batch=cells.obs["batch"]).toarray()
    for module in (entries, genes):
        monkeypatch.setattr(module, "kernels_for", lambda _: None)
    assert not np.allclose(compiled, cells.X.toarray())
    np.testing.assert_allclose(model.transform(cells.X, batch=cells.obs["batch"]).toarray(), compiled, atol=1e-3)


def test_a_row_is_the_same_among_any_other_batches():
    adata = pc.datasets.simulate(1200, 150, n_batches=30, scale="counts")
    values, batch = np.log1p(adata.X.toarray() if hasattr(adata.X, "toarray") else adata.X), adata.obs["batch"]
    model = pc.Confounded(composition="different").fit(values, batch=batch)
    whole, some = model.transform(values, batch=batch), np.random.default_rng(0).permutation(1200)[:70]
    assert not np.allclose(whole, values)
    np.testing.assert_allclose(model.transform(values[some], batch=batch.iloc[some]), whole[some], atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_detection_keys_are_the_row_keys_of_the_pattern(seed):
    values = sparse(seed, 0.4).index_fill(1, torch.tensor([0]), torch.nan)
    assert torch.equal(draws.detection_keys(values).int(), draws.row_keys((values > 0).float()).int())


@pytest.mark.parametrize("seed", range(5))
def test_pieces_join_to_the_whole(seed, monkeypatch):
    monkeypatch.setattr(blocks, "PIECE_VALUES", 40)
    monkeypatch.setattr(blocks, "STRIP", (7, 7))
    values = sparse(seed, 1)
    groups = (values[:, 0] > 0).long()
    assert torch.equal(pieces.by_rows(lambda part: part.amax(1), values), values.amax(1))
    assert torch.equal(pieces.by_columns(lambda part, at: (part + values[:, at],), values)[0], 2 * values)
    tiled = pieces.by_tiles(lambda rows, group: (values[rows] + group, torch.full((len(rows),), len(rows))), groups, 3)
    assert torch.equal(tiled[0], values + groups[:, None])
    assert (tiled[1] == 3).all()


def test_bulk_data_is_corrected_without_numba():
    code = "import sys, pyconfounded as pc; pc.pp.confounded(pc.datasets.bladder()); sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_kernels_work_though_their_cache_is_damaged(tmp_path):
    code = "import torch; from pyconfounded._numerics import entries; entries.non_zero(torch.eye(2))"
    cached = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=cached, check=True)
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    assert subprocess.run([sys.executable, "-c", code], env=cached).returncode == 0


def test_torchs_global_settings_change_nothing_and_stay(cells, monkeypatch):
    expected = corrected(cells)
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    with torch.device("meta"):
        np.testing.assert_array_equal(corrected(cells), expected)
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"


def test_the_kernels_work_where_they_cannot_be_kept():
    code = (
        "import torch; from pyconfounded._numerics import entries; print(entries.non_zero(torch.eye(2)).place.tolist())"
    )
    nowhere = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    done = subprocess.run([sys.executable, "-c", code], env=nowhere, capture_output=True, text=True, check=True)
    assert done.stdout == "[0, 3]\n"
