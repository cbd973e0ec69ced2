"""The method's building blocks against outside references."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression, Ridge

from pyconfounded._numerics import draws, glm, normal
from pyconfounded._residual.hurdle.scores import normal_scores


@pytest.mark.parametrize("logistic", [False, True])
def test_masked_regression_matches_scikit_learn(logistic):
    rng = np.random.default_rng(0)
    features, mask = rng.normal(size=(300, 4)), rng.random((300, 3)) < 0.7
    values = features @ rng.normal(size=(4, 3)) + 1 + rng.logistic(size=(300, 3))
    values = values > 0 if logistic else values
    arrays = (np.c_[np.ones(300), features], [1e-4, 2, 2, 2, 2], values, mask)
    ours = glm.regress(*(torch.tensor(array, dtype=torch.float32) for array in arrays), logistic=logistic)
    for gene, rows in enumerate(mask.T):
        peer = (LogisticRegression(C=0.5, tol=1e-8) if logistic else Ridge(2)).fit(features[rows], values[rows, gene])
        np.testing.assert_allclose(ours[:, gene], np.r_[peer.intercept_, peer.coef_.ravel()], atol=5e-3)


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
    curve, gene = normal_scores(values, torch.ones_like(values)), torch.zeros(3000, dtype=torch.int32)
    scores = curve(values[:, 0], gene)
    assert stats.kstest(scores, "norm").statistic < 0.03
    np.testing.assert_allclose(curve.inverse()(scores, gene), values[:, 0], rtol=0.02, atol=0.01)
