"""Formulas in `protect`."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from helpers import annotated, corrected, correlated, loss

import pyconfounded as pc
from pyconfounded._cli import main
from pyconfounded._design.coding import Term

pytestmark = pytest.mark.filterwarnings("ignore:.*spread unevenly")


@pytest.fixture
def study():
    """The second batch holds the middle ages, and most of the treated men. Both have effects that no line follows."""
    noise, rng = correlated(120, 0)
    age = rng.uniform(20, 80, 120)
    sex = rng.choice(["f", "m"], 120)
    treated = rng.random(120) < 0.5
    treated_man = (sex == "m") & treated
    is_even = (sex == "m") == treated
    batch = rng.random(120) < 0.1 + 0.4 * (abs(age - 50) < 15) + 0.4 * is_even
    truth = noise + np.outer(((age - 50) / 15) ** 2, rng.normal(0, 0.5, 400))
    truth += np.outer(treated_man, rng.normal(0, 2, 400))
    adata = annotated(truth + np.outer(batch, rng.normal(0, 0.5, 400)), batch, age=age, sex=sex, treated=treated)
    adata.layers["truth"] = truth
    return adata


FORMULA = "~ sex * C(treated) + bs(age, df=4)"


def test_interactions_and_splines_are_kept(study):
    truth = study.layers["truth"]
    by_columns = loss(corrected(study, protect=["sex", "treated", "age"], composition="same"), truth)
    assert loss(corrected(study, protect=FORMULA, composition="same"), truth) < 0.2 * by_columns


def test_a_formula_of_plain_columns_gives_what_their_names_give(study):
    np.testing.assert_allclose(
        corrected(study, protect="sex + age"), corrected(study, protect=["sex", "age"]), atol=1e-3
    )


@pytest.mark.parametrize("formula", [FORMULA, "~ poly(age, 2) + sex:scale(age)", "~ cr(age, df=3)"])
def test_a_saved_model_codes_new_samples_as_the_fitted_ones(study, formula, tmp_path):
    whole = corrected(study, protect=formula, save_model=tmp_path / "model")
    young_women = ((study.obs["age"] < 40) & (study.obs["sex"] == "f")).to_numpy()
    part = corrected(study[young_women].copy(), model=tmp_path / "model")
    np.testing.assert_allclose(part, whole[young_women], atol=1e-4)


def test_the_estimator_and_the_command_take_a_formula(study, tmp_path):
    expected = corrected(study, protect=FORMULA)
    frame = pd.concat([study.to_df(), study.obs], axis=1)
    fixed = pc.Confounded(batch_key="batch", protect=FORMULA).fit_transform(frame)
    np.testing.assert_allclose(fixed, expected, atol=1e-4)
    study.write_h5ad(tmp_path / "in.h5ad")
    assert main(["correct", str(tmp_path / "in.h5ad"), "-o", str(tmp_path / "out.h5ad"), "--protect", FORMULA]) == 0
    np.testing.assert_allclose(pc.read(tmp_path / "out.h5ad").layers["confounded"], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("~ print(age)", "functions must be among"),
        ("~ I(age.sum())", "functions must be among"),
        ("~ sex +* age", "can't be read as a formula"),
        ("~ sex + agee", "agee"),
        ("~ log(age - 50)", "infinite or undefined"),
    ],
)
def test_a_formula_that_is_no_arithmetic_on_columns_is_refused(study, formula, cause):
    with pytest.raises((ValueError, KeyError), match=cause):
        corrected(study, protect=formula)


@pytest.mark.parametrize(
    "formula",
    [
        FORMULA,
        "~ (sex + C(treated) + age)**2",
        "~ sex / poly(age, 3) + cc(age, df=4) + cr(age, df=3, constraints='center')",
        "~ bs(age, knots=[40, 60], degree=2):sex + center(bs(age, df=3))",
        "~ log2(age) + log10(age) + exp(-age / 50) + I(age**2 - age % 7) + {age // 10} + 2:scale(age)",
        "~ I((age > 50) & (sex == 'm')) + I(~(sex != 'f'))",
    ],
)
def test_a_formula_gives_formulaics_columns(study, formula):
    frame = study.obs.astype({"treated": str})
    frame = frame.assign(**{name: pd.Categorical(frame[name], frame[name].unique()) for name in ("sex", "treated")})
    expected = formulaic.model_matrix(f"{formula} - 1", frame, ensure_full_rank=False).to_numpy(float)
    term = Term.fit(formula, frame)
    table, rows = term(frame)
    np.testing.assert_allclose(table[rows] * term.sd + term.mean, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("~ I(age + 9**9**9)", "infinite or undefined"),
        ("~ I(age + 10**400)", "infinite or undefined"),
        ("~ I('a' * 10**12 + age)", "no column of numbers"),
        ("~ (age + sex)**999999999", "10,000 terms"),
        ("~ age**9**9**9", "10,000 terms"),
        ("~ " + "*".join(f"I(age + {at})" for at in range(40)), "10,000 terms"),
        ("~ bs(age, df=99):cr(age, df=99):poly(age, 9)", "10,000 columns"),
        ("~ bs(age, df=10**9)", "whole number up to 100"),
        ("~ bs(bs(age, df=99), df=99)", "no column of numbers"),
        ("~ bs(age, _state=1)", "takes a column, and"),
        ("~ I(" + "-" * 5000 + "age)", "nested too deeply"),
        ("~ " + "log(" * 500 + "age" + ")" * 500, "nested"),
    ],
    ids=lambda text: text[:30],
)
def test_a_formula_that_would_not_end_is_refused(study, formula, cause):
    with pytest.raises(ValueError, match=cause):
        corrected(study, protect=formula)


def test_a_curved_effect_is_removed_by_a_formula(study, tmp_path):
    def curve(values):
        return np.polyfit(study.obs["age"], values, 2)[0].std()

    fixed = corrected(study, remove="~ poly(age, 2)", composition="same")
    assert curve(fixed) < 0.2 * curve(corrected(study, remove="age", composition="same"))
    frame = pd.concat([study.to_df(), study.obs[["batch", "age"]]], axis=1)
    pc.Confounded("batch", remove="poly(age, 2)", composition="same").fit(frame).save(tmp_path / "model")
    np.testing.assert_allclose(pc.Confounded.load(tmp_path / "model").transform(frame), fixed, atol=1e-4)
