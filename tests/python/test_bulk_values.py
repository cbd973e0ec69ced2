"""Bulk values that are not plain logs, and designs that are not plain batches."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import annotated, corrected, correlated, difference, forest_auc, loss, slope

import pyconfounded as pc
from pyconfounded._numerics import blocks

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*spread unevenly"),
    pytest.mark.filterwarnings("ignore:.*are zero throughout a batch"),
]


def low_counts(samples, shift, seed=0):
    """About a quarter are zeros."""
    rng = np.random.default_rng(seed)
    batch = np.arange(samples) % 2
    logs = rng.normal(1, 2, 2000) + rng.normal(0, 0.7, (samples, 2000)) + rng.normal(0, shift, (2, 2000))[batch]
    return rng.poisson(2**logs), batch


def gap(values, batch):
    return np.sqrt(np.mean((np.nanmean(values[batch == 1], 0) - np.nanmean(values[batch == 0], 0)) ** 2))


def per_million(counts):
    return counts / counts.sum(1, keepdims=True) * 1e6


LOGS = {
    "log1p": np.log1p,
    "small pseudocount": lambda counts: np.log2(counts + 0.001),
    "log CPM": lambda counts: np.log2(per_million(counts) + 1),
    "voom": lambda counts: np.log2((counts + 0.5) / (counts.sum(1, keepdims=True) + 1) * 1e6),
}


@pytest.mark.parametrize("kind", LOGS)
def test_what_is_at_the_floor_stays_and_nothing_goes_under_it(kind):
    counts, batch = low_counts(60, 0.5)
    values = LOGS[kind](counts).astype(np.float32)
    fixed = corrected(annotated(values, batch))
    np.testing.assert_allclose(fixed[counts == 0], values[counts == 0], atol=1e-5)
    assert (fixed >= values.min(1, keepdims=True) - 1e-5).all()
    high = counts.min(0) > 0
    assert gap(fixed[:, high], batch) < 0.3 * gap(values[:, high], batch)


@pytest.mark.parametrize("kind", LOGS)
def test_batches_drawn_by_lot_are_not_planted(kind):
    counts, batch = low_counts(80, 0)
    assert forest_auc(corrected(annotated(LOGS[kind](counts), batch)), batch) < 0.7


def test_zeros_that_stay_leave_no_gap_between_the_batches():
    counts, batch = low_counts(200, 1)
    values = np.log2(counts + 1)
    assert gap(corrected(annotated(values, batch)), batch) < 0.15 * gap(values, batch)


@pytest.mark.parametrize("cells", [20, 96])
def test_a_small_set_of_cells_can_be_named_as_such(cells):
    adata = pc.datasets.simulate(cells, 300, scale="counts")
    pc.pp.confounded(adata, kind="cells")
    assert "single cells" in adata.uns["confounded"]["diagnostics"]["composition_reason"]
    assert adata.layers["confounded"].nnz < 1.3 * adata.X.nnz


@pytest.mark.parametrize("unlog", [False, True])
def test_zero_for_not_measured_stays_and_is_left_out_of_the_fit(unlog):
    truth, rng = correlated(40, 0)
    batch = np.arange(40) % 2
    logs = truth + 12 + np.outer(batch, rng.normal(0, 0.7, 400))
    missing = rng.random(logs.shape) < rng.uniform(0, 0.5, (2, 400))[batch]
    values = np.where(missing, 0, 2**logs if unlog else logs)
    fixed = corrected(annotated(values, batch))
    assert not fixed[missing].any()
    np.testing.assert_allclose(
        fixed[~missing], corrected(annotated(np.where(missing, np.nan, values), batch))[~missing], rtol=1e-3
    )


@pytest.mark.parametrize("off", ["zero", "background"])
def test_a_y_gene_takes_its_shift_from_the_samples_in_which_it_is_on(off):
    rng = np.random.default_rng(0)
    batch = np.arange(24) % 2
    male = np.arange(24) // 2 < np.where(batch, 9, 3)
    logs = rng.normal(7, 2, 1000) + rng.normal(0, 0.3, (24, 1000)) + rng.normal(0, 0.3, (2, 1000))[batch]
    logs[:, :6] = np.where(male, 10.5, -20 if off == "zero" else 4)[:, None] + rng.normal(0, 0.3, (24, 6))
    fixed = corrected(annotated(rng.poisson(2**logs) if off == "zero" else logs, batch))
    men = np.log2(fixed[male, :6]) if off == "zero" else fixed[male, :6]
    assert abs(difference(men, batch[male] == 1).mean()) < 0.2


def test_whole_intensities_give_what_decimals_give():
    truth, _ = correlated(24, 0)
    batch = np.arange(24) % 2
    values = 2 ** (truth + 8 - batch[:, None])
    fixed = corrected(annotated(values.round(), batch))
    np.testing.assert_allclose(fixed, corrected(annotated(values, batch)), rtol=5e-3)
    assert np.median(fixed[batch == 0].mean(0) / fixed[batch == 1].mean(0)) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("samples", [40, 400])
def test_binary_stays_binary(samples):
    rng = np.random.default_rng(0)
    batch = np.arange(samples) % 2
    values = (rng.random((samples, 200)) < rng.uniform(0.2, 0.9, (2, 200))[batch]).astype(int)
    assert set(np.unique(corrected(annotated(values, batch), composition="same"))) == {0, 1}


@pytest.mark.parametrize(("rows", "named"), [([5], "samples 's5'"), (slice(2, None, 3), "batches '2'")])
def test_unlogged_samples_beside_logged_ones_are_refused_by_name(rows, named):
    values, _ = correlated(24, 0)
    values[rows] = 2 ** values[rows]
    with pytest.raises(ValueError, match=f"{named} don't look logged"):
        corrected(annotated(values, np.arange(24) % 3))


@pytest.mark.parametrize("unit", [1 / 16, np.log(2), np.log10(2)])
def test_logs_in_other_units_are_corrected(unit):
    truth, _ = correlated(90, 0)
    batch = np.arange(90) % 3
    fixed = corrected(annotated(truth * np.where(batch == 2, unit, 1)[:, None], batch))
    other = batch == 2
    assert np.abs(difference(fixed, other)).mean() < 0.3 * fixed.std(0).mean()
    assert np.median(fixed[other].std(0) / fixed[~other].std(0)) == pytest.approx(1, abs=0.3)


@pytest.mark.filterwarnings("ignore:Each batch holds one value")
@pytest.mark.parametrize("batches", [2, 3, 6])
@pytest.mark.parametrize("jitter", [0, 1])
def test_a_removed_column_that_follows_the_batch_leaves_no_effect_in(batches, jitter):
    truth, rng = correlated(48, 0)
    batch = np.arange(48) * batches // 48
    values = truth + rng.normal(0, 0.3, (batches, 400))[batch]
    adata = annotated(values, batch, day=7.0 * batch + jitter * rng.random(48))
    assert loss(corrected(adata, remove="day"), truth) < 1.15 * loss(corrected(adata), truth)


def test_one_batch_loses_its_drift():
    truth, rng = correlated(48, 0)
    values = truth + np.outer(np.linspace(-1, 1, 48), rng.normal(0, 0.7, 400))
    fixed = corrected(annotated(values, ["a"] * 48, order=np.arange(48.0)), remove="order")
    assert loss(fixed, truth) < 0.1 * loss(values, truth)


def paired(later_in_second_batch):
    people, rng = correlated(24, 0)
    later = np.arange(48) % 2 == 1
    batch = rng.random(48) < np.where(later, later_in_second_batch, 1 - later_in_second_batch)
    effect = 0.5 * (np.arange(400) < 80)
    values = people.repeat(2, 0) + rng.normal(0, 0.2, (48, 400)) + np.outer(later, effect)
    values += np.outer(batch, rng.normal(0, 0.3, 400))
    return annotated(values, batch, later=later, subject=np.arange(48) // 2), effect


@pytest.mark.parametrize("share", [0.5, 0.8])
def test_an_effect_within_subjects_stays(share):
    adata, effect = paired(share)
    fixed = corrected(adata, protect="later", replicates="subject")
    assert slope(difference(fixed, adata.obs["later"]), effect) == pytest.approx(1, abs=0.1)


def test_visits_that_each_fill_a_batch_are_refused():
    with pytest.raises(ValueError, match="can't be told apart"):
        corrected(paired(1)[0], protect="later", replicates="subject")


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
def test_sparse_bulk_data_may_have_replicates(container):
    rng = np.random.default_rng(0)
    subject = np.arange(120) // 2
    batch = np.arange(120) % 2
    logs = rng.normal(0, 1.5, 400) + rng.normal(size=(60, 400))[subject] + rng.normal(0, 0.5, (2, 400))[batch]
    counts = rng.poisson(np.exp(logs))
    fixed = corrected(annotated(container(counts), batch, subject=subject), replicates="subject")
    assert gap(np.log1p(fixed), batch) < 0.4 * gap(np.log1p(counts), batch)


def test_low_bulk_counts_are_corrected_at_any_number_of_samples():
    left = {}
    for size in (49, 51, 149, 151, 499, 501):
        counts, batch = low_counts(2 * size, 0.5)
        counts = counts[:, counts.mean(0) > 2]
        left[size] = gap(np.log1p(corrected(annotated(counts, batch))), batch) / gap(np.log1p(counts), batch)
    assert pd.Series(left).max() < 0.2


def test_no_statistic_depends_on_the_blocks(monkeypatch):
    counts, batch = low_counts(40, 0.5)
    adata = annotated(np.log1p(counts), batch, group=np.arange(40) % 3 == 0)
    whole = corrected(adata, protect="group")
    monkeypatch.setattr(blocks, "STRIP", (96, 96))
    monkeypatch.setattr(blocks, "PIECE_VALUES", 2**9)
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 2**13)
    np.testing.assert_allclose(corrected(adata, protect="group"), whole, atol=1e-3)
