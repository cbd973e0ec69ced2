"""Batches of the same composition, against a known truth and against least squares."""

import numpy as np
import pytest
import torch
from helpers import annotated, corrected, correlated, difference, loss, slope

import pyconfounded as pc
from pyconfounded import _rbridge
from pyconfounded._stats.moderation import moderated

pytestmark = pytest.mark.filterwarnings("ignore:.*spread unevenly")


def centred(values, batch):
    return values - np.stack([np.nanmean(values[batch == code], 0) for code in range(batch.max() + 1)])[batch]


@pytest.mark.parametrize("samples", [6, 12, 48])
@pytest.mark.parametrize("size", [0, 0.1, 0.5])
def test_closer_to_the_truth_than_least_squares_and_fades_without_an_effect(samples, size):
    ratios = []
    for seed in range(3):
        (truth, rng), batch = correlated(samples, seed), np.arange(samples) % 2
        values = truth + np.outer(batch, rng.normal(0, size, 400))
        ratios.append(loss(corrected(annotated(values, batch)), truth) / loss(centred(values, batch), truth))
    assert np.mean(ratios) < (0.85 if size else 0.25)


def test_a_shift_along_an_axis_that_varies_anyway_goes():
    (truth, _), batch = correlated(48, 0), np.arange(48) % 2
    _, sizes, axes = np.linalg.svd(truth - truth.mean(0), full_matrices=False)
    values = truth + np.outer(batch, 4 * sizes[0] / 48**0.5 * axes[0])
    assert loss(corrected(annotated(values, batch)), truth) < 0.1 * loss(values, truth)


def test_spread_and_skew_are_aligned_gene_by_gene():
    rng, batch = np.random.default_rng(0), np.arange(400) % 2
    values, gain, bend = rng.normal(size=(400, 200)), rng.lognormal(0, 0.4, 200), rng.uniform(-0.5, 0.5, 200)
    values[batch == 1] = gain * (values + bend * np.abs(values))[batch == 1]
    fixed = corrected(annotated(values, batch))
    for moment in (lambda x: np.log(x.std(0)), lambda x: (((x - x.mean(0)) / x.std(0)) ** 3).mean(0)):
        before, after = (np.std(moment(x[batch == 1]) - moment(x[batch == 0])) for x in (values, fixed))
        assert after < 0.4 * before


def test_a_protected_groups_own_spread_is_no_batch_effect():
    rng, batch = np.random.default_rng(0), np.arange(80) % 2
    tumour = batch ^ (np.arange(80) % 10 < 2)
    values = rng.normal(size=(80, 300)) * (1 + tumour[:, None])
    assert loss(corrected(annotated(values, batch, tumour=tumour), protect="tumour"), values) < 0.005


def test_forty_plates_of_three():
    (truth, rng), batch = correlated(120, 0), np.arange(120) % 40
    values = truth + rng.normal(0, 0.3, (40, 400))[batch]
    assert loss(corrected(annotated(values, batch)), truth) < 0.6 * min(
        loss(centred(values, batch), truth), loss(values, truth)
    )


def test_a_spoilt_sample_spoils_no_other():
    (truth, rng), batch = correlated(24, 0), np.arange(24) % 2
    values = truth + np.outer(batch, rng.normal(0, 0.5, 400))
    clean = loss(corrected(annotated(values, batch))[1:], truth[1:])
    values[0] += rng.normal(0, 5, 400)
    assert loss(corrected(annotated(values, batch))[1:], truth[1:]) < 1.5 * clean


@pytest.mark.parametrize("protect", [(), "sick"])
@pytest.mark.parametrize("bridges_count_as", ["healthy", "their batch's group"])
def test_bridges_tell_the_batch_from_a_group_that_fills_it(protect, bridges_count_as):
    people, rng = correlated(46, 0)
    subject, batch = np.r_[np.arange(26), np.arange(6), np.arange(26, 46)], np.repeat([0, 1], 26)
    effect = rng.normal(0, 0.8, 400) * (rng.random(400) < 0.2)
    truth = people[subject] + np.outer(subject >= 26, effect) + rng.normal(0, 0.1, (52, 400))
    values = truth + np.outer(batch, rng.normal(0, 0.5, 400))
    sick = subject >= 26 if bridges_count_as == "healthy" else batch == 1
    adata = annotated(values, batch, sick=sick, person=np.where(subject < 6, subject, np.nan))
    fixed = corrected(adata, replicates="person", protect=protect)
    assert slope(difference(fixed, subject >= 26), difference(truth, subject >= 26)) == pytest.approx(1, abs=0.05)
    assert loss(fixed, truth) < 0.03 * loss(values, truth)


def test_without_bridges_nothing_can_tell_a_group_from_its_batch():
    batch = np.arange(12) % 2
    adata = annotated(correlated(12, 0)[0], batch, sick=batch == 1, person=np.arange(12))
    with (
        pytest.warns(UserWarning, match="no replicate bridges"),
        pytest.raises(ValueError, match=r"by any method.*replicates"),
    ):
        corrected(adata, protect="sick", replicates="person")


def test_a_batch_that_no_bridge_reaches_is_left_and_named():
    (people, rng), batch = correlated(30, 0), np.repeat([0, 1, 2], 10)
    subject = np.r_[np.arange(10), np.arange(5, 15), np.arange(20, 30)]
    values = (people[subject] + rng.normal(0, 0.1, (30, 400)) + rng.normal(0, 0.5, (3, 400))[batch]).astype(np.float32)
    with pytest.warns(UserWarning, match="batches '2' share too little"):
        fixed = corrected(annotated(values, batch, person=subject), replicates="person")
    np.testing.assert_allclose(fixed[20:], values[20:], atol=1e-4)
    assert np.std(fixed[5:10] - fixed[10:15]) < 0.3 * np.std(values[5:10] - values[10:15])


@pytest.mark.parametrize(
    ("settings", "taken", "reason"),
    [
        ({"n_samples": 60, "n_types": 1}, "same", "bulk experiment"),
        ({"n_samples": 200, "scale": "counts"}, "different", "single cells"),
        ({"n_samples": 200, "imbalance": 0.6}, "different", "distinct types"),
    ],
)
def test_the_assumption_is_told_and_stored(settings, taken, reason, caplog):
    adata = pc.datasets.simulate(n_genes=100, **settings)
    pc.pp.confounded(adata)
    assert adata.uns["confounded"]["params"]["composition"] == taken
    assert reason in adata.uns["confounded"]["diagnostics"]["composition_reason"]
    assert f'Took composition="{taken}", as' in caplog.text


def test_moderated_variances_are_limmas():
    _rbridge.require("limma")
    from rpy2 import robjects

    rng = np.random.default_rng(0)
    variances = 6 / rng.chisquare(6, 500) * rng.chisquare(4, 500) / 4
    theirs = robjects.r("function(x) limma::squeezeVar(x, 4)$var.post")(robjects.FloatVector(variances))
    np.testing.assert_allclose(moderated(torch.tensor(variances), 4), np.array(theirs), rtol=1e-3)
