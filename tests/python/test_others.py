"""R's methods, against real R, and the scale adjuster."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import corrected, dense, difference, error, log_normalised, slope
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression

import pyconfounded as pc
from pyconfounded import _rbridge


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("combat", "sva::ComBat(x, obs$batch, model.matrix(~label, obs))"),
        ("limma", "limma::removeBatchEffect(x, obs$batch, design = model.matrix(~label, obs))"),
        ("combat_seq", "sva::ComBat_seq(x, obs$batch, obs$label)"),
    ],
)
def test_matches_a_plain_r_script(name, call, bulk, counts, tmp_path):
    adata = counts[:60, :40].copy() if name == "combat_seq" else bulk
    adata.to_df().T.astype(float).to_csv(tmp_path / "x.csv")
    adata.obs.to_csv(tmp_path / "obs.csv")
    script = f"x <- as.matrix(read.csv('x.csv', row.names = 1)); obs <- read.csv('obs.csv'); write.csv({call}, 'y.csv')"
    subprocess.run(["Rscript", "-e", script], cwd=tmp_path, check=True, capture_output=True)
    adata.obs["batch"] = adata.obs["batch"].cat.rename_categories(lambda name: f'{name}"); stop("')
    getattr(pc.pp, name)(adata, "batch", protect="label")
    assert adata.layers[name].dtype == adata.X.dtype
    assert adata.uns[name]["params"]["engine"] == "R"
    gaps = np.abs(dense(adata.layers[name]) - pd.read_csv(tmp_path / "y.csv", index_col=0).T.to_numpy())
    # The order of a factor's levels changes where edgeR's fit stops, which can tip a count.
    assert gaps.max() <= (1 if name == "combat_seq" else 1e-4)
    assert (gaps > 1e-4).mean() < 0.005


@pytest.mark.parametrize("name", ["combat", "limma", "sva", "scale_batches"])
def test_nears_the_truth_despite_odd_genes(name):
    adata = pc.datasets.simulate(90, 200, n_batches=3, linear=1)
    adata.X[:, 0], adata.X[5, 1] = 3, np.nan
    fixed = getattr(pc.pp, name)(adata, protect="label", copy=True).layers[name]
    np.testing.assert_array_equal(np.isnan(fixed), np.isnan(adata.X))
    assert (fixed[:, 0] == 3).all()
    truth, first = adata.layers["truth"][:, 2:], adata.obs["label"] == "type0"
    assert error(fixed[:, 2:], truth) < 0.6 * error(adata.X[:, 2:], truth)
    assert slope(difference(fixed[:, 2:], first), difference(truth, first)) == pytest.approx(1, abs=0.15)


def test_sva_without_protection_warns_and_removes_its_surrogates(bulk):
    with pytest.warns(UserWarning, match="removes the strongest biology"):
        pc.pp.sva(bulk)
    surrogates, _ = _rbridge.call("surrogates", values=bulk.X.astype(float), seed=0)
    expected = bulk.X - LinearRegression().fit(surrogates, bulk.X).predict(surrogates) + bulk.X.mean(0)
    np.testing.assert_allclose(bulk.layers["sva"], expected, atol=1e-4)
    assert not np.allclose(expected, bulk.X, atol=0.1)


def test_scale_adjuster_gives_each_batch_the_whole_range_and_survives_a_lone_sample(bulk):
    bulk.obs["batch"] = ["lone", *bulk.obs["batch"][1:]]
    with pytest.warns(UserWarning, match="one sample"):
        pc.pp.scale_batches(bulk)
    fixed = bulk.layers["scale_batches"]
    np.testing.assert_array_equal(fixed[0], bulk.X[0])
    own = fixed[bulk.obs["batch"] == "batch1"]
    np.testing.assert_allclose([own.min(0), own.max(0)], [bulk.X.min(0), bulk.X.max(0)], rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*spread unevenly")
def test_what_a_linear_model_cannot_do_is_explained(bulk):
    bulk.obs["sick"] = bulk.obs["batch"] == "batch0"
    with pytest.raises(ValueError, match="can't separate"):
        pc.pp.combat(bulk, protect="sick")
    with pytest.raises(ValueError, match="needs counts"):
        pc.pp.combat_seq(bulk)
    with pytest.raises(ValueError, match="R's limma stopped"):
        _rbridge.call("limma", values=bulk.X.astype(float), batch=np.arange(2.0))


def test_a_missing_r_package_is_named_with_its_remedy(bulk, monkeypatch):
    monkeypatch.setitem(_rbridge.PACKAGES, "limma", ["notinstalled"])
    with pytest.raises(ImportError, match=r'BiocManager::install\("notinstalled"\)'):
        pc.pp.limma(bulk)


def test_without_r_scanpys_combat_stands_in(bulk, tmp_path):
    code = """if True:
        import numpy, pyconfounded as pc
        adata = pc.datasets.simulate(90, 120, n_batches=3)
        print(list(pc.tl.compare(adata, protect="label").index))
        numpy.save("combat.npy", adata.layers["combat"])
        pc.pp.limma(adata)"""
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env={"PATH": ""}, capture_output=True, text=True)
    assert run.stdout == "['uncorrected', 'confounded', 'combat', 'scale_batches']\n"
    assert "Using scanpy's ComBat" in run.stderr
    assert "ImportError: This needs R" in run.stderr
    pc.pp.combat(bulk, protect="label")
    np.testing.assert_allclose(np.load(tmp_path / "combat.npy"), bulk.layers["combat"], atol=0.05)


@pytest.mark.filterwarnings("ignore:.*below chance")
def test_real_combat_has_the_published_mse(real):
    adata = real("bladder")
    pc.pp.combat(adata)
    assert np.mean((adata.layers["combat"] - adata.X) ** 2) == pytest.approx(0.0424, abs=5e-5)


def test_real_twin_runs_come_as_close_as_combat_seq_brings_them(real):
    adata = real("mirna_paired")
    adata = adata[np.lexsort((adata.obs["tumour"], adata.obs["batch"]))].copy()
    pc.pp.combat_seq(adata, layer="counts")

    def gap(counts):
        distances = cdist(*np.split(dense(log_normalised(counts)), 2), "sqeuclidean")
        return distances.diagonal().mean() / distances.mean()

    raw, theirs, ours = map(gap, (adata.layers["counts"], adata.layers["combat_seq"], corrected(adata, layer="counts")))
    assert ours < theirs < raw
