"""Inputs that break other tools."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse as sp
from helpers import corrected, dense

import pyconfounded as pc
from pyconfounded._method import fit


@pytest.fixture
def refused(monkeypatch):
    """Assert an error before any training, which leaves the AnnData as it was."""

    def check(adata, message, *args, kind=ValueError, **options):
        monkeypatch.setattr(fit, "fit", lambda *_, **__: pytest.fail("training began"))
        before = adata.copy()
        with pytest.raises(kind, match=message):
            pc.pp.confounded(adata, *args, **options)
        assert repr(adata) == repr(before)
        np.testing.assert_array_equal(dense(adata.X), dense(before.X))
        pd.testing.assert_frame_equal(adata.obs, before.obs)

    return check


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_key": "Btach"}, "no obs column 'Btach'. Did you mean 'batch'"),
        ({"batch_key": []}, "at least one"),
        ({"protect": "lable"}, "Did you mean 'label'"),
        ({"protect": "batch"}, "named twice"),
        ({"remove": "label"}, "takes numbers"),
        ({"layer": "truht"}, "Did you mean 'truth'"),
        ({"layer": "truth", "key_added": "truth"}, "not that of the input layer"),
        ({"reference": "batch9"}, "no batch in 'batch' called 'batch9'"),
        ({"scale": "counts"}, "has fractions"),
        ({"scale": "logs"}, "Did you mean 'log'"),
        ({"output": "genes"}, "no output 'genes'"),
        ({"method": "magic"}, "no method 'magic'"),
        ({"mask_var": [1, 2]}, "a boolean for each"),
        ({"composition": "equal"}, "no composition 'equal'"),
        ({"zeros": "kept"}, "Did you mean 'keep'"),
        ({"skip_genes": ["gene1", "Gene2"]}, "Did you mean 'gene2'"),
        ({"skip_genes": [1, 2]}, "a boolean for each"),
        ({"n_comps": 90}, "from 1 to 89"),
        ({"use_rep": "X_pca"}, "no embedding 'X_pca'"),
        ({"use_rep": "X_pca", "layer": "truth"}, "leave out `layer`"),
        ({"model": "any", "reference": "batch0"}, "leave out `reference`"),
        ({"device": "cuda:99"}, "no device"),
    ],
)
def test_bad_options(bulk, refused, options, message):
    refused(bulk, message, **options)


def test_unwritable_model_path(bulk, refused, tmp_path):
    refused(bulk, "no folder", kind=FileNotFoundError, save_model=tmp_path / "none" / "model")


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_matrix])
def test_infinity(bulk, refused, kind):
    bulk.X[:3, 0] = -np.inf
    bulk.X = kind(bulk.X)
    refused(bulk, r"3 infinite values.*log\(0\)")


@pytest.mark.parametrize("blank", [None, np.nan, "", " "])
def test_missing_label(bulk, refused, blank):
    bulk.obs["sex"] = [blank, blank, *bulk.obs["label"][2:]]
    refused(bulk, "'sex' is missing for 2 of 90", protect="sex")
    bulk.obs["run"] = blank
    refused(bulk, "'run' is missing for 90 of 90", "run")


def test_one_batch_and_sample_ids(bulk, refused):
    refused(bulk[bulk.obs["batch"] == "batch0"].copy(), "one batch only")
    bulk.obs["id"] = bulk.obs_names
    refused(bulk, "looks like sample ids", "id")


def test_each_protected_group_is_one_batch(bulk, refused):
    bulk.obs["disease"] = bulk.obs["batch"].cat.rename_categories(["flu", "gout", "none"])
    refused(bulk, r"(?s)can't be told apart.*gout.*batch1 .*30", protect="disease")


def test_result_too_large_for_memory(bulk, refused, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    refused(bulk, "needs .* GiB.*stream", kind=MemoryError)


def test_a_batch_of_one_is_named_and_shrunk_hard():
    adata = pc.datasets.simulate(91, 120, n_batches=3, linear=0.25)
    adata.obs["batch"] = ["lone", *adata.obs["batch"][1:]]
    adata.X[0] = adata.layers["truth"][0]
    with pytest.warns(UserWarning, match="one sample.*'lone'"):
        fixed = corrected(adata)
    kin = adata.X[adata.obs["label"] == adata.obs["label"].iloc[0]].mean(0)
    assert np.isfinite(fixed).all()
    assert np.linalg.norm(fixed[0] - adata.X[0]) < 0.5 * np.linalg.norm(adata.X[0] - kin)


@pytest.mark.parametrize("kind", ["bulk", "cells", "counts"])
def test_degenerate_genes(kind, request):
    adata = request.getfixturevalue(kind)
    adata.X = dense(adata.X)
    adata.X[:, 0], adata.X[:, 1], adata.X[1:, 3] = 0, 5, 0
    adata.X[adata.obs["batch"] != "batch0", 2] = 0
    fixed = corrected(adata)
    assert np.isfinite(fixed).all()
    assert fixed[:, :4].max() <= 2 * adata.X[:, :4].max()
    np.testing.assert_array_equal(fixed[:, :2], adata.X[:, :2])


@pytest.mark.parametrize("names", [[2, 1], [0.5, 1.0], [True, False], ["a/b c", "é"], ["NA", "None"]])
def test_any_labels_give_the_same_result(cells, names):
    expected = corrected(cells, reference="batch1")
    cells.obs["batch"] = cells.obs["batch"].cat.rename_categories(names)
    np.testing.assert_array_equal(corrected(cells, reference=names[1]), expected)


@pytest.mark.filterwarnings("ignore:.*names are not unique")
def test_unused_categories_and_duplicate_names(bulk):
    expected = corrected(bulk)
    bulk.obs["batch"] = bulk.obs["batch"].cat.set_categories(["unused", "batch2", "batch1", "batch0"])
    bulk.obs_names, bulk.var_names = ["same"] * bulk.n_obs, ["same"] * bulk.n_vars
    np.testing.assert_array_equal(corrected(bulk), expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(40))
def test_odd_small_matrices_give_finite_output_of_their_kind(seed):
    rng = np.random.default_rng(seed)
    samples, genes = rng.choice([4, 5, 9, 30]), rng.choice([1, 2, 5, 40])
    batch = np.arange(samples) % rng.integers(2, max(3, samples // 3))
    values = rng.normal(size=(samples, genes)) * rng.choice([0, 1, 1]) + rng.choice([0, 4]) * batch[:, None] % 7
    values = [values, values * 1e6, values * 1e-6, np.exp(values), np.exp(values).round(), values.clip(0)][seed % 6]
    values = np.where(rng.random(values.shape) < rng.choice([0, 0.3]), np.nan, values)
    model = pc.Confounded()
    fixed = model.fit_transform(values, batch=batch)
    np.testing.assert_array_equal(np.isfinite(fixed), np.isfinite(values))
    assert (values < 0).any() or not (fixed < 0).any()
    if model.scale_ == "counts" and seed % 6 != 3:  # those are fractional, as salmon's are
        np.testing.assert_array_equal(fixed, fixed.round())
