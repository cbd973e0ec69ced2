"""Labels guide the cells' alignment, as far as they are right; and no one cell or idle covariate does."""

import numpy as np
import pandas as pd
import pytest
from helpers import corrected, dense, nearby, sequenced, types

import pyconfounded as pc

CELLS = 900
pytestmark = pytest.mark.filterwarnings("ignore:.*share too little")


@pytest.fixture(scope="module")
def study():
    """One type of three answers its batch in its own way, further than the default would move it."""
    rng, batch, kind = np.random.default_rng(0), np.arange(CELLS) % 2, np.arange(CELLS) // 300
    adata = sequenced(types(kind, rng) + 0.6 * types(batch, rng) * (kind == 0)[:, None], batch, 0.1, rng)
    adata.obs["truth"] = kind.astype(str)
    return adata, batch, kind


def guided(study, given, **options):
    adata = study[0].copy()
    adata.obs["given"] = pd.Categorical(given)
    pc.pp.confounded(adata, labels=None if given[0] == "unused" else "given", output="embedding", **options)
    return adata


def mix(adata, rows):
    batch = (adata.obs["batch"] == "1").to_numpy() * 1.0
    return np.abs(nearby(adata.obsm["X_confounded"], batch) - batch)[rows].mean()


def some(kind, seed=0):
    """A fifth have a label, and a tenth of those one that is drawn by lot."""
    rng = np.random.default_rng(seed)
    return np.where(rng.random(CELLS) < 0.2, np.where(rng.random(CELLS) < 0.1, rng.permutation(kind), kind), None)


def test_a_few_labels_mix_a_split_type_and_label_the_rest(study, tmp_path):
    _, _, kind = study
    given = some(kind.astype(str))
    plain, adata = guided(study, ["unused"] * CELLS), guided(study, given, save_model=tmp_path / "model")
    assert mix(plain, kind == 0) < 0.15
    assert mix(adata, kind == 0) > 0.35
    assert "given_predicted" not in plain.obs
    assert (adata.obs["given_predicted"] == adata.obs["truth"]).mean() > 0.98
    assert adata.obs["given_confidence"].median() > 0.8
    again = pc.pp.confounded(study[0], model=tmp_path / "model", output="embedding", copy=True)
    np.testing.assert_allclose(again.obsm["X_confounded"], adata.obsm["X_confounded"], atol=1e-4)


@pytest.mark.parametrize("how", ["by lot", "finer in one batch", "in one batch alone"])
def test_labels_that_link_nothing_change_little(study, how):
    _, batch, kind = study
    given = {
        "by lot": some(np.random.default_rng(1).permutation(kind).astype(str)),
        "finer in one batch": np.where(batch, kind.astype(str), "cell"),
        "in one batch alone": np.where(batch, kind.astype(str), None),
    }[how]
    plain, moved = (guided(study, own).obsm["X_confounded"] for own in (["unused"] * CELLS, given))
    assert np.std(moved - plain) < 0.1 * np.std(plain)


def test_the_word_unknown_is_no_label(study):
    given = some(study[2].astype(str))
    adata = guided(study, pd.Series(given).fillna("Unknown"))
    assert (adata.obs["given_predicted"].astype(str) == adata.obs["truth"]).mean() > 0.98


def test_a_users_column_is_not_replaced(study):
    adata = study[0].copy()
    adata.obs["truth_predicted"] = "mine"
    with pytest.raises(ValueError, match="your 'truth_predicted'"):
        pc.pp.confounded(adata, labels="truth", output="embedding")


def test_the_report_scores_the_cells_without_a_label(study, tmp_path, monkeypatch):
    monkeypatch.setattr("pyconfounded.tl._report._pictures", lambda *_: {})
    adata = study[0][::3].copy()
    adata.obs["given"] = some(study[2].astype(str))[::3]
    pc.pp.confounded(adata, labels="given")
    table = pc.tl.report(adata, "batch", "truth", path=tmp_path / "r.html", methods="confounded")
    assert table["n_samples"].iloc[0] == adata.obs["given"].isna().sum()


def test_the_fit_stops_where_its_objective_settles(cells):
    objective = pc.pp.confounded(cells, copy=True).uns["confounded"]["losses"]["objective"]
    assert objective[-1] > objective[0]
    assert abs(objective[-1] - objective[-2]) < 0.01


def test_one_wild_value_barely_moves_the_other_cells(cells):
    values = dense(cells.X)
    first, cells.X = corrected(cells), values.copy()
    cells.X[3, values.mean(0).argmax()] = 25
    assert np.std((corrected(cells) - first)[4:]) < 0.25 * np.std(first - values)


def test_removing_what_only_differs_by_type_makes_no_slope(study):
    adata, _, kind = study
    adata = adata.copy()
    adata.obs["mito"] = mito = np.random.default_rng(0).normal(5, 2, CELLS) + 5 * (kind == 1)
    before, after = (
        np.polyfit(mito[kind == 1], x[kind == 1], 1)[0] for x in (dense(adata.X), corrected(adata, remove="mito"))
    )
    assert np.std(after) < 1.2 * np.std(before)
