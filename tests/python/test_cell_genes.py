"""Each batch's capture and ambient RNA: what is taken out, and what is never written in."""

import numpy as np
import pytest
import torch
from helpers import annotated, corrected, dense, log_normalised, loss, profile_gap, types

import pyconfounded as pc
from pyconfounded._data import sampling
from pyconfounded._method.cells.shrinkage import shrunk_ambient


def molecules(cells, batches, *, spread=0.3, seed=0, genes=500):
    """The expected counts of three types, with each batch's capture. Also gives the batch, the type and a generator."""
    rng, batch = np.random.default_rng(seed), np.arange(cells) % batches
    label = rng.integers(3, size=cells)
    logs = rng.normal(-0.5, 1, genes) + types(label, rng, genes) + rng.normal(0, spread, (batches, genes))[batch]
    return np.exp(logs) * rng.lognormal(0, 0.2, (cells, 1)), batch, label, rng


def gap_left(adata, fixed, rows, among=slice(None)):
    return profile_gap(fixed[among], rows[among]) / profile_gap(adata.X[among], rows[among])


@pytest.mark.parametrize("seed", range(3))
def test_planted_rates_are_recovered(seed):
    expected, batch, _, rng = molecules(1200, 3, spread=0, seed=seed)
    rates = rng.normal(0, 0.3, (3, 500))
    adata = annotated(log_normalised(rng.poisson(expected * np.exp(rates[batch]))), batch)
    before, after = (np.expm1(dense(x))[batch == 0].sum(0) for x in (adata.X, corrected(adata)))
    planted = rates[0] - rates.mean(0)
    removed, is_well_seen = np.log(before / after), expected.mean(0) > 0.5
    assert np.corrcoef(removed[is_well_seen], planted[is_well_seen])[0, 1] > 0.95
    assert np.polyfit(removed, planted, 1)[0] == pytest.approx(1, abs=0.1)  # as for any posterior mean


def test_counts_keep_their_zeros_and_their_totals():
    expected, batch, _, rng = molecules(600, 2)
    adata = annotated(rng.poisson(expected), batch)
    fixed = corrected(adata)
    assert not fixed[adata.X == 0].any()
    np.testing.assert_allclose(fixed.sum(1), adata.X.sum(1), rtol=0.06)
    assert profile_gap(log_normalised(fixed), batch == 0) < 0.3 * profile_gap(log_normalised(adata.X), batch == 0)


def test_every_cell_counts_though_the_state_comes_from_a_few(monkeypatch):
    expected, batch, _, rng = molecules(6000, 2)
    adata = annotated(log_normalised(rng.poisson(expected)), batch)
    from_few = pc.Confounded().fit(adata.X[:400], batch=batch[:400]).transform(adata.X, batch=batch)
    monkeypatch.setattr(sampling, "FIT_ROWS", 400)
    monkeypatch.setattr(sampling, "CELLS_PER_BATCH", 200)
    pc.pp.confounded(adata)
    assert list(adata.uns["confounded"]["diagnostics"]["batches"]["fitted_samples"]) == [200, 200]
    assert gap_left(adata, adata.layers["confounded"], batch == 0) < 0.75 * gap_left(adata, from_few, batch == 0)


@pytest.mark.parametrize("lacking", [slice(0, 20), slice(None)], ids=["some genes", "a failed library"])
@pytest.mark.filterwarnings("ignore:The batches '2' share too little")
def test_what_one_batch_lacks_is_corrected_in_the_others(lacking):
    expected, batch, _, rng = molecules(1200, 3)
    expected[batch == 2, lacking] *= 0.003
    adata = annotated(log_normalised(rng.poisson(expected) + np.eye(1, 500, 499, dtype=int)), batch)
    fixed = np.mean([corrected(adata, random_state=seed)[batch < 2, :20] for seed in range(3)], axis=0)
    raw = dense(adata.X)[batch < 2, :20]
    assert profile_gap(fixed, batch[batch < 2] == 0) < 0.4 * profile_gap(raw, batch[batch < 2] == 0)
    assert np.expm1(fixed).sum() == pytest.approx(np.expm1(raw).sum(), rel=0.1)


@pytest.mark.parametrize("hide", [False, True])
def test_a_gene_that_some_batches_lack_stays_zero_there_and_is_named(hide):
    expected, batch, _, rng = molecules(1200, 4)
    expected += 0.2
    expected[:, 7] = 2 * (batch < 2)
    expected[:, 8] = 0.002
    with pytest.warns(UserWarning, match="The genes 'g7' are zero throughout a batch"):
        fixed = corrected(annotated(log_normalised(rng.poisson(expected)), batch), hide=hide)
    assert not fixed[batch >= 2, 7].any()


def test_ambient_rna_leaves_the_batch_that_has_it_and_enters_none():
    expected, batch, label, rng = molecules(1800, 3, spread=0.15)
    expected[:, :10] = np.where(label[:, None] == 0, 30, 0.02)
    expected[batch == 0] += 0.15 * expected[batch == 0].mean(0)
    adata = annotated(log_normalised(rng.poisson(expected)), batch)
    before, after = (np.expm1(dense(x)[:, :10]).mean(1) for x in (adata.X, corrected(adata)))
    dirty, clean = (label > 0) & (batch == 0), (label > 0) & (batch > 0)
    assert after[dirty].mean() < 0.35 * before[dirty].mean()
    assert after[clean].mean() < 1.25 * before[clean].mean()
    assert after[label == 0].mean() == pytest.approx(before[label == 0].mean(), rel=0.1)


def test_one_unlucky_batch_in_many_gives_the_others_no_ambient_rna():
    shares = torch.zeros(100, 200)
    shares[0] = -0.03
    shares[1] = 0.1
    information = torch.full_like(shares, 1e4)
    is_reference = torch.zeros(100, dtype=torch.bool)
    ambient = shrunk_ambient(shares * information, information, torch.ones(200), is_reference, torch.ones(100, 3))
    assert ambient.any(dim=1).nonzero().tolist() == [[1]]
    np.testing.assert_allclose(ambient[1], 0.1, rtol=0.02)


def test_a_y_gene_stays_in_men_and_out_of_women():
    expected, batch, _, rng = molecules(1800, 6)
    is_man = batch < 3
    expected[:, 0] = np.where(is_man, 3 * np.exp([-0.3, 0, 0.3, 0, 0, 0])[batch], 0.02)
    adata = annotated(log_normalised(rng.poisson(expected)), batch)
    before, after = (np.bincount(batch, np.expm1(dense(x)[:, 0])) for x in (adata.X, corrected(adata)))
    np.testing.assert_allclose(after[3:], before[3:], rtol=0.15)
    assert after[:3].mean() == pytest.approx(before[:3].mean(), rel=0.15)
    assert after[:3].std() < 0.4 * before[:3].std()


@pytest.mark.parametrize("change", ["cells", "genes", "seed"])
def test_order_and_seed_barely_move_the_result(change):
    expected, batch, _, rng = molecules(900, 3)
    adata = annotated(log_normalised(rng.poisson(expected)), batch)
    rows = rng.permutation(900) if change == "cells" else np.arange(900)
    genes = rng.permutation(500) if change == "genes" else np.arange(500)
    first = corrected(adata)[rows][:, genes]
    again = corrected(adata[rows][:, genes], random_state=int(change == "seed"))
    assert np.linalg.norm(again - first) < 0.15 * np.linalg.norm(first - dense(adata.X)[rows][:, genes])


@pytest.mark.parametrize("as_counts", [False, True])
def test_antibodies_and_genes_are_each_corrected_on_their_own(as_counts):
    expected, batch, label, rng = molecules(900, 2)
    stain = np.exp(rng.normal(4, 1, (3, 20))[label] + rng.normal(0, 0.4, (2, 20))[batch] + 1.5 * batch[:, None])
    counts = rng.poisson(np.hstack([expected, stain * rng.lognormal(0, 0.5, (900, 1))]))
    adata = annotated(counts if as_counts else log_normalised(counts), batch)
    adata.var["feature_types"] = ["Gene Expression"] * 500 + ["Antibody Capture"] * 20
    fixed = corrected(adata) if as_counts else np.expm1(corrected(adata))
    for kind in (slice(500), slice(500, None)):
        before, after = (profile_gap(log_normalised(x[:, kind]), batch == 0) for x in (counts, fixed))
        assert after < 0.35 * before


def test_a_continuous_confounder_goes():
    expected, batch, _, rng = molecules(900, 2)
    stress = rng.normal(size=900)
    counts = rng.poisson(expected * np.exp(np.outer(stress, rng.normal(0, 0.2, 500))))
    adata = annotated(log_normalised(counts), batch, stress=stress)
    assert gap_left(adata, corrected(adata, remove="stress"), stress > 0) < 0.4


def test_missing_values_stay_missing_and_bias_no_rate():
    expected, batch, _, rng = molecules(900, 2)
    adata = annotated(dense(log_normalised(rng.poisson(expected))), batch)
    whole, raw = corrected(adata), adata.X.copy()
    missing = rng.random(adata.shape) < np.where(batch == 0, 0.2, 0.02)[:, None]
    adata.X[missing] = np.nan
    fixed = corrected(adata)
    np.testing.assert_array_equal(np.isnan(fixed), missing)
    assert loss(fixed, whole) < 0.15 * loss(raw, whole)


def test_many_small_samples_from_a_few_studies():
    expected, sample, _, rng = molecules(1800, 60, spread=0.05)
    study = sample % 3
    adata = annotated(log_normalised(rng.poisson(expected * np.exp(rng.normal(0, 0.4, (3, 500)))[study])), sample)
    without_effect = profile_gap(log_normalised(rng.poisson(expected)), study == 0)
    assert profile_gap(corrected(adata), study == 0) < 1.5 * without_effect < 0.4 * profile_gap(adata.X, study == 0)


def test_no_figure_jumps_as_the_effect_grows():
    left = []
    for spread in np.geomspace(0.02, 0.64, 11):
        expected, batch, _, rng = molecules(600, 2, spread=spread)
        adata = annotated(log_normalised(rng.poisson(expected)), batch)
        left.append(gap_left(adata, corrected(adata), batch == 0))
    assert left[0] > 0.95
    assert left[-1] < 0.2
    assert np.diff(left).min() > -0.35
    assert np.diff(left).max() < 0.03
