"""The method's building blocks against outside references."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression, Ridge

from pyconfounded._method.hide.scores import Curve
from pyconfounded._numerics import draws, glm, normal, tables


@pytest.mark.parametrize("logistic", [False, True])
@pytest.mark.parametrize("groups", [2, 12])
def test_masked_regression_matches_scikit_learn(logistic, groups, monkeypatch):
    monkeypatch.setattr(glm, "SETTLED", 0.0)
    monkeypatch.setattr(glm, "MOST_STEPS", 24)
    ours, peer, _ = regressions(logistic, groups)
    np.testing.assert_allclose(ours, peer, atol=5e-3)


@pytest.mark.parametrize("logistic", [False, True])
def test_a_regression_that_has_settled_is_well_inside_its_sampling_noise(logistic):
    ours, peer, design = regressions(logistic, 12)
    assert (design @ (ours - peer)).std() < 0.05  # the fitted values' standard error is about 0.5


def test_no_gene_stops_far_from_its_optimum(monkeypatch):
    """Markers of a few clusters make steps overshoot, after which a conjugate direction can fail to descend."""
    generator, group = torch.Generator().manual_seed(0), torch.arange(1000) // 125
    clusters = torch.eye(12)[torch.randint(12, (1000,), generator=generator)]
    columns = torch.cat([torch.full((1000, 1), 10), 0.8 * clusters], 1)
    terms = torch.randn(20, 2000, generator=generator)
    logits = 2 * clusters @ terms[:12] + 2 * terms[12:][group] - 3
    values = (torch.rand(1000, 2000, generator=generator) < logits.sigmoid()).float()
    regression = glm.Regression.of(columns, group, 0.5)

    def loss():
        weights, own = regression.logistic(values, torch.ones_like(values))
        fitted = columns @ weights + own[group]
        prior = weights[1:].square().sum(0) + 0.5 * own.square().sum(0)
        return (torch.nn.functional.softplus(fitted) - values * fitted).sum(0) + prior / 2

    settled = loss()
    monkeypatch.setattr(glm, "SETTLED", 1e-5)
    monkeypatch.setattr(glm, "MOST_STEPS", 100)
    assert (settled - loss()).max() < 1  # sampling noise is 10: half a nat for each of the 21 weights


def regressions(logistic, groups):
    rng = np.random.default_rng(0)
    features, group = rng.normal(size=(300, 4)), np.arange(300) * groups // 300
    mask = rng.random((300, 3)) < [0.1, 0.7, 1]
    design = np.c_[np.ones(300), features, np.eye(groups)[group]]
    values = design @ rng.normal(size=(5 + groups, 3)) + rng.logistic(size=(300, 3))
    values = values > 0 if logistic else values
    prior_sd = np.array([100] + [0.5**0.5] * 4 + [1] * groups)
    arrays = (design[:, :5] * prior_sd[:5], values * mask, mask)
    columns, *rest = (torch.tensor(array, dtype=torch.float32) for array in arrays)
    peer = LogisticRegression(C=0.5, tol=1e-8) if logistic else Ridge(2)
    fits = (peer.fit(design[rows, 1:], values[rows, gene]) for gene, rows in enumerate(mask.T))
    weights = np.array([np.r_[fit.intercept_, fit.coef_.ravel()] for fit in fits]).T
    regression = glm.Regression.of(columns, torch.tensor(group), 2.0)
    ours = torch.cat((regression.logistic if logistic else regression.linear)(*rest)).numpy()
    return ours * prior_sd[:, None], weights, design


def test_normal_functions_match_scipy():
    scores = torch.linspace(-4, 4, 101)
    np.testing.assert_allclose(normal.normal_cdf(scores), stats.norm.cdf(scores), rtol=1e-4)
    np.testing.assert_allclose(normal.normal_quantile(normal.normal_cdf(scores)), scores, atol=1e-3)


def test_keyed_draws_are_uniform_and_independent():
    rows = draws.row_keys(torch.eye(400))
    values = draws.uniform(rows, draws.gene_keys(400, 0, rows.device)).numpy()
    assert len(rows.unique()) == 400
    assert stats.kstest(values.ravel(), "uniform").pvalue > 0.001
    for matrix in (values, values.T):
        assert np.abs(np.corrcoef(matrix) - np.eye(400)).max() < 0.28


def test_scores_are_near_normal_and_invert():
    values = torch.tensor(np.random.default_rng(0).gamma(2, size=(3000, 1)), dtype=torch.float32)
    curve = Curve.fit(values, torch.ones_like(values))
    scores = curve.scores(values)
    assert stats.kstest(scores[:, 0], "norm").statistic < 0.03
    np.testing.assert_allclose(curve.values(scores), values, atol=1e-3)


def test_a_table_is_read_as_numpy_interpolates():
    table, at = torch.tensor([[[0.0], [1], [5]], [[2], [2], [3]]]), torch.linspace(-2, 2, 37)[:, None]
    for group in (0, 1):
        found = tables.look_up(table, at, 2, torch.full((37,), group))
        np.testing.assert_allclose(found, np.interp(at, [-2, 0, 2], table[group, :, 0]), atol=1e-6)
