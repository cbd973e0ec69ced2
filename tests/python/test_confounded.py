"""The main call: what it writes, and what it tells the user."""

import random
import subprocess
import sys

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from helpers import corrected, dense, error
from sklearn.decomposition import PCA

import pyconfounded as pc


def test_import_does_not_load_torch():
    code = "import sys, pyconfounded as pc; pc.pp.confounded; pc.datasets.bladder(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csc_matrix, sp.csr_array])
def test_sparse_gives_sparse_with_the_values_of_dense(cells, kind):
    before = dense(cells.X)
    cells.X = kind(cells.X)
    assert pc.pp.confounded(cells) is None
    fixed = cells.layers["confounded"]
    assert type(fixed) is kind
    assert fixed.data.min() > 0
    assert fixed.nnz == cells.X.nnz
    np.testing.assert_array_equal(dense(cells.X), before)
    np.testing.assert_array_equal(dense(fixed), corrected(ad.AnnData(before, cells.obs)))


@pytest.mark.filterwarnings("ignore:.*[Zz]arr")
@pytest.mark.parametrize("form", ["h5ad", "zarr"])
def test_result_survives_writing(cells, tmp_path, form):
    cells.obs["batch"] = cells.obs["batch"].cat.rename_categories(["run 1/2", "é"])
    pc.pp.confounded(cells, protect="label", reference="é", mask_var=np.arange(cells.n_vars) < 100)
    getattr(cells, f"write_{form}")(tmp_path / f"out.{form}")
    back = getattr(ad, f"read_{form}")(tmp_path / f"out.{form}")
    np.testing.assert_array_equal(dense(back.layers["confounded"]), dense(cells.layers["confounded"]))
    np.testing.assert_array_equal(back.obsm["X_confounded"], cells.obsm["X_confounded"])
    assert list(back.uns["confounded"]["diagnostics"]["batches"]["batch"].sort_values()) == ["run 1/2", "é"]
    assert back.uns["confounded"]["params"]["reference"] == "é"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("size", [40, 500])
def test_recovers_the_truth_under_unequal_composition(seed, size):
    adata = pc.datasets.simulate(size, 300, imbalance=0.6, nonlinear=0.1, random_state=seed)
    centred = adata.to_df().groupby(adata.obs["batch"], observed=True).transform(lambda gene: gene - gene.mean())
    truth = adata.layers["truth"]
    assert error(corrected(adata), truth) < 0.6 * min(error(adata.X, truth), error(centred, truth))


@pytest.mark.parametrize(("scale", "imbalance"), [("log", 0.7), ("counts", 0), ("counts", 0.7)])
def test_composition_alone_is_left_exactly_as_it_is(scale, imbalance, caplog):
    adata = pc.datasets.simulate(300, 200, linear=0, imbalance=imbalance, scale=scale)
    np.testing.assert_array_equal(corrected(adata), dense(adata.X))
    assert "Found no clear effect" in caplog.text


def test_a_difference_in_spread_alone_is_mostly_corrected():
    rng = np.random.default_rng(0)
    batch = np.arange(200) % 2
    values = rng.normal(size=(200, 100)) * (1 + batch[:, None])
    fixed = pc.Confounded().fit_transform(values, batch=batch)
    assert 0.95 < fixed[batch == 1].std() / fixed[batch == 0].std() < 1.3  # from 2; clusters keep a part of it


@pytest.mark.parametrize("hide", [False, True])
def test_diagnostics_are_those_of_the_output(cells, hide, caplog):
    pc.pp.confounded(cells, hide=hide)
    told, raw, fixed = cells.uns["confounded"]["diagnostics"], dense(cells.X), dense(cells.layers["confounded"])
    assert told["moved"] == pytest.approx(np.mean((fixed - raw) ** 2) / raw.var(0).mean(), rel=1e-3)
    assert told["zeros_filled"] == pytest.approx((fixed[raw == 0] != 0).mean())
    assert told["values_zeroed"] == pytest.approx((fixed[raw != 0] == 0).mean())
    assert "biology too, unless it is protected" in caplog.text


def test_seed_decides_the_output_and_global_random_state_is_untouched():
    adata = pc.datasets.simulate(400, 80, scale="counts")

    def states():
        return random.getstate(), np.random.get_state()[1].tobytes(), torch.get_rng_state().tolist()  # noqa: NPY002

    before = states()
    first, again, other = (corrected(adata, random_state=seed) for seed in (1, 1, 2))
    assert states() == before
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


def test_embedding_alone_is_the_same_embedding(cells):
    both, alone = (pc.pp.confounded(cells, output=output, copy=True) for output in ("both", "embedding"))
    np.testing.assert_array_equal(alone.obsm["X_confounded"], both.obsm["X_confounded"])
    assert "confounded" not in alone.layers
    assert not cells.uns


def test_layer_key_and_saved_model(bulk, tmp_path):
    expected = corrected(bulk)
    bulk.layers["log"], bulk.X = bulk.X, None
    pc.pp.confounded(bulk, layer="log", key_added="fixed", save_model=tmp_path / "model")
    np.testing.assert_array_equal(bulk.layers["fixed"], expected)
    model = pc.Confounded.load(tmp_path / "model")
    np.testing.assert_array_equal(model.transform(bulk.layers["log"], batch=bulk.obs["batch"]), expected)
    np.testing.assert_array_equal(model.transform(pd.concat([bulk.to_df("log"), bulk.obs["batch"]], axis=1)), expected)


def test_mask_var_defines_the_embedding_and_every_gene_is_corrected(bulk):
    bulk.var["variable"] = np.arange(bulk.n_vars) < 60
    masked = pc.pp.confounded(bulk, mask_var="variable", copy=True)
    leading = PCA(2).fit_transform(masked.layers["confounded"][:, :60])
    np.testing.assert_allclose(np.abs(masked.obsm["X_confounded"][:, :2]), np.abs(leading), atol=1e-2)
    truth = bulk.layers["truth"][:, 60:]
    assert error(masked.layers["confounded"][:, 60:], truth) < error(bulk.X[:, 60:], truth) / 4
