"""`hide=True`: a classifier can't tell the batch, at the cost of redrawn zeros."""

import numpy as np
import pytest
from helpers import corrected, dense, error, forest_auc, log_normalised

import pyconfounded as pc
from pyconfounded._cli import main


def test_hides_the_batch_from_a_forest_and_nears_the_truth():
    adata = pc.datasets.simulate(800, 200, nonlinear=0.4, scale="counts")
    adata.X, truth = log_normalised(adata.X), log_normalised(adata.layers["truth"])
    pc.pp.confounded(adata, hide=True, strength=2)  # 200 genes leave the types too close for the default to trust
    first = adata.obs["batch"] == "batch0"
    assert forest_auc(adata.X, first) > 0.99
    assert 0.35 < forest_auc(adata.layers["confounded"], first) < 0.7
    assert 0.3 < forest_auc(adata.obsm["X_confounded"], first) < 0.7
    cells = adata.obs.groupby(["batch", "label"], observed=True).indices.values()
    before, after, true = (
        np.stack([dense(x)[rows].mean(0) for rows in cells]) for x in (adata.X, adata.layers["confounded"], truth)
    )
    assert error(after, true) < 0.4 * error(before, true)
    told = adata.uns["confounded"]
    assert told["diagnostics"]["auc_before"] > 0.95 > 0.7 > told["diagnostics"]["auc_after"]


def test_real_chemistries_are_hidden(real):
    adata = real("pbmc_3chem")
    pc.pp.confounded(adata, hide=True)
    assert len(adata.uns["confounded"]["losses"]["discriminator"]) > 0
    part = adata[(adata.obs["label"] == "T_CD4") & (adata.obs["batch"] != "3pv1")]
    assert forest_auc(part.X, part.obs["batch"] == "5p") > 0.99
    assert 0.3 < forest_auc(part.layers["confounded"], part.obs["batch"] == "5p") < 0.7


def test_a_genes_detection_ends_between_its_batches():
    cells = pc.datasets.simulate(600, 150, scale="counts")
    cells.X = log_normalised(cells.X)
    fixed, first = corrected(cells, hide=True, strength=2), (cells.obs["batch"] == "batch0").to_numpy()
    rates = np.stack([(dense(cells.X)[rows] > 0).mean(0) for rows in (first, ~first)])
    assert np.abs((fixed > 0).mean(0) - (fixed > 0).mean(0).clip(*np.sort(rates, 0))).max() < 0.05


def test_only_hiding_changes_zeros_and_keeping_them_forbids_it(cells):
    is_zero = dense(cells.X) == 0
    assert (corrected(cells, hide=True)[is_zero] > 0).mean() > 0.01
    np.testing.assert_array_equal(corrected(cells) == 0, is_zero)
    np.testing.assert_array_equal(corrected(cells, hide=True, zeros="keep") == 0, is_zero)


def test_without_an_effect_nothing_is_hidden():
    adata = pc.datasets.simulate(300, 200, linear=0, scale="counts")
    np.testing.assert_array_equal(corrected(adata, hide=True), dense(adata.X))


def test_the_command_and_a_saved_model_hide_as_python_does(cells, tmp_path):
    expected = corrected(cells, hide=True, strength=2)
    given, out, saved = (str(tmp_path / name) for name in ("in.h5ad", "out.h5ad", "model"))
    cells.write_h5ad(given)
    assert main(["correct", given, "-o", out, "--hide", "--strength", "2", "--save-model", saved]) == 0
    np.testing.assert_allclose(dense(pc.read(out).layers["confounded"]), expected, atol=1e-3)
    model = pc.Confounded.load(saved)
    assert (model.hide, model.strength) == (True, 2)
    np.testing.assert_allclose(dense(model.transform(cells.X, batch=cells.obs["batch"])), expected, atol=1e-3)


def test_bulk_data_takes_the_cell_model_with_a_warning(bulk):
    with pytest.warns(UserWarning, match="looks like bulk data"):
        pc.pp.confounded(bulk, hide=True)
    assert bulk.uns["confounded"]["diagnostics"]["composition"] == "different"


def test_bridges_are_refused(bulk):
    bulk.obs["subject"] = bulk.obs.groupby("batch", observed=True).cumcount().astype(str)
    with pytest.raises(ValueError, match="bridge the batches"):
        corrected(bulk, hide=True, replicates="subject")
