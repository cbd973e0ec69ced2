"""`Confounded` as a scikit-learn estimator, and its model file."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import dense, error
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline

import pyconfounded as pc
from pyconfounded._apply import job
from pyconfounded._data import sampling


@pytest.mark.parametrize("kind", ["bulk", "cells", "counts"])
def test_a_row_does_not_depend_on_its_company(kind, request, monkeypatch):
    adata = request.getfixturevalue(kind)
    values, batch = adata.X, adata.obs["batch"].to_numpy()
    model = pc.Confounded().fit(values[20:], batch=batch[20:])
    whole = dense(model.transform(values, batch=batch))
    monkeypatch.setattr(job, "block_rows", lambda *_, **__: 7)
    order = np.random.default_rng(0).permutation(adata.n_obs)
    for rows in (order, order[:33], [0], [50], np.flatnonzero(batch == "batch1")):
        np.testing.assert_allclose(dense(model.transform(values[rows], batch=batch[rows])), whole[rows], rtol=1e-5)


def test_a_bounded_sample_covers_a_small_batch(monkeypatch):
    adata = pc.datasets.simulate(3000, 100, n_batches=3)
    adata = adata[(adata.obs["batch"] != "batch2") | (np.arange(3000) < 120)]
    monkeypatch.setattr(sampling, "FIT_ROWS", 280)
    monkeypatch.setattr(sampling, "BULK_VALUES", 280)
    model = pc.Confounded()
    fixed = model.fit_transform(adata.X, batch=adata.obs["batch"])
    fitted = model.diagnostics_["batches"].set_index("batch")["fitted_samples"]
    assert fitted.sum() <= 280
    assert fitted["batch2"] == (adata.obs["batch"] == "batch2").sum()
    assert error(fixed, adata.layers["truth"]) < 0.1 * error(adata.X, adata.layers["truth"])


def test_genes_match_by_name(bulk):
    frame, batch = bulk.to_df(), bulk.obs["batch"]
    model = pc.Confounded().fit(frame, batch=batch)
    expected, shuffled = model.transform(frame, batch=batch), frame.sample(frac=1, axis=1, random_state=0)
    pd.testing.assert_frame_equal(model.transform(shuffled, batch=batch), expected[shuffled.columns])
    with pytest.raises(ValueError, match="lacks the genes 'gene3'"):
        model.transform(frame.drop(columns="gene3"), batch=batch)
    with pytest.raises(ValueError, match="not fitted on the genes 'other'"):
        model.transform(frame.assign(other=1.0), batch=batch)
    with pytest.raises(ValueError, match="fitted on 120 genes"):
        model.transform(bulk.X[:, 1:], batch=batch)


def test_misuse_is_explained(bulk):
    with pytest.raises(NotFittedError):
        pc.Confounded().transform(bulk.X, batch=bulk.obs["batch"])
    with pytest.raises(TypeError, match="batch="):
        pc.Confounded().fit(bulk.X, bulk.obs["batch"])
    with pytest.raises(ValueError, match="90 values for 120 samples"):
        pc.Confounded().fit(bulk.X.T, batch=bulk.obs["batch"])
    model = pc.Confounded().fit(bulk.X, batch=bulk.obs["batch"], protect=bulk.obs["label"])
    with pytest.raises(ValueError, match="`protect` values for 'label'"):
        model.transform(bulk.X, batch=bulk.obs["batch"])
    with pytest.raises(ValueError, match="not seen 'new' in 'label'"):
        model.transform(bulk.X, batch=bulk.obs["batch"], protect=["new"] * 90)


def confounded_noise(seed):
    rng = np.random.default_rng(seed)
    site, label = np.repeat([0, 1], 60), np.repeat([0, 1, 0, 1], [50, 10, 10, 50])
    values = rng.normal(size=(120, 200)) + np.outer(site, rng.normal(size=200))
    return pd.DataFrame(values).rename(columns=str).assign(site=site), label


def test_correcting_inside_folds_invents_no_signal():
    pipeline = make_pipeline(pc.Confounded(batch_key="site"), LogisticRegression())
    folds, raw, fixed = StratifiedKFold(3, shuffle=True, random_state=0), [], []
    for frame, label in map(confounded_noise, range(8)):
        raw.append(cross_val_score(pipeline[-1], frame.drop(columns="site"), label, cv=folds, scoring="roc_auc").mean())
        fixed.append(
            roc_auc_score(label, cross_val_predict(pipeline, frame, label, cv=folds, method="predict_proba")[:, 1])
        )
    assert np.mean(raw) > 0.78
    assert 0.43 < np.mean(fixed) < 0.57


def test_scorers_cloning_and_pickling():
    frame, label = confounded_noise(0)
    model = pc.Confounded(batch_key="site").set_output(transform="pandas")
    scores = cross_val_score(make_pipeline(model, LogisticRegression()), frame, label, cv=2, scoring="neg_log_loss")
    assert (scores < 0).all()
    fixed = clone(model).fit_transform(frame)
    assert list(fixed) == list(frame)[:-1]
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(model.fit(frame))).transform(frame), fixed)


@pytest.fixture
def saved(cells, tmp_path):
    model = pc.Confounded().fit(cells.X, batch=cells.obs["batch"])
    model.save(tmp_path / "model")
    return model, tmp_path / "model"


def test_loading_gives_the_same_output(cells, saved):
    model, path = saved
    outputs = [dense(each.transform(cells.X, batch=cells.obs["batch"])) for each in (model, pc.Confounded.load(path))]
    np.testing.assert_array_equal(*outputs)


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[:-9],
        lambda b: b[:-9] + b"x" * 9,
        lambda b: b.replace(b"batch1", b"batch7"),
        pickle.dumps,
    ],
)
def test_a_damaged_file_is_refused(saved, damage):
    _, path = saved
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match="damaged"):
        pc.Confounded.load(path)


def test_a_newer_format_asks_for_an_upgrade(saved, tmp_path):
    with safe_open(saved[1], "pt") as file:
        save_file(load_file(saved[1]), tmp_path / "newer", file.metadata() | {"version": "99"})
    with pytest.raises(ValueError, match="Upgrade"):
        pc.Confounded.load(tmp_path / "newer")


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    model, path = saved
    before = path.read_bytes()

    def fail(scratch, _data):
        scratch.write_text("half")
        raise OSError("disk full")

    monkeypatch.setattr(Path, "write_bytes", fail)
    with pytest.raises(OSError, match="disk full"):
        model.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
