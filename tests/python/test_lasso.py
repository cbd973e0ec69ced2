"""The study of LASSO optimizers."""

import json
import shutil
from pathlib import Path

import anndata as ad
import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn.metrics import roc_auc_score

import pyconfounded as pc
from pyconfounded._cli import main
from pyconfounded._lasso import fold, optimizers, targets
from pyconfounded._lasso.combat import Combat

QUICK = {"penalties": [1, 0.03, 1e-4], "n_folds": 3, "n_repeats": 1, "n_jobs": 1}


def cohort(seed=0, size=240):
    """The label follows g0 - g1."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(size, 20))
    obs = pd.DataFrame(
        {"y": values[:, 0] - values[:, 1] + rng.normal(0, 0.7, size) > 0.8, "type": list("abc") * (size // 3)}
    )
    return ad.AnnData(values * 3 + 10, obs.rename(index=str), pd.DataFrame(index=[f"g{at}" for at in range(20)]))


def test_liblinear_and_glmnet_agree_with_matched_settings():
    adata, penalties = cohort(), np.array([0.1, 0.03, 0.003])
    values, truth = (adata.X - 10) / 3, adata.obs["y"].to_numpy(float)
    ours = optimizers.liblinear(values, truth, penalties, 0, intercept_scaling=1e3, tol=1e-9, max_iter=100_000)
    for first, second in zip(ours, optimizers.glmnet(values, truth, penalties, 1e-12), strict=True):
        assert np.abs(first.coefficients).max() > 0.3
        np.testing.assert_allclose(first.coefficients, second.coefficients, atol=1e-3)
        assert first.intercept == pytest.approx(second.intercept, abs=1e-3)


def test_every_optimizer_is_on_one_scale_and_the_holdout_chooses():
    results = pc.tl.lasso_study(cohort(), "y", stratify_key="type", optimizers=optimizers.OPTIMIZERS, **QUICK)
    assert len(results) == 8 * 3 * 3
    own = results[results["optimizer"] == "liblinear"]
    np.testing.assert_allclose(own["penalty"], 1 / (own["n_train"] * own["native"]))
    middle = results[results["step"] == 1].assign(objective=lambda rows: rows["log_loss"] + rows["l1_term"])
    objective = middle.groupby("optimizer")["objective"].mean()
    np.testing.assert_allclose(objective[["liblinear", "sgd", "torch", "sgd_adaptive"]], objective["glmnet"], rtol=0.25)
    assert objective["glmnet"] == objective.min()
    best = results.groupby(["optimizer", "fold"])["aupr_holdout"].max()
    np.testing.assert_array_equal(results.loc[results["chosen"], "aupr_holdout"], best)
    summary = pc.tl.lasso_summary(results).set_index("optimizer")
    assert summary.loc[["liblinear", "glmnet", "sgd", "torch"], "aupr_test"].min() > 0.75
    assert summary.loc["sgd", "gap"] == pytest.approx(summary["aupr_test"]["sgd"] - summary["aupr_test"]["liblinear"])
    assert [len(ax.lines[2].get_xdata()) for ax in pc.pl.lasso_aupr(results)] == [3] * 8
    assert pc.pl.lasso_size(results)[0].lines[0].get_ydata()[0] == 0
    assert pc.pl.lasso_gaps(results)[1].collections[0].get_offsets()[0, 0] == summary["overfit"].iloc[0]
    plt.close("all")


@pytest.mark.parametrize("seed", range(10))
def test_splits_are_disjoint_and_stratified(seed):
    rng = np.random.default_rng(seed)
    truth, strata = rng.choice([0, 1, np.nan], 150, p=[0.7, 0.2, 0.1]), rng.integers(4, size=150)
    splits = list(targets.splits("y", truth, strata, 4, range(1), None))
    known = np.flatnonzero(~np.isnan(truth))
    np.testing.assert_array_equal(np.sort(np.concatenate([split.test for split in splits])), known)
    for split in splits:
        np.testing.assert_array_equal(np.sort(np.r_[split.train, split.holdout, split.test]), known)
        assert abs(len(split.train) - 2 * len(split.holdout)) <= 2
        assert np.abs(np.bincount(strata[split.test]) - np.bincount(strata[known]) / 4).max() < 2


@pytest.mark.parametrize("correct", [None, "combat", "confounded"])
def test_test_rows_reach_nothing_but_their_own_score(correct):
    adata = cohort()
    options = QUICK | {
        "hold_out": "type",
        "correct": correct,
        "batch_key": correct and "type",
        "optimizers": "liblinear",
    }
    adata.X[adata.obs["type"] == "b"] += np.linspace(-9, 9, 20)
    before = pc.tl.lasso_study(adata, "y", **options).query("held_out == 'a'")
    adata.X[adata.obs["type"] == "a"] = np.random.default_rng(1).normal(5, 9, (80, 20))
    after = pc.tl.lasso_study(adata, "y", **options).query("held_out == 'a'")
    pd.testing.assert_frame_equal(*(rows.drop(columns=["aupr_test", "seconds"]) for rows in (before, after)))
    assert before["aupr_test"].max() > 0.7 > after["aupr_test"].max()


@pytest.mark.parametrize("correct", ["combat", "confounded"])
def test_correcting_inside_folds_removes_a_signal_that_is_only_batch(correct):
    rng = np.random.default_rng(0)
    batch = np.arange(360) % 2
    obs = pd.DataFrame({"batch": batch, "y": batch ^ (rng.random(360) < 1 / 6)}).rename(index=str)
    adata = ad.AnnData(rng.normal(size=(360, 100)) + np.outer(batch, rng.normal(size=100)), obs)
    raw, fixed = (
        pc.tl.lasso_summary(pc.tl.lasso_study(adata, "y", optimizers="liblinear", **QUICK, **options)).iloc[0]
        for options in ({}, {"correct": correct, "batch_key": "batch"})
    )
    assert raw["aupr_test"] > 0.75
    assert fixed["aupr_test"] == pytest.approx(fixed["aupr_chance"], abs=0.08)


def test_the_folds_combat_is_svas(bulk):
    pc.pp.combat(bulk)
    batch = bulk.obs["batch"].to_numpy()
    np.testing.assert_allclose(Combat.fit(bulk.X, batch).transform(bulk.X, batch), bulk.layers["combat"], atol=1e-3)


@pytest.mark.parametrize("optimizer", ["liblinear", "sgd", "glmnet", "torch"])
def test_the_chosen_model_names_its_genes_and_predicts(optimizer):
    adata, new = cohort(), cohort(1)[:, ::-1]
    model = pc.tl.lasso_model(adata, pc.tl.lasso_study(adata, "y", stratify_key="type", optimizers=optimizer, **QUICK))
    assert (model.coefficients.idxmax(), model.coefficients.idxmin(), model.coefficients.index[-1]) == (
        "g0",
        "g1",
        "type=c",
    )
    assert roc_auc_score(new.obs["y"], model.predict(new)) > 0.9
    with pytest.raises(ValueError, match="lacks the genes 'g19'"):
        model.predict(new[:, 1:])


def test_a_killed_run_resumes_and_other_settings_are_refused(tmp_path, monkeypatch):
    adata, run, folds = cohort(), fold.run, []

    def counted(*arguments):
        folds.append(arguments[3].fold)
        if len(folds) == 2:
            raise KeyboardInterrupt
        return run(*arguments)

    whole = pc.tl.lasso_study(adata, "y", **QUICK).drop(columns="seconds")
    monkeypatch.setattr(fold, "run", counted)
    with pytest.raises(KeyboardInterrupt):
        pc.tl.lasso_study(adata, "y", path=tmp_path, **QUICK)
    assert set(pc.tl.lasso_results(tmp_path)["fold"]) == {0}
    pd.testing.assert_frame_equal(pc.tl.lasso_study(adata, "y", path=tmp_path, **QUICK).drop(columns="seconds"), whole)
    assert folds == [0, 1, 1, 2]
    flipped = adata.copy()
    flipped.obs["y"] = ~flipped.obs["y"]
    for data, options, cause in (
        (adata, {"n_folds": 4}, "n_folds"),
        (adata[::-1], {}, "data"),
        (flipped, {}, "label y"),
    ):
        with pytest.raises(ValueError, match=f"other '{cause}'"):
            pc.tl.lasso_study(data, "y", path=tmp_path, **QUICK | options)


def test_study_format_1_still_opens(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "fixtures" / "study_v1", tmp_path / "study")
    results = pc.tl.lasso_results(folder)
    assert (len(results), results["chosen"].sum()) == (6, 2)
    assert pc.tl.lasso_model(cohort(), results).coefficients.idxmax() == "g0"
    (folder / "study.json").write_text(json.dumps({"format": "confounded-study", "version": 2}))
    with pytest.raises(ValueError, match="newer format"):
        pc.tl.lasso_results(folder)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0] * 240, {}, "two classes, and has 1"),
        ([0, 1, 2] * 80, {}, "two classes, and has 3"),
        ([1] * 5 + [0] * 235, {}, "5 positives"),
        ([1] * 40 + [None] * 200, {}, "two classes, and has 1"),
        ([1] * 30 + [0] * 210, {"filter_groups": True, "stratify_key": "type"}, "No 'type' has more than 15"),
    ],
)
def test_a_bad_label_is_explained_and_spares_the_others(labels, options, message):
    adata = cohort()
    adata.obs["bad"] = labels
    with pytest.raises(ValueError, match=message):
        pc.tl.lasso_study(adata, "bad", **QUICK | options)
    with pytest.warns(UserWarning, match=f"bad is skipped.*{message}"):
        results = pc.tl.lasso_study(adata, ["bad", "y"], optimizers="liblinear", **QUICK | options)
    assert (set(results["target"]), list(results.attrs["failed"])) == ({"y"}, ["bad"])


def test_labels_in_any_spelling():
    for words in (
        ["mutant", "wild type", "NA", "mutant"],
        [True, False, None, True],
        [2, 1, np.nan, 2.0],
        [1, -1, None, 1],
    ):
        np.testing.assert_array_equal(targets.binary(pd.Series(words)), [1, 0, np.nan, 1])


@pytest.mark.filterwarnings("ignore")
def test_a_dask_cluster_gives_the_same_through_joblib():
    options = QUICK | {"optimizers": "liblinear"}
    here = pc.tl.lasso_study(cohort(), "y", **options)
    with (
        Client(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"),
        joblib.parallel_config("dask"),
    ):
        there = pc.tl.lasso_study(cohort(), "y", **options | {"n_jobs": -1})
    pd.testing.assert_frame_equal(here.drop(columns="seconds"), there.drop(columns="seconds"))


def test_command_line_with_a_label_named_as_a_gene(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    adata = cohort()
    adata.to_df().rename(index="s{}".format).to_csv("x.csv")
    adata.obs.rename(index="s{}".format, columns={"y": "g0"}).to_csv("sheet.csv")
    words = (
        "study x.csv --samples sheet.csv --label g0,absent --stratify type --optimizers liblinear --repeats 1 -o out"
    )
    assert main(words.split()) == 0
    assert "absent is skipped" in capsys.readouterr().err
    assert len(pd.read_csv("out/results.csv")) == 4 * 21
    assert set(pd.read_csv("out/coefficients.csv")["feature"][:2]) == {"g0", "g1"}
