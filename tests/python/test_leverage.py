"""No row owns a coefficient, and so no stored vector is one person's."""

import numpy as np
import pandas as pd
import pytest
from helpers import annotated, corrected
from safetensors.numpy import load_file

import pyconfounded as pc
from pyconfounded._design.coding import Coding
from pyconfounded._design.design import Design

GENES = 300
pytestmark = pytest.mark.filterwarnings("ignore:.*(lie far from|spread unevenly|share too little)")


def study(rng, size):
    batch = np.arange(size) % 2
    own = rng.normal(0, 0.4, (size, GENES))
    values = rng.normal(8, 1.5, GENES) + own + rng.normal(0, 0.3, (2, GENES))[batch]
    columns = {"age": rng.uniform(40, 65, size), "sex": np.resize(list("ffmm"), size), "run": np.arange(size) * 1.0}
    return annotated(values, batch, **columns), own


def last(adata, column, value, others=None):
    adata.obs[column] = [*(adata.obs[column][:-1] if others is None else np.resize(others, adata.n_obs - 1)), value]


def oldest(adata, rng):
    last(adata, "age", rng.uniform(68, 100))
    return {"protect": rng.choice(["~ bs(age, df=4)", "~ cr(age, df=5)", "~ sex * poly(age, 3)"])}


def lone_carrier(adata, rng):
    last(adata, "dose", rng.uniform(0.1, 9), others=0.0)
    return rng.choice([{"protect": "~ dose"}, {"protect": "dose"}, {"remove": "dose"}])


def lone_in_an_interaction(adata, _):
    last(adata, "drug", "yes", others=["no", "yes", "no", "no"])
    last(adata, "sex", "m")
    return {"protect": "~ sex * drug"}


def only_link(adata, _):
    last(adata, "group", "a", others=["a", "b"])
    return {"protect": "group"}


def outliers_factor(adata, rng):
    last(adata, "factor", rng.uniform(10, 40), others=rng.normal(size=adata.n_obs))
    return {"remove": "factor"}


def late_rerun(adata, rng):
    adata.X += np.outer(np.linspace(-1, 1, adata.n_obs), rng.normal(0, 0.7, GENES))
    last(adata, "run", adata.n_obs * rng.uniform(1.5, 30))
    return {"order": "run"}


def likeness(path, own):
    tables = [table for table in load_file(path).values() if GENES in table.shape and np.isfinite(table).all()]
    rows = np.vstack([np.moveaxis(table, table.shape.index(GENES), -1).reshape(-1, GENES) for table in tables])
    return np.abs(np.corrcoef(own, rows[rows.std(axis=1) > 0])[0, 1:]).max()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("odd", [oldest, lone_carrier, lone_in_an_interaction, only_link, outliers_factor, late_rerun])
def test_no_stored_vector_follows_an_odd_row(odd, seed, tmp_path):
    rng = np.random.default_rng(seed)
    adata, own = study(rng, 4 * rng.integers(10, 25))
    fixed = corrected(adata, save_model=tmp_path / "model", hide=seed == 3, **odd(adata, rng))
    assert likeness(tmp_path / "model", own[-1]) < 0.75
    assert (fixed[-1] - fixed.mean(0)) @ own[-1] / (own[-1] @ own[-1]) > 0.7


@pytest.mark.parametrize("odd", [outliers_factor, late_rerun])
@pytest.mark.filterwarnings("ignore:.*lie beyond")
def test_nor_one_of_an_adapted_batch(odd, tmp_path):
    rng = np.random.default_rng(0)
    (reference, _), (query, own) = study(rng, 60), study(np.random.default_rng(0), 80)
    query.obs["batch"] = "new"
    options = odd(query, rng)
    reference.obs["factor"] = rng.normal(size=60)
    pc.pp.confounded(reference, save_model=tmp_path / "model", **options)
    pc.pp.confounded(query, model=tmp_path / "model", save_model=tmp_path / "adapted")
    assert likeness(tmp_path / "adapted", own[-1]) < 0.75


@pytest.mark.parametrize("size", [6, 8, 12, 24, 100])
def test_an_ordinary_design_keeps_all_its_rows(size):
    for seed in range(20):
        obs = study(np.random.default_rng(seed), size)[0].obs.reset_index(drop=True)
        design = Design(obs[["batch"]], protect=obs[["sex", "age"]], order=obs[["run"]])
        assert len(Coding.fit(design, {})[1]) == size


@pytest.mark.parametrize("role", ["remove", "protect"])
def test_a_mistyped_age_harms_no_sample(role):
    adata, _ = study(np.random.default_rng(0), 40)
    adata.X += np.outer(adata.obs["age"] - 52, np.random.default_rng(1).normal(0, 0.05, GENES))
    clean = corrected(adata, **{role: "age"})
    last(adata, "age", 19620314)
    with pytest.warns(UserWarning, match="'s39' lie far from"):
        typed = corrected(adata, **{role: "age"})
    assert np.std((typed - clean)[:-1]) < 0.2 * np.std(clean - adata.X)
    assert np.std(typed[-1] - adata.X[-1]) < 0.3


def test_a_group_of_one_is_not_named_and_is_still_corrected(tmp_path):
    adata, _ = study(np.random.default_rng(0), 40)
    last(adata, "sex", "unique")
    adata.obs["batch"] = ["2" if at >= 38 else name for at, name in enumerate(adata.obs["batch"])]
    fixed = corrected(adata, protect="sex", save_model=tmp_path / "model")
    assert b"unique" not in (tmp_path / "model").read_bytes()
    model = pc.Confounded.load(tmp_path / "model")
    frame = pd.concat([adata.to_df(), adata.obs[["batch", "sex"]]], axis=1)
    np.testing.assert_allclose(model.transform(frame), fixed, atol=1e-4)
    with pytest.raises(ValueError, match="has not seen 'F'"):
        model.transform(frame.replace({"sex": {"f": "F"}}))
