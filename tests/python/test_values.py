"""Values are taken as they are: their scale, bounds and sums stay, and no single one switches the model."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from helpers import annotated, corrected, correlated, dense, difference

import pyconfounded as pc

BATCH = np.arange(24) % 2


@pytest.fixture
def logs():
    truth, rng = correlated(24, 0)
    return truth + np.outer(BATCH, rng.normal(0, 0.7, 400))


def gap(values):
    return np.linalg.norm(difference(values, BATCH == 0))


@pytest.mark.parametrize("whole", [1, 100])
def test_betas_keep_their_bounds(logs, whole):
    betas = whole / (1 + np.exp(2 * (8 - logs)))
    adata = pc.pp.confounded(annotated(betas, BATCH), copy=True)
    fixed = adata.layers["confounded"]
    assert adata.uns["confounded"]["params"]["scale"] == "fraction"
    assert 0 <= fixed.min() <= fixed.max() <= whole
    assert gap(fixed) < 0.3 * gap(betas)


@pytest.mark.parametrize("total", [1, 100, 1e6])
def test_proportions_keep_their_sums_also_around_skipped_genes(logs, total):
    shares = total * 2**logs / (2**logs).sum(1, keepdims=True)
    fixed = corrected(annotated(shares, BATCH), skip_genes=["g1", "g2"])
    np.testing.assert_allclose(fixed.sum(1), total, rtol=1e-4)
    np.testing.assert_array_equal(fixed[:, 1:3], shares[:, 1:3])
    assert gap(np.log(fixed)) < 0.3 * gap(np.log(shares))


def test_fractional_counts_keep_their_totals(logs):
    rng = np.random.default_rng(0)
    counts = rng.poisson(2**logs * (1 + 2 * BATCH[:, None])) + rng.random(logs.shape) * (np.arange(400) < 250)
    adata = pc.pp.confounded(annotated(counts, BATCH), copy=True)
    assert adata.uns["confounded"]["params"]["scale"] == "counts"
    np.testing.assert_allclose(adata.layers["confounded"].sum(1), counts.sum(1), rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("scale", ["log", "linear"])
def test_the_unit_changes_nothing(logs, unit, scale):
    values = logs if scale == "log" else 2**logs
    np.testing.assert_allclose(
        corrected(annotated(values * unit, BATCH), scale=scale) / unit,
        corrected(annotated(values, BATCH), scale=scale),
        rtol=5e-3,
    )


@pytest.mark.parametrize("samples", [6, 24])
def test_a_gene_that_a_batch_lacks_is_left_and_named(logs, samples):
    counts, batch = np.random.default_rng(0).poisson(2 ** logs[:samples]), BATCH[:samples]
    counts[batch == 0, 7] = 0
    with pytest.warns(UserWarning, match="'g7' are zero throughout a batch"):
        adata = pc.pp.confounded(annotated(counts, batch), copy=True)
    np.testing.assert_array_equal(adata.layers["confounded"][:, 7], counts[:, 7])
    assert list(adata.var.query("confounded_skipped").index) == ["g7"]


def test_a_gene_that_one_plate_of_many_lacks_stays_there_and_is_corrected_elsewhere():
    (truth, rng), batch = correlated(150, 0, 100), np.arange(150) % 25
    counts = rng.poisson(2 ** (truth + rng.normal(0, 1, (25, 100))[batch]))
    counts[batch == 0, :70:10] = 0
    counts[:, 99] = rng.poisson(0.5, 150)
    fixed = corrected(annotated(counts, batch))
    assert not fixed[batch == 0, :70:10].any()
    assert np.log(fixed[batch > 0, 10]).var() < 0.6 * np.log(counts[batch > 0, 10]).var()


@pytest.mark.parametrize("form", ["names", "mask", "column"])
def test_skipped_genes_come_back_exactly(cells, form):
    cells.var["sex"] = mask = np.arange(cells.n_vars) < 3
    pc.pp.confounded(cells, skip_genes={"names": list(cells.var_names[:3]), "mask": mask, "column": "sex"}[form])
    changed = (dense(cells.layers["confounded"]) != dense(cells.X)).any(0)
    np.testing.assert_array_equal(changed, ~cells.var["confounded_skipped"])
    assert not changed[:3].any()


@pytest.mark.parametrize("kind", ["log", "counts"])
def test_a_placeholder_is_named_and_left_and_the_rest_is_corrected_as_without_it(logs, kind):
    values = logs if kind == "log" else (2**logs).round()
    expected, odd = corrected(annotated(values, BATCH)), values.copy()
    odd[3, 5] = -999
    with pytest.warns(UserWarning, match="'-999', in 'g5'"):
        fixed = corrected(annotated(odd, BATCH))
    assert fixed[3, 5] == -999
    assert np.std((fixed - expected)[:, 6:]) < 0.05 * np.std(expected - values)


def test_a_tiny_negative_leaves_cells_sparse(cells):
    filled = np.mean(corrected(cells) != 0)
    cells.X.data[0] = -1e-6
    assert np.mean(corrected(cells) != 0) == pytest.approx(filled, abs=0.01)


@pytest.mark.parametrize("kind", ["bulk", "cells"])
def test_only_values_near_the_detection_limit_become_zero(kind):
    rng, batch = np.random.default_rng(0), np.arange(400 if kind == "cells" else 24) % 2
    counts = dense(pc.datasets.simulate(len(batch), 150, scale="counts", linear=0).X)
    counts = rng.binomial(counts, rng.uniform(0.3, 1, (2, 150))[batch])
    counts[:, 0] = rng.poisson(300, len(batch)) * (rng.random(len(batch)) < np.where(batch, 0.95, 0.3))
    fixed = corrected(annotated(counts, batch))
    assert counts[fixed == 0].max() <= 30


def test_scaled_cells_are_named(cells):
    values = dense(cells.X)
    cells.X = (values - values.mean(0)) / values.std(0)
    with pytest.warns(UserWarning, match="scaled"):
        pc.pp.confounded(cells)


@pytest.mark.parametrize("fitted", ["log", "linear", "counts"])
@pytest.mark.parametrize("given", ["log", "linear", "counts", "z-scores"])
def test_a_model_refuses_another_scale(logs, fitted, given):
    forms = {
        "log": logs,
        "linear": 2**logs,
        "counts": (2**logs).round(),
        "z-scores": (logs - logs.mean(0)) / logs.std(0),
    }
    model = pc.Confounded().fit(forms[fitted], batch=BATCH)
    if given == fitted or {fitted, given} == {"linear", "counts"}:
        assert np.isfinite(model.transform(forms[given], batch=BATCH)).all()
    else:
        with pytest.raises(ValueError, match=f"fitted on the {fitted} scale"):
            model.transform(forms[given], batch=BATCH)


def test_doubtful_protected_columns_get_a_warning_and_the_log_gives_their_type(logs, caplog):
    adata = annotated(logs, BATCH, coded=np.arange(24) // 8, age=["#DIV/0!", *map(str, 40 + np.arange(23) // 2)])
    with pytest.warns(UserWarning, match="'coded' .* as a continuous covariate"):
        corrected(adata, protect="coded")
    with pytest.warns(UserWarning, match="'#DIV/0!' among its numbers"):
        corrected(adata, protect="age")
    assert "Protected 'coded' as a continuous covariate" in caplog.text
    assert "Protected 'age' as 13 groups" in caplog.text


def test_rounding_barely_moves_a_transform(cells):
    model, nudged = pc.Confounded().fit(cells.X, batch=cells.obs["batch"]), sp.csr_matrix(dense(cells.X).round(5))
    first, second = (dense(model.transform(values, batch=cells.obs["batch"])) for values in (cells.X, nudged))
    assert np.std(second - first) < 0.03 * np.std(first - dense(cells.X))


@pytest.mark.parametrize("kind", ["bulk", "cells"])
def test_torchs_global_settings_change_nothing_and_are_kept(kind, request):
    adata = request.getfixturevalue(kind)
    expected = corrected(adata)
    torch.set_default_dtype(torch.float64)
    torch.set_float32_matmul_precision("medium")
    try:
        np.testing.assert_array_equal(corrected(adata), expected)
        assert (torch.get_default_dtype(), torch.get_float32_matmul_precision()) == (torch.float64, "medium")
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")
