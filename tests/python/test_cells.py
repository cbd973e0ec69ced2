"""Batches of different composition: no state is merged, and none is invented."""

import numpy as np
import pytest
from helpers import corrected, dense, difference, log_normalised, loss, nearby, profile_gap, sequenced, slope, types
from scipy.stats import spearmanr
from sklearn.decomposition import PCA

import pyconfounded as pc


def programme(time, rng, genes=500):
    """A third of the genes rise or fall, each at a time of its own."""
    return rng.normal(0, 1.2, genes) * (rng.random(genes) < 0.35) * np.tanh(6 * (time[:, None] - rng.random(genes)))


def views(adata):
    return adata.obsm["X_confounded"], PCA(20, random_state=0).fit_transform(dense(adata.layers["confounded"]))


@pytest.mark.parametrize("spread", [0, 0.4])
@pytest.mark.parametrize("branching", [False, True])
def test_a_time_course_keeps_its_order_and_loses_its_batch_effect(spread, branching):
    rng, batch = np.random.default_rng(0), np.repeat(np.arange(3), 250)
    time, arm = batch / 4 + rng.uniform(0, 0.5, 750), rng.random((750, 1)) < 0.5
    rates = programme(time, rng) + branching * time[:, None] * np.where(arm, *rng.normal(0, 0.5, (2, 1, 500)))
    adata = sequenced(rates, batch, spread, rng)
    pc.pp.confounded(adata)
    for points in views(adata):
        assert spearmanr(nearby(points, time), time)[0] > 0.95
    both = (time > 0.25) & (time < 0.5) & (batch < 2)
    assert difference(nearby(adata.obsm["X_confounded"], batch)[both], batch[both] == 1) < 0.35
    before, after = (profile_gap(x[both], batch[both] == 1) for x in (adata.X, adata.layers["confounded"]))
    assert after < 0.5 * before if spread else after <= before


@pytest.mark.parametrize("spread", [0, 0.3])
def test_sorted_samples_are_left_with_a_warning_unless_they_are_declared_the_same(spread):
    rng, batch = np.random.default_rng(0), np.repeat(np.arange(3), 120)
    adata = sequenced(types(batch, rng), batch, spread, rng)
    with pytest.warns(UserWarning, match='share too little.*composition="same".*protect'):
        pc.pp.confounded(adata)
    np.testing.assert_array_equal(dense(adata.layers["confounded"]), dense(adata.X))
    assert (nearby(adata.obsm["X_confounded"], batch) == batch).mean() > 0.99
    assert (
        adata.obs["confounded_support"].max() == adata.uns["confounded"]["diagnostics"]["batches"]["overlap"].max() == 0
    )
    same = corrected(adata, composition="same")
    assert profile_gap(same, batch == 0) < 0.4 * profile_gap(adata.X, batch == 0)


@pytest.mark.parametrize("seed", range(3))
def test_batches_with_no_type_in_common_keep_their_types_and_their_genes(seed):
    adata = pc.datasets.simulate(2400, 800, n_types=8, scale="counts", random_state=seed)
    adata.X, label = log_normalised(adata.X), adata.obs.pop("label").cat.codes.to_numpy()
    own = np.where(adata.obs["batch"] == "batch0", label < 4, label >= 4)
    fixed = pc.pp.confounded(adata[own], copy=True)
    assert (nearby(fixed.obsm["X_confounded"], label[own]) == label[own]).mean() > 0.99
    assert fixed.obs["confounded_support"].mean() < 0.1
    assert loss(fixed.layers["confounded"], fixed.X) < 1e-3


@pytest.mark.parametrize("size", [15, 120])
def test_a_type_that_one_batch_lacks_stays_apart_and_has_no_support(size):
    rng, batch = np.random.default_rng(0), np.arange(600) % 2
    label = np.where((batch == 1) & (np.arange(600) < 2 * size), 3, rng.integers(3, size=600))
    adata = sequenced(types(label, rng), batch, 0.4, rng)
    pc.pp.confounded(adata)
    for points in views(adata):
        assert nearby(points, label == 3)[label == 3].mean() > 0.95
    support = adata.obs["confounded_support"]
    assert support[label == 3].mean() < 0.1 < 0.8 < support[label != 3].mean()
    before, after = (profile_gap(x[label < 3], batch[label < 3] == 0) for x in (adata.X, adata.layers["confounded"]))
    assert after < 0.3 * before


@pytest.mark.parametrize("kind", ["cells", "counts", "bulk counts"])
def test_keeping_zeros_changes_none_and_nears_each_value(kind):
    adata = pc.datasets.simulate(40 if kind == "bulk counts" else 600, 200, scale="counts")
    raw, truth = log_normalised(adata.X), log_normalised(adata.layers["truth"])
    adata.X = raw if kind == "cells" else adata.X
    fixed = corrected(adata, zeros="keep")
    np.testing.assert_array_equal(fixed == 0, dense(raw) == 0)
    assert loss(fixed if kind == "cells" else log_normalised(fixed), truth) < loss(raw, truth)


@pytest.mark.filterwarnings("ignore:.*spread unevenly")
def test_a_protected_response_of_one_type_stays_in_that_type():
    rng, donor = np.random.default_rng(0), np.arange(1200) % 6
    label, treated = rng.integers(3, size=1200), donor < 3
    response = rng.normal(0, 1, 500) * (rng.random(500) < 0.2)
    adata = sequenced(types(label, rng) + np.outer(treated & (label == 0), response), donor, 0.3, rng)
    adata.obs["treated"] = treated
    fixed, raw = corrected(adata, protect="treated"), dense(adata.X)
    before, after = ([difference(x[rows], treated[rows]) for rows in (label == 0, label > 0)] for x in (raw, fixed))
    assert (fixed != raw).mean() > 0.1
    assert slope(after[0], before[0]) > 0.9
    assert abs(slope(after[1] - before[1], before[0] - before[1])) < 0.05


def test_each_genes_change_is_recorded_and_the_largest_are_named(cells, caplog):
    pc.pp.confounded(cells)
    change = np.sqrt(np.square(dense(cells.layers["confounded"]) - dense(cells.X)).mean(0))
    np.testing.assert_allclose(cells.var["confounded_change"], change, atol=1e-4)
    assert repr(cells.var_names[change.argmax()]) in caplog.text
