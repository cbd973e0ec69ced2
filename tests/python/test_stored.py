"""What earlier releases stored still opens, and does what it did."""

from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from helpers import dense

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


def test_format_1_still_opens():
    stored, model = ad.read_h5ad(FIXTURES / "result_v1.h5ad"), pc.Confounded.load(FIXTURES / "model_v1.safetensors")
    fixed = model.transform(stored.X, batch=stored.obs["batch"], protect=stored.obs["label"])
    # Another CPU rounds differently, which can tip a value at the edge of a zero.
    assert np.isclose(dense(fixed), dense(stored.layers["confounded"]), atol=1e-2).mean() > 0.999
    assert stored.uns["confounded"]["version"] == 1
    assert stored.uns["confounded"]["diagnostics"]["moved"] == model.diagnostics_["moved"]
