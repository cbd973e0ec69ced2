"""What the data is taken as, and that one study gives one result however it was prepared."""

import numpy as np
import pytest
import scanpy as sc
import scipy.sparse as sp
from helpers import annotated, corrected, correlated, dense, difference

import pyconfounded as pc
from pyconfounded._anndata.described import description_of
from pyconfounded._cli import main


def normalised(counts, total=1e4):
    return counts / counts.sum(1, keepdims=True) * total


def residuals(counts):
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    return (counts - expected) / np.sqrt(expected + expected**2 / 100)


def regressed(counts):
    logs, design = np.log1p(normalised(counts)), np.column_stack([np.ones(len(counts)), counts.sum(1)])
    return sc.pp.scale(logs - design @ np.linalg.lstsq(design, logs, rcond=None)[0], max_value=10)


LOGS = {"e": np.log1p, "2": lambda x: np.log2(1 + x), "10": lambda x: np.log10(1 + x)}
PREPARED = {
    "counts": (lambda counts: counts, "counts"),
    "log2": (lambda counts: np.log2(1 + normalised(counts)), "logs to base 2, with a floor at 0"),
    "log10 of some genes": (
        lambda counts: np.log10(1 + normalised(counts))[:, ::2],
        "logs to base 10, with a floor at 0",
    ),
    "a small total": (lambda counts: normalised(counts, 300)[:, ::2], "linear"),
    "shares": (lambda counts: normalised(counts, 1), "fractions"),
    "scaled": (lambda counts: sc.pp.scale(np.log1p(normalised(counts)), max_value=10), "log ratios or scores"),
    "regressed": (regressed, "log ratios or scores"),
    "residuals": (residuals, "log ratios or scores"),
}


@pytest.fixture(scope="module")
def study():
    return pc.datasets.simulate(400, 300, n_batches=4, scale="counts")


def like(study, values):
    return annotated(np.asarray(values, np.float32), study.obs["batch"])


def microbiome(samples):
    rng, batch = np.random.default_rng(0), np.arange(samples) % 2
    logs = rng.normal(3, 2.5, 200) + rng.normal(0, 1, (samples, 200)) + rng.normal(0, 1, (2, 200))[batch]
    return annotated(rng.poisson(np.exp(logs)) * (rng.random(logs.shape) < 0.5), batch)


def gap(values, adata):
    return np.linalg.norm(difference(values, adata.obs["batch"] == "0"))


@pytest.mark.parametrize("way", PREPARED)
def test_cells_are_cells_however_they_were_prepared(study, way):
    prepare, words = PREPARED[way]
    found = description_of(like(study, prepare(dense(study.X).astype(float))), None)
    assert (found.kind, found.is_in_doubt, str(found.scale)) == ("cells", False, words)


@pytest.mark.parametrize("seed", range(3))
def test_bulk_z_scores_are_bulk_at_any_size(seed):
    logs, _ = correlated(30 * 7**seed, seed)
    assert description_of(annotated(sc.pp.scale(logs), np.zeros(len(logs))), None).kind == "bulk"
    some_zeros = np.maximum(logs, np.quantile(logs, 0.08, axis=0))
    for values in (np.exp2(logs), some_zeros):
        assert description_of(annotated(sc.pp.scale(values), np.zeros(len(logs))), None).kind == "bulk"


def test_the_base_of_the_logs_changes_no_correction_and_no_test(study):
    linear, group = normalised(dense(study.X)), study.obs["batch"].cat.codes.to_numpy() % 2
    fixed, tests = {}, {}
    for base, logged in LOGS.items():
        adata = like(study, logged(linear))
        fixed[base] = corrected(adata) / logged(np.e - 1)
        adata.obs["group"] = group
        tests[base] = pc.tl.differential(adata, "group", sample_key="batch").sort_values("gene")["statistic"]
    for base in ("2", "10"):
        assert np.std(fixed[base] - fixed["e"]) < 0.05 * np.std(fixed["e"] - np.log1p(linear))
        np.testing.assert_allclose(tests[base], tests["e"], atol=0.01)


def test_a_model_refuses_logs_of_another_base(study):
    linear = normalised(dense(study.X))
    model = pc.Confounded().fit(np.log1p(linear), batch=study.obs["batch"])
    with pytest.raises(ValueError, match="another base"):
        model.transform(np.log2(1 + linear), batch=study.obs["batch"])


def test_the_user_comes_before_the_object_and_that_before_the_values(bulk):
    bulk.X = np.abs(bulk.X)
    assert description_of(bulk, None).scale.base == 2
    bulk.uns["log1p"] = {"base": 10}
    assert description_of(bulk, None).scale.base == 10
    assert description_of(bulk, None, scale="log1p").scale.base == np.e
    bulk.X = (2**bulk.X).round()  # as after the counts were put back
    assert description_of(bulk, None).scale.name == "counts"


def test_the_log_and_uns_give_the_description(cells, caplog):
    pc.pp.confounded(cells)
    entry = cells.uns["confounded"]
    assert entry["params"]["kind"] == "cells"
    assert "taken as cells, since genes drop out" in entry["diagnostics"]["data"]
    assert entry["diagnostics"]["data"] in caplog.text


def test_sparse_bulk_data_is_asked_for_its_kind_unless_something_tells(tmp_path, capsys):
    adata = microbiome(300)
    with pytest.raises(ValueError, match='kind="cells" or kind="bulk"'):
        pc.pp.confounded(adata)
    adata.write_h5ad(path := tmp_path / "taxa.h5ad")
    assert main(["correct", str(path)]) == 1
    assert "--kind bulk" in capsys.readouterr().err
    assert main(["correct", str(path), "--kind", "bulk"]) == 0
    assert description_of(adata[:80], None).kind == "bulk"
    adata.var_names = [f"OTU_{at}" for at in range(adata.n_vars)]
    np.testing.assert_array_equal(corrected(adata), pc.read(tmp_path / "taxa_confounded.h5ad").layers["confounded"])


@pytest.mark.parametrize("form", ["counts", "shares", "logs"])
def test_sparse_bulk_data_is_corrected_and_keeps_its_zeros(form):
    adata = microbiome(80)
    logs = lambda values: np.log1p(normalised(dense(values)))  # noqa: E731
    before = logs(adata.X)
    adata.X = {"counts": sp.csr_matrix(adata.X), "shares": normalised(adata.X, 1), "logs": before}[form]
    fixed = corrected(adata)
    assert not fixed[before == 0].any()
    assert gap(fixed if form == "logs" else logs(fixed), adata) < 0.7 * gap(before, adata)


def test_small_concentrations_give_what_a_smaller_unit_gives():
    rng, batch = np.random.default_rng(0), np.arange(60) % 2
    values = 2 ** (rng.uniform(-6, 2, 150) + rng.normal(0, 0.5, (60, 150)) + rng.normal(0, 0.6, (2, 150))[batch])
    assert values.max() < 50
    np.testing.assert_allclose(
        corrected(annotated(values, batch)) * 1e3, corrected(annotated(values * 1e3, batch)), 1e-3
    )


@pytest.mark.parametrize("name", ["Blank", "water"])
@pytest.mark.parametrize("composition", ["auto", "same"])
def test_blanks_stay_as_they_are_and_the_samples_are_corrected_as_without_them(name, composition, tmp_path):
    rng, batch, is_blank = np.random.default_rng(0), np.arange(60) % 2, np.arange(60) >= 54
    values = 2 ** (rng.normal(12, 2, 200) + rng.normal(0, 0.5, (60, 200)) + rng.normal(0, 1, (2, 200))[batch])
    values[is_blank] = 2 ** (rng.normal(3, 0.5, 200) + rng.normal(0, 0.3, (6, 200)))
    adata = annotated(values, batch, group=np.where(is_blank, name, "sample"))
    fixed = corrected(adata, protect="group", composition=composition, save_model=tmp_path / "model")
    np.testing.assert_array_equal(fixed[is_blank], values[is_blank])
    assert gap(np.log2(fixed[:54]), adata[:54]) < 0.1 * gap(np.log2(values[:54]), adata[:54])
    np.testing.assert_allclose(corrected(adata, model=tmp_path / "model"), fixed, rtol=1e-5)


def test_a_diluted_group_is_no_blank():
    logs, rng = correlated(60, 0)
    batch, is_diluted = np.arange(60) % 2, np.arange(60) >= 48
    adata = annotated(logs + rng.normal(0, 1, (2, 400))[batch] - 5 * is_diluted[:, None], batch, group=is_diluted)
    assert gap(corrected(adata, protect="group")[48:], adata[48:]) < 0.4 * gap(adata.X[48:], adata[48:])


def test_size_factors_stand_for_the_totals(tmp_path):
    """Most genes are halved in one batch, so the totals would move the others."""
    rng, batch = np.random.default_rng(0), np.arange(24) % 2
    depth = rng.lognormal(0, 0.4, 24)
    rates = 2 ** (rng.normal(9, 1, 400) + rng.normal(0, 0.1, (24, 400)) - np.outer(batch, np.arange(400) >= 100))
    adata = annotated(rng.poisson(rates * depth[:, None]), batch, depth=depth)
    fixed = corrected(adata, size_factors="depth", save_model=tmp_path / "model")
    np.testing.assert_allclose(difference(np.log2(fixed / depth[:, None]), batch == 0), 0, atol=0.1)
    np.testing.assert_array_equal(corrected(adata, model=tmp_path / "model"), fixed)
    np.testing.assert_array_equal(pc.Confounded().fit_transform(adata.X, batch=batch, size_factors=depth), fixed)
    adata.obs.loc["s3", "depth"] = 0
    with pytest.raises(ValueError, match="must all be numbers over 0"):
        corrected(adata, size_factors="depth")


def test_marked_variable_genes_define_the_embedding_unless_all_are_asked_for(cells):
    def embedding(**options):
        return pc.pp.confounded(cells, copy=True, output="embedding", **options).obsm["X_confounded"]

    whole = embedding()
    cells.var["highly_variable"] = mask = np.arange(cells.n_vars) % 3 > 0
    np.testing.assert_array_equal(embedding(), embedding(mask_var=mask))
    np.testing.assert_array_equal(embedding(mask_var=None), whole)
    assert not np.allclose(embedding(), whole)


@pytest.mark.parametrize(
    ("data", "options", "unused"),
    [
        ("bulk", {"strength": 2}, "strength"),
        ("bulk", {"labels": "label"}, "labels"),
        ("bulk", {"size_factors": "size"}, "size_factors"),
        ("bulk", {"hide": True, "output": "embedding"}, "hide"),
        ("cells", {"strength": 2, "composition": "same"}, "strength"),
        ("cells", {"replicates": "label", "kind": "cells"}, "replicates"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(data, options, unused, request):
    adata = request.getfixturevalue(data)
    adata.obs["size"] = 1.0
    with pytest.raises(ValueError, match=f"leave out `{unused}`"):
        pc.pp.confounded(adata, **options)
