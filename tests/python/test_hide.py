"""`hide=True`: a classifier can't tell the batch from the genes."""

import numpy as np
import pytest
from helpers import (
    annotated,
    corrected,
    correlated,
    dense,
    difference,
    error,
    forest_auc,
    log_normalised,
    loss,
    sequenced,
    slope,
    types,
)
from scipy import stats

import pyconfounded as pc
from pyconfounded._cli import main


def test_hides_the_batch_from_a_forest_and_nears_the_truth():
    adata = pc.datasets.simulate(800, 200, nonlinear=0.4, scale="counts")
    adata.X, truth = log_normalised(adata.X), log_normalised(adata.layers["truth"])
    pc.pp.confounded(adata, hide=True, strength=2)  # 200 genes leave the types too close for the default to trust
    first = adata.obs["batch"] == "batch0"
    assert forest_auc(adata.X, first) > 0.99
    assert 0.35 < forest_auc(adata.layers["confounded"], first) < 0.75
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


def distorted(samples, seed=0, genes=150):
    """The second batch has each gene bent, which leaves its mean and its spread."""
    values, rng = correlated(samples, seed, genes)
    batch = np.arange(samples) % 2
    standard = stats.zscore(values[batch == 1])
    bent = stats.zscore(np.tanh(2 * standard)) + rng.normal(0, 0.5, genes)
    values[batch == 1] += (bent - standard) * values[batch == 1].std(0)
    return annotated(values.astype(np.float32), batch), batch == 1


def test_bulk_batches_end_as_alike_as_chance_and_no_more():
    aucs = []
    for seed in range(3):
        adata, second = distorted(300, seed)
        hidden = corrected(adata, hide=True)
        aucs.append([forest_auc(corrected(adata), second), forest_auc(hidden, second)])
        assert np.mean(stats.ttest_ind(hidden[second], hidden[~second]).statistic ** 2) == pytest.approx(1, abs=0.4)
        assert loss(hidden, adata.X) < 0.3
    default, hidden = np.mean(aucs, axis=0)
    assert default > 0.9
    assert hidden == pytest.approx(0.5, abs=0.12)


def test_the_adversary_evens_out_how_genes_depend_on_each_other():
    rng, batch = np.random.default_rng(0), np.arange(600) % 2
    values = rng.normal(size=(600, 200))
    values[batch == 0, :40] = 0.8 * rng.normal(size=(300, 1)) + 0.6 * values[batch == 0, :40]
    hidden = corrected(annotated((values + 8).astype(np.float32), batch), hide=True)
    first, second = (np.corrcoef(hidden[batch == code, :40].T)[np.triu_indices(40, 1)].mean() for code in (0, 1))
    assert abs(first - second) < 0.3  # from 0.64
    assert loss(hidden[:, 40:], values[:, 40:]) < 0.02


def test_the_log_and_uns_give_a_held_out_score(caplog):
    adata, _ = distorted(600)
    hidden, plain = corrected(adata, hide=True), corrected(adata)
    pc.pp.confounded(adata, hide=True)
    told = adata.uns["confounded"]["diagnostics"]
    assert told["held_out_samples"] == 200
    assert 0.4 < told["held_out_auc"] < told["held_out_auc_default"] - 0.15
    assert told["hiding_cost"] == pytest.approx(loss(hidden, plain), rel=0.2)
    assert f"an AUC of {told['held_out_auc']:.2f}" in caplog.text
    assert "chance is 0.5" in caplog.text


@pytest.mark.filterwarnings("ignore:.case. is spread unevenly")
def test_a_protected_effect_and_a_y_gene_stay():
    adata, second = distorted(200)
    rng = np.random.default_rng(1)
    is_case, is_man = (rng.random(200) < np.where(second, 0.75, 0.25) for _ in range(2))
    effect = rng.normal(0, 1, 150)
    adata.X += (is_case[:, None] * effect).astype(np.float32)
    adata.X[:, 0] = 4 + 6 * is_man + rng.normal(0, 0.3, 200)
    adata.obs["case"] = is_case
    hidden = corrected(adata, protect="case", hide=True)
    assert slope(difference(hidden[:, 1:], is_case), effect[1:]) == pytest.approx(1, abs=0.08)
    assert hidden[is_man, 0].min() > hidden[~is_man, 0].max() + 3


def test_a_reference_stays_and_the_other_batch_joins_it():
    adata, second = distorted(300)
    hidden = corrected(adata, reference="0", hide=True)
    np.testing.assert_array_equal(hidden[~second], adata.X[~second])
    assert forest_auc(hidden, second) < 0.7


@pytest.mark.parametrize(
    "options",
    [{"batch_key": ["batch", "plate"]}, {"remove": "age"}, {"replicates": "subject"}, {"protect": "~ age"}],
    ids=["two keys", "remove", "bridges", "a formula"],
)
def test_every_design_is_hidden_and_missing_values_stay(options):
    adata, second = distorted(240)
    adata.obs["plate"] = (np.arange(240) // 2 % 2).astype(str)
    adata.obs["age"] = np.random.default_rng(0).normal(size=240)
    adata.obs["subject"] = np.r_[np.arange(40) // 2, np.arange(40, 240)].astype(str)
    adata.X[1:40:2] += adata.X[:40:2] - adata.X[1:40:2] + adata.X[second].mean(0) - adata.X[~second].mean(0)
    adata.X[::7, ::5] = np.nan
    hidden = corrected(adata, hide=True, **options)
    np.testing.assert_array_equal(np.isnan(hidden), np.isnan(adata.X))
    assert forest_auc(hidden[40:], second[40:]) < forest_auc(corrected(adata, **options)[40:], second[40:]) - 0.1


def test_a_type_that_one_batch_has_alone_keeps_its_markers():
    rng, batch = np.random.default_rng(0), np.arange(900) % 2
    label = np.where((batch == 1) & (np.arange(900) < 300), 3, rng.integers(3, size=900))
    rates = types(label, rng)
    rates[:, :5] = np.where(label[:, None] == 3, 3, -8)
    adata = sequenced(rates, batch, 0.4, rng)
    markers = corrected(adata, hide=True)[:, :5]
    assert markers[label == 3].mean() > 0.85 * adata.X[label == 3, :5].mean()
    assert (markers[label < 3] > 0).mean() < 0.01


def test_a_response_that_each_small_study_shows_in_its_own_way_stays():
    rng, study, is_treated = np.random.default_rng(0), np.arange(60) // 6, np.arange(60) % 2 == 1
    effect = rng.normal(0, 1, 300)
    responses = effect + rng.normal(0, 1, (10, 300))
    values = rng.normal(8, 1, (10, 300))[study] + is_treated[:, None] * responses[study] + rng.normal(0, 0.3, (60, 300))
    adata = annotated(values.astype(np.float32), study)
    default, hidden = (slope(difference(corrected(adata, hide=hide), is_treated), effect) for hide in (False, True))
    assert hidden > 0.75 * default > 0.5


def test_compare_runs_it():
    table = pc.tl.compare(distorted(200)[0], methods=["confounded", "hide"])
    assert table.loc["hide", "forest_leak"] < table.loc["confounded", "forest_leak"] - 0.3


def test_new_samples_leak_no_more_than_under_the_default():
    rng, batch = np.random.default_rng(0), np.arange(600) % 2
    values = rng.normal(8, 1.5, 200) + rng.normal(0, 0.3, (600, 200)) + rng.normal(0, 0.2, (2, 200))[batch]
    models = (pc.Confounded(hide=hide).fit(values[:200], batch=batch[:200]) for hide in (False, True))
    default, hidden = (forest_auc(model.transform(values[200:], batch=batch[200:]), batch[200:]) for model in models)
    assert hidden < default + 0.05


def test_no_stored_table_shows_a_small_studys_sorted_values():
    adata, _ = distorted(16)
    curve = pc.Confounded(hide=True).fit(adata.X, batch=adata.obs["batch"])._correction.model.hiders[0].hurdle.curve
    density = np.diff(stats.norm.cdf(curve.table.numpy()), axis=0)[32:96]
    peaks = ((density[1:-1] > density[:-2]) & (density[1:-1] > density[2:])).sum(axis=0)
    assert peaks.max() <= 3


def test_a_mapped_batch_is_hidden_toward_a_reference_of_one_batch(tmp_path):
    adata, second = distorted(400)
    reference, aucs = adata[~second].copy(), []
    for hide in (False, True):
        pc.pp.confounded(reference, hide=hide, save_model=tmp_path / "model")
        np.testing.assert_array_equal(reference.layers["confounded"], reference.X)
        both = adata.X.copy()
        both[second] = corrected(adata[second].copy(), model=tmp_path / "model", composition="same")
        aucs.append(forest_auc(both, second))
    assert aucs[1] < aucs[0] - 0.15


@pytest.mark.parametrize("seed", [1, 3])  # the disease turns some genes off, or on
def test_a_mapped_site_of_cases_keeps_its_disease(tmp_path, seed):
    adata, second = distorted(400)
    effect, is_case = np.random.default_rng(seed).normal(0, 1.5, 150), np.arange(400) // 2 % 2 == 1
    adata.X += (is_case[:, None] * effect).astype(np.float32)
    pc.pp.confounded(adata[~second].copy(), hide=True, save_model=tmp_path / "model")
    cases = corrected(adata[second & is_case].copy(), model=tmp_path / "model")
    assert slope(cases.mean(0) - adata.X[~second & ~is_case].mean(0), effect) == pytest.approx(1, abs=0.15)
