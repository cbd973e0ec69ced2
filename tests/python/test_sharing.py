"""A model holds no sample, and maps a few new ones without taking their biology."""

import pickle
import re
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import annotated, corrected, dense, log_normalised, profile_gap, sequenced, types
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline

import pyconfounded as pc
from pyconfounded._cli import main

GENES = 300
FIXTURES = Path(__file__).with_name("fixtures")


def cohorts(sizes, seed=0, effect=0.4):
    """Patients of several cohorts, half of them cases, with the truth as a layer."""
    rng, batch = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    case = np.arange(len(batch)) % 2
    disease = rng.normal(0, 1.5, GENES) * (rng.random(GENES) < 0.2)
    truth = rng.normal(8, 1.5, GENES) + np.outer(case, disease) + rng.normal(0, 0.3, (len(batch), GENES))
    adata = annotated(truth + rng.normal(0, effect, (len(sizes), GENES))[batch], batch, case=case)
    adata.layers["truth"], adata.var["disease"] = truth, disease
    return adata


def split(adata, path, last="3", **options):
    reference, query = (adata[(adata.obs["batch"] == last) == new].copy() for new in (False, True))
    pc.pp.confounded(reference, save_model=path, **options)
    return reference, query


def severity(values, reference):
    """0 for a control of the reference, and 1 for a case."""
    disease, controls = reference.var["disease"].to_numpy(), reference.obs["case"] == 0
    return (values - reference.layers["confounded"][controls].mean(0)) @ disease / (disease @ disease)


@pytest.mark.parametrize("count", [1, 4, 20])
def test_a_site_that_sends_only_cases_keeps_the_disease(count, tmp_path):
    reference, query = split(cohorts([30, 30, 30, 40]), tmp_path / "model")
    cases = query[query.obs["case"] == 1][:count].copy()
    fixed = corrected(cases, model=tmp_path / "model")
    np.testing.assert_allclose(severity(fixed, reference), 1, atol=0.2)
    target = reference.layers["confounded"][reference.obs["case"] == 1].mean(0)
    assert np.std(fixed.mean(0) - target) < 0.5 * np.std(cases.X.mean(0) - target)


def test_a_large_batch_is_corrected_as_well_as_by_a_fit_of_all(tmp_path):
    adata = cohorts([30, 30, 30, 60])
    reference, query = split(adata, tmp_path / "model")
    mapped = np.vstack([reference.layers["confounded"], corrected(query, model=tmp_path / "model")])
    errors = [np.var(values - adata.layers["truth"], 0).mean() for values in (mapped, corrected(adata), adata.X)]
    assert errors[0] < errors[1] + 0.02 * errors[2]


def test_a_new_batch_without_an_effect_hardly_moves(tmp_path):
    _, query = split(cohorts([30, 30, 30, 10], effect=0), tmp_path / "model")
    assert np.square(corrected(query, model=tmp_path / "model") - query.X).mean() < 0.005


@pytest.mark.filterwarnings("ignore:.*have one sample")
@pytest.mark.parametrize("column", ["batch", "diagnosis"])
def test_a_sample_that_is_alone_leaves_no_trace_in_the_file(column, tmp_path):
    adata = cohorts([20, 20])
    adata.obs["diagnosis"] = np.array(["control", "case"])[adata.obs["case"]]
    adata.obs.loc["s0", column] = "only one"
    other = adata.copy()
    other.X[0] += np.random.default_rng(1).normal(size=GENES)
    for name, each in (("a", adata), ("b", other)):
        pc.pp.confounded(each, protect="diagnosis", save_model=tmp_path / name)
    first, second = load_file(tmp_path / "a"), load_file(tmp_path / "b")
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], name)
    assert not np.allclose(adata.layers["confounded"][0], adata.X[0], atol=0.1)


def test_adapting_to_one_sample_stores_nothing():
    adata = cohorts([20, 20, 1])
    model = pc.Confounded().fit(adata.X[:40], batch=adata.obs["batch"][:40])
    before = pickle.dumps(model)
    fixed = model.adapt(adata.X[40:], batch=["2"]).transform(adata.X[40:], batch=["2"])
    assert len(pickle.dumps(model)) == len(before)
    assert len(model._correction.model.parts) == 1
    assert not np.allclose(fixed, adata.X[40:], atol=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_no_stored_vector_is_a_patient_not_even_an_outlier(seed, tmp_path):
    adata = cohorts([30, 30], seed)
    own = np.random.default_rng(seed).normal(0, 1.5, GENES)
    adata.X[7] += own
    pc.pp.confounded(adata, save_model=tmp_path / "model")
    tables = [table for table in load_file(tmp_path / "model").values() if GENES in table.shape]
    rows = np.vstack([np.moveaxis(table, table.shape.index(GENES), -1).reshape(-1, GENES) for table in tables])
    assert not any(adata.n_obs in table.shape for table in tables)
    assert np.abs(np.corrcoef(own, rows[rows.std(1) > 0])[0, 1:]).max() < 0.75


@pytest.mark.parametrize("name", ["v1/reference", "v2/linear", "v2/latent"])
def test_saving_an_old_model_again_leaves_its_samples_out(name, tmp_path):
    pc.Confounded.load(FIXTURES / f"{name}.safetensors").save(tmp_path / "again")
    old, new = load_file(FIXTURES / f"{name}.safetensors"), load_file(tmp_path / "again")
    genes = ad.read_h5ad(FIXTURES / f"{name}.h5ad").n_vars
    by_gene = [[table for table in each.values() if table.ndim == 2 and table.shape[1] == genes] for each in (old, new)]
    samples = [table for table in by_gene[0] if not any(np.array_equal(table, kept) for kept in by_gene[1])]
    assert samples
    stored = np.vstack(by_gene[1])
    assert not any(np.allclose(row, other, atol=1e-3) for row in max(samples, key=len) for other in stored)


@pytest.mark.parametrize("count", [1, 12])
def test_a_new_batch_with_an_old_name_is_learnt_as_new(count, tmp_path):
    reference, query = split(cohorts([20, 20, 20, 12], effect=0.7), tmp_path / "model")
    query = query[:count].copy()
    expected = corrected(query, model=tmp_path / "model")
    query.obs["batch"] = "1"
    with pytest.warns(UserWarning, match="'1' are unlike those that the model knows"):
        np.testing.assert_allclose(corrected(query, model=tmp_path / "model"), expected, atol=1e-4)
    with pytest.raises(ValueError, match="Rename them"):
        pc.Confounded.load(tmp_path / "model").adapt(query.X, batch=query.obs["batch"])
    known = reference[:count].copy()
    np.testing.assert_allclose(corrected(known, model=tmp_path / "model"), known.layers["confounded"], atol=1e-4)


def test_a_centred_cohort_and_padded_genes_are_mapped(tmp_path):
    reference, query = split(cohorts([30, 30, 30, 30]), tmp_path / "model")
    query.X -= query.X.mean(0)
    query.X[:, :40] = 0
    fixed = corrected(query, model=tmp_path / "model")
    assert not fixed[:, :40].any()
    assert np.abs(fixed.mean(0) - reference.layers["confounded"].mean(0))[40:].mean() < 0.15
    points = pc.pp.confounded(query, model=tmp_path / "model", copy=True).obsm["X_confounded"]
    assert np.linalg.norm(points.mean(0)) < 0.3 * np.linalg.norm(points[0] - points[1])


@pytest.mark.parametrize("protect", [(), "~ bs(age, df=3)"])
def test_a_pipeline_predicts_in_a_cohort_that_was_left_out(protect):
    adata = cohorts([16, 16, 16], effect=1.5)
    table = adata.to_df().assign(batch=adata.obs["batch"])
    if protect:
        table["age"] = np.random.default_rng(0).uniform(20, 80, 48)
    pipeline = make_pipeline(pc.Confounded(batch_key="batch", protect=protect), LogisticRegression())
    folds = {"groups": table["batch"], "cv": LeaveOneGroupOut(), "error_score": "raise"}
    assert cross_val_score(pipeline, table, adata.obs["case"], **folds).mean() > 0.95


def test_a_study_refuses_a_protected_label_and_another_releases_folder(tmp_path):
    adata = cohorts([20, 20])
    pc.pp.confounded(adata, protect="~ case")
    with pytest.raises(ValueError, match="corrected with 'case' protected"):
        pc.tl.lasso_study(adata, "case", layer="confounded")
    options = {"optimizers": "liblinear", "penalties": [0.1], "n_folds": 2, "n_repeats": 1, "n_jobs": 1}
    options |= {"correct": "confounded", "batch_key": "batch", "path": tmp_path}
    results = pc.tl.lasso_study(adata, "case", **options)
    patients = cohorts([20, 20, 6])[40:].copy()
    patients.obs["batch"] = list("abcdef")
    chances = pc.tl.lasso_model(adata, results).predict(patients)
    assert roc_auc_score(patients.obs["case"], chances) == 1
    index = tmp_path / "study.json"
    index.write_text(index.read_text().replace(pc.__version__, "0.1.0"))
    with pytest.raises(ValueError, match="other 'correction'"):
        pc.tl.lasso_study(adata, "case", **options)


@pytest.mark.parametrize("correct", [None, "confounded", "combat"])
def test_a_lasso_model_is_saved_with_its_correction_and_names_no_person(correct, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    adata = cohorts([20, 20, 12])
    adata.obs["site"] = ["only one", *np.resize(["north", "north", "south"], 51)]
    known, new = adata[:40].copy(), adata[40:].copy()
    options = {"correct": correct, "batch_key": "batch"} if correct else {}
    results = pc.tl.lasso_study(
        known,
        "case",
        optimizers="liblinear",
        penalties=[0.1],
        n_folds=2,
        n_repeats=1,
        n_jobs=1,
        covariates="site",
        **options,
    )
    model = pc.tl.lasso_model(known, results)
    model.save("model")
    assert b"only one" not in Path("model").read_bytes()
    again = pc.tl.LassoModel.load("model")
    pd.testing.assert_series_equal(again.coefficients, model.coefficients)
    pd.testing.assert_series_equal(again.predict(new[:, ::-1].copy()), chances := model.predict(new))
    assert roc_auc_score(new.obs["case"], chances) == 1
    assert again.positive == str(known.obs["case"].max())
    if correct is None:
        with pytest.raises(ValueError, match="looks like counts"):
            again.predict(ad.AnnData(np.exp2(new.X).round(), new.obs, new.var))
        with pytest.warns(UserWarning, match="SDs from the fitted mean"):
            again.predict(ad.AnnData(new.X * np.log(2), new.obs, new.var))
        with pytest.warns(UserWarning, match="100% of the model's weight are missing"):
            again.predict(ad.AnnData(np.where(model.coefficients[: new.n_vars], np.nan, new.X), new.obs, new.var))
    new.write_h5ad("new.h5ad")
    assert main(["apply", "model", "new.h5ad"]) == 0
    np.testing.assert_allclose(pd.read_csv("predictions.csv")["case"], chances, atol=1e-6)
    with pytest.raises(ValueError, match="holds a LASSO model"):
        pc.Confounded.load("model")
    Path("model").write_bytes(Path("model").read_bytes().replace(b"liblinear", b"libcurved"))
    with pytest.raises(ValueError, match="damaged"):
        pc.tl.LassoModel.load("model")


@pytest.mark.parametrize("name", ["3", "0"])
def test_a_sample_with_shuffled_genes_has_no_support(name, tmp_path):
    adata = cohorts([20, 20, 20, 20])
    split(adata, tmp_path / "model")
    query = adata[adata.obs["batch"] == name].copy()
    query.X[0] = np.random.default_rng(0).permutation(query.X[0])
    support = pc.pp.confounded(query, model=tmp_path / "model", copy=True).obs["confounded_support"]
    assert support.iloc[0] < 0.1 < 0.9 < support.iloc[1:].min()
    alone = query[:1].copy()
    alone.obs["batch"] = "new"
    assert pc.pp.confounded(alone, model=tmp_path / "model", copy=True).obs["confounded_support"].iloc[0] < 0.1


def test_a_rare_protected_group_keeps_its_effect_and_an_age_beyond_the_spline_is_named(tmp_path):
    adata, rng = cohorts([20, 20, 20, 6]), np.random.default_rng(1)
    is_rare, effect = np.isin(np.arange(66), [0, 1, 20, 60, 61, 62]), rng.normal(0, 1, GENES)
    adata.X += np.outer(is_rare, effect)
    adata.obs["kind"], adata.obs["age"] = (
        np.where(is_rare, "rare", "usual"),
        [*np.linspace(30, 70, 60)[rng.permutation(60)], *[50] * 6],
    )
    reference, query = split(adata, tmp_path / "model", protect="~ kind + bs(age, df=3)")
    fixed = corrected(query[:3].copy(), model=tmp_path / "model").mean(0)
    usual = reference.layers["confounded"][~is_rare[:60]].mean(0)
    assert (fixed - usual) @ effect / (effect @ effect) == pytest.approx(1, abs=0.1)
    query.obs.loc["s64", "age"] = 75
    with pytest.warns(UserWarning, match="'s64' lie beyond"):
        corrected(query, model=tmp_path / "model")


def atlas(batches, cells=150, seed=0):
    """Its first 600 cells are one batch."""
    rng = np.random.default_rng(seed)
    batch = np.r_[np.zeros(600, int), 1 + np.arange(batches * cells) // cells]
    label = rng.integers(4, size=len(batch))
    adata = sequenced(types(label, rng), batch, 0.3, rng)
    adata.obs["label"] = pd.Categorical([f"type{code}" for code in label])
    return adata[:600].copy(), adata[600:].copy()


def gap_left(reference, query, fixed):
    is_known = np.arange(600 + 150) < 600
    batches = [np.flatnonzero(query.obs["batch"] == name) for name in query.obs["batch"].unique()]
    before, after = (
        np.mean([profile_gap(np.vstack([dense(reference.X), values[rows]]), is_known) for rows in batches])
        for values in (dense(query.X), fixed)
    )
    return after / before


def test_twenty_batches_of_cells_are_corrected_as_well_as_two(tmp_path):
    reference, query = atlas(20)
    pc.pp.confounded(reference, save_model=tmp_path / "model")
    together = corrected(query, model=tmp_path / "model")[:300]
    two = query[:300].copy()
    alone = gap_left(reference, two, corrected(two, model=tmp_path / "model"))
    assert gap_left(reference, two, together) < alone + 0.03 < 0.6


def test_single_cells_of_known_batches_pass_the_check_of_names(real, tmp_path):
    adata = real("pbmc_3chem")
    adata.obs = adata.obs[["batch"]]
    pc.pp.confounded(adata, save_model=tmp_path / "model")
    model = pc.Confounded.load(tmp_path / "model")
    for row in range(0, adata.n_obs, 40):
        alone = model.transform(adata.X[[row]], batch=adata.obs["batch"].iloc[[row]])
        np.testing.assert_allclose(dense(alone), dense(adata.layers["confounded"][[row]]), atol=1e-4)


def test_a_model_labels_cells_by_itself_and_doubts_a_new_type(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    reference, query = atlas(1, cells=400)
    reference[reference.obs["label"] != "type0"].copy().write_h5ad("reference.h5ad")
    assert main(["correct", "reference.h5ad", "--save-model", "model", "--save-labels", "label"]) == 0
    pc.pp.confounded(query, model="model")
    is_known = query.obs["label"] != "type0"
    assert (query.obs["label_predicted"].astype(str) == query.obs["label"])[is_known].mean() > 0.98
    assert query.obs["label_confidence"][~is_known].max() < 0.5 < query.obs["label_confidence"][is_known].median()
    assert list(query.uns["confounded"]["diagnostics"]["batches"]["batch"]) == ["1"]
    marker = re.search(r"the reference lacks.*? with '(\w+)'", caplog.text)[1]
    assert query[~is_known, marker].X.mean() > query[is_known, marker].X.mean() + 0.3
    with pytest.raises(ValueError, match="Name that with `save_model`"):
        pc.pp.confounded(reference, save_labels="label")


@pytest.mark.filterwarnings("ignore:.*share too little")
def test_a_mapping_takes_a_strength_and_labels(tmp_path):
    reference, query = atlas(1, cells=300)
    pc.pp.confounded(reference, save_model=tmp_path / "model", save_labels="label")
    query.obs["some"] = query.obs["label"].where(np.arange(300) % 3 == 0)
    centres = pd.DataFrame(reference.obsm["X_confounded"]).groupby(reference.obs["label"].to_numpy()).mean()

    def gap(**options):
        pc.pp.confounded(query, model=tmp_path / "model", output="embedding", **options)
        own = pd.DataFrame(query.obsm["X_confounded"]).groupby(query.obs["label"].to_numpy()).mean()
        return np.square(own - centres).to_numpy().sum()

    weak = gap(strength=0.001)
    assert gap() < 0.5 * weak
    assert gap(strength=0.001, labels="some") < 0.5 * weak
    assert (query.obs["some_predicted"].astype(str) == query.obs["label"]).mean() > 0.98
    _, patients = split(cohorts([20, 20, 20, 12]), tmp_path / "model")
    with pytest.raises(ValueError, match="these are bulk samples, leave out `strength`"):
        pc.pp.confounded(patients, model=tmp_path / "model", strength=2)


@pytest.mark.filterwarnings("ignore:.*are zero throughout")
@pytest.mark.parametrize("change", [100, 0.01, "padded"])
def test_cells_that_were_prepared_otherwise_are_mapped(change, tmp_path):
    reference, query = atlas(1)
    pc.pp.confounded(reference, save_model=tmp_path / "model", save_labels="label")
    linear, kept = np.expm1(dense(query.X)), np.arange(500) >= 150 * (change == "padded")
    query.X = log_normalised(linear * kept) if change == "padded" else np.log1p(change * linear)
    pc.pp.confounded(query, model=tmp_path / "model")
    assert (query.obs["label_predicted"].astype(str) == query.obs["label"]).mean() > 0.98
    assert query.obs["label_confidence"].median() > 0.7
    totals = [np.expm1(dense(each.layers["confounded"]))[:, kept].sum(1).mean() for each in (query, reference)]
    assert totals[0] == pytest.approx(totals[1], rel=0.1)


def test_labels_are_refused_from_a_reference_that_was_fitted_again(tmp_path):
    reference, query = split(cohorts([20, 20, 20, 12]), tmp_path / "model")
    pc.pp.confounded(query, model=tmp_path / "model")
    with pytest.raises(ValueError, match="this very fit"):
        pc.tl.transfer_labels(query, pc.pp.confounded(reference[4:], copy=True), "case")


@pytest.mark.filterwarnings("ignore:These cells were scaled")
def test_cells_that_were_scaled_on_their_own_get_a_warning(tmp_path, recwarn):
    reference, query = atlas(1)
    query = query[query.obs["label"] == query.obs["label"].iloc[0]].copy()
    known, new = dense(reference.X), dense(query.X)
    reference.X, query.X = ((values - known.mean(0)) / (known.std(0) + 0.1) for values in (known, new))
    pc.pp.confounded(reference, save_model=tmp_path / "model", kind="cells")
    pc.pp.confounded(query.copy(), model=tmp_path / "model")
    assert not [each for each in recwarn if "alone" in str(each.message)]
    query.X -= query.X.mean(0)
    with pytest.warns(UserWarning, match="centred on these cells alone"):
        pc.pp.confounded(query, model=tmp_path / "model")
