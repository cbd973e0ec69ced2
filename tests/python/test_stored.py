"""What earlier releases stored still opens, and does what it did."""

import json
import re
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from helpers import dense
from safetensors import safe_open

import pyconfounded as pc

FIXTURES = Path(__file__).with_name("fixtures")
VERSION_1 = ["sparse", "counts_two_keys", "protected_missing", "reference", "adapted", "paper"]
VERSION_2 = [
    "replicates",
    "fractions",
    "two_keys",
    "two_keys_cells",
    "reference",
    "reference_cells",
    "zeros_kept",
    "zeros_kept_bulk",
    "adapted",
    "adapted_cells",
    "use_rep",
]


@pytest.mark.parametrize("name", VERSION_1)
def test_a_version_1_model_gives_its_stored_output(name, tmp_path):
    """Of each input's 40 rows, the model was fitted on the first 24."""
    stored = ad.read_h5ad(FIXTURES / "v1" / f"{name}.h5ad")
    design = {role: stored.obs[list(columns)] for role, columns in stored.uns["design"].items()}
    pc.Confounded.load(FIXTURES / "v1" / f"{name}.safetensors").save(tmp_path / "again")
    for path in (FIXTURES / "v1" / f"{name}.safetensors", tmp_path / "again"):
        fixed = pc.Confounded.load(path).transform(stored.X, **design)
        # Another CPU rounds differently, which can tip a value at the edge of a zero.
        close = np.isclose(dense(fixed), dense(stored.layers["confounded"]), rtol=1e-3, atol=1e-3, equal_nan=True)
        assert close.mean() > 0.997


@pytest.mark.parametrize("name", ["linear", "latent", "paper"])
def test_a_version_2_model_gives_its_stored_output(name):
    stored, model = (
        ad.read_h5ad(FIXTURES / "v2" / f"{name}.h5ad"),
        pc.Confounded.load(FIXTURES / "v2" / f"{name}.safetensors"),
    )
    fixed = model.transform(stored.X, batch=stored.obs["batch"])
    assert np.isclose(dense(fixed), dense(stored.layers["confounded"]), rtol=1e-3, atol=1e-3).mean() > 0.997
    assert not np.allclose(dense(fixed), dense(stored.X), atol=0.1)


@pytest.mark.parametrize("name", VERSION_2)
def test_each_design_of_version_2_gives_its_stored_output(name, tmp_path):
    stored = ad.read_h5ad(FIXTURES / "v2" / f"{name}.h5ad")
    design = {role: stored.obs[list(columns)] for role, columns in stored.uns["design"].items()}
    pc.Confounded.load(FIXTURES / "v2" / f"{name}.safetensors").save(tmp_path / "again")
    for path in (FIXTURES / "v2" / f"{name}.safetensors", tmp_path / "again"):
        model = pc.Confounded.load(path)
        np.testing.assert_allclose(model.embed(stored.X, **design), stored.obsm["X_confounded"], atol=2e-3)
        if name != "use_rep":
            fixed = dense(model.transform(stored.X, **design))
            close = np.isclose(fixed, dense(stored.layers["confounded"]), rtol=1e-3, atol=1e-3, equal_nan=True)
            assert close.mean() > 0.997


@pytest.mark.parametrize(
    "name", sorted(f"{path.parent.name}/{path.stem}" for path in FIXTURES.glob("v[34]/*.safetensors"))
)
def test_a_model_of_version_3_or_4_gives_its_stored_output(name):
    stored = ad.read_h5ad(FIXTURES / f"{name}.h5ad")
    design = {role: stored.obs[list(columns)] for role, columns in stored.uns["design"].items()}
    model = pc.Confounded.load(FIXTURES / f"{name}.safetensors")
    fixed = dense(model.transform(stored.X, **design))
    assert np.isclose(fixed, dense(stored.layers["confounded"]), rtol=2e-3, atol=2e-3).mean() > 0.99
    assert not np.allclose(fixed, dense(stored.X), atol=0.05)
    np.testing.assert_allclose(model.embed(stored.X, **design), stored.obsm["X_confounded"], atol=5e-3)


def test_a_version_3_model_gives_its_stored_labels():
    stored = ad.read_h5ad(FIXTURES / "v3" / "labels.h5ad")
    query = ad.AnnData(stored.X, stored.obs[["batch"]], stored.var)
    pc.pp.confounded(query, model=FIXTURES / "v3" / "labels.safetensors")
    assert (query.obs["label_predicted"].astype(str) == stored.obs["label_predicted"].astype(str)).mean() > 0.95


def test_a_version_4_lasso_model_gives_its_stored_chances():
    stored = ad.read_h5ad(FIXTURES / "v4" / "lasso.h5ad")
    chances = pc.tl.LassoModel.load(FIXTURES / "v4" / "lasso.model").predict(stored)
    np.testing.assert_allclose(chances, stored.obs["chance"], atol=1e-3)


def test_format_1_still_opens():
    stored, model = ad.read_h5ad(FIXTURES / "result_v1.h5ad"), pc.Confounded.load(FIXTURES / "model_v1.safetensors")
    fixed = model.transform(stored.X, batch=stored.obs["batch"], protect=stored.obs["label"])
    # Another CPU rounds differently, which can tip a value at the edge of a zero.
    assert np.isclose(dense(fixed), dense(stored.layers["confounded"]), atol=1e-2).mean() > 0.999
    assert stored.uns["confounded"]["version"] == 1
    assert stored.uns["confounded"]["diagnostics"]["moved"] == model.diagnostics_["moved"]


@pytest.mark.parametrize("path", ["v1/sparse", "v1/reference", "v2/linear", "v2/latent", "v2/adapted"])
def test_an_old_model_learns_a_new_batch_and_is_saved_again(path, tmp_path):
    stored = ad.read_h5ad(FIXTURES / f"{path}.h5ad")
    roles = stored.uns.get("design", {"batch": ["batch"]})
    design = {role: stored.obs[list(columns)] for role, columns in roles.items()}
    model = pc.Confounded.load(FIXTURES / f"{path}.safetensors")
    before = dense(model.transform(stored.X, **design))
    rates = np.random.default_rng(0).lognormal(0, 1, stored.n_vars)
    values = before * rates if before.max() > 50 else np.log1p(np.expm1(before) * rates)
    new = design | {"batch": ["later"] * len(values)}
    model.adapt(values, **new).save(tmp_path / "again")
    model = pc.Confounded.load(tmp_path / "again")
    np.testing.assert_array_equal(dense(model.transform(stored.X, **design)), before)
    fixed = dense(model.transform(values, **new))
    gaps = [np.log1p(each.mean(0)) - np.log1p(before.mean(0)) for each in (fixed, values)]
    assert np.std(gaps[0]) < 0.6 * np.std(gaps[1])


def _entries(node):
    if isinstance(node, dict):
        return set(node).union(*(_entries(value) for name, value in node.items() if name != "layer_weights"))
    return set().union(*map(_entries, node)) if isinstance(node, list) else set()


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ({"n_samples": 40}, {}),
        ({"n_samples": 400, "scale": "counts"}, {}),
        ({"n_samples": 400, "scale": "counts"}, {"hide": True}),
        ({"n_samples": 40}, {"method": pc.Paper(iterations=2)}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*has collapsed")
def test_the_docs_name_every_entry_of_a_model(data, options, tmp_path):
    pc.pp.confounded(pc.datasets.simulate(n_genes=60, **data), save_model=tmp_path / "model", **options)
    with safe_open(tmp_path / "model", "np") as file:
        model = json.loads(file.metadata()["document"])["model"]
    documented = re.findall(r"`(\w+)`", (Path(__file__).parents[2] / "docs" / "formats.md").read_text())
    assert _entries(model) - set(documented) == {"tensor"}
