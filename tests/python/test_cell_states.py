"""The cells' embedding: its weights, `strength`, protected conditions, and what the log says of it."""

import numpy as np
import pytest
import torch
from anndata import AnnData
from helpers import annotated, corrected, dense, difference, nearby, sequenced, slope, types
from sklearn.decomposition import PCA

import pyconfounded as pc
from pyconfounded._method.cells.mixture import Mixture, _assign
from pyconfounded._method.cells.runs import Runs


def foreign(points, batch):
    """The share of neighbours from the other of two equal batches, which is a half when they are mixed."""
    return np.abs(nearby(points, batch) - batch).mean()


@pytest.fixture
def two_runs():
    rng, batch = np.random.default_rng(0), np.arange(600) % 2
    label = rng.integers(3, size=600)
    return sequenced(types(label, rng), batch, 0.4, rng), batch, label


def test_the_weights_of_each_batch_are_recorded(two_runs, caplog):
    adata, batch, _ = two_runs
    pc.pp.confounded(adata)
    told = adata.uns["confounded"]["diagnostics"]
    assert (told["batches"][["link", "evidence"]] > 0.9).all(axis=None)
    assert told["batches"]["reach"].between(0.1, 1).all()
    assert 0.4 < foreign(adata.obsm["X_confounded"], batch) < 0.6
    assert not len(told["split_clusters"])
    assert "AUC" not in caplog.text


@pytest.mark.filterwarnings("ignore:.*share too little")
def test_strength_goes_from_nothing_to_the_same_composition(two_runs):
    adata, batch, _ = two_runs
    results = [pc.pp.confounded(adata, strength=strength, copy=True) for strength in (1e-4, 1, 1e4)]
    weak, usual, strong = (dense(result.layers["confounded"]) for result in results)
    np.testing.assert_array_equal(weak, dense(adata.X))
    assert foreign(results[0].obsm["X_confounded"], batch) < 0.05
    assert np.linalg.norm(strong - corrected(adata, composition="same")) < 0.1 * np.linalg.norm(usual - weak)


@pytest.mark.parametrize("strength", [-1, np.nan, "high"])
def test_a_strength_that_is_no_amount_is_refused(cells, strength):
    with pytest.raises((ValueError, TypeError), match="strength"):
        corrected(cells, strength=strength)


def test_a_given_embedding_is_mixed_and_keeps_a_type_of_one_batch():
    rng, batch = np.random.default_rng(0), np.arange(800) % 2
    label = np.where((batch == 1) & (np.arange(800) < 100), 3, rng.integers(3, size=800))
    adata = sequenced(types(label, rng), batch, 0.3, rng)
    given = AnnData(obs=adata.obs, obsm={"X_pca": PCA(20, random_state=0).fit_transform(dense(adata.X))})
    pc.pp.confounded(given, use_rep="X_pca")
    points = given.obsm["X_confounded"]
    assert foreign(given.obsm["X_pca"], batch) < 0.05
    assert foreign(points[label < 3], batch[label < 3]) > 0.4
    assert nearby(points, label == 3)[label == 3].mean() > 0.95


@pytest.mark.filterwarnings("ignore:.*spread unevenly")
def test_conditions_that_hold_whole_batches_share_types_and_keep_their_genes():
    rng, donor = np.random.default_rng(0), np.arange(1200) % 6
    label, treated = rng.integers(3, size=1200), donor < 3
    response = rng.normal(0, 0.8, 500) * (rng.random(500) < 0.2)
    adata = sequenced(types(label, rng) + np.outer(treated, response), donor, 0.2, rng)
    adata.obs["treated"] = treated
    pc.pp.confounded(adata, protect="treated")
    assert foreign(adata.obsm["X_confounded"], treated.astype(int)) > 0.4
    assert nearby(adata.obsm["X_confounded"], label == 0)[label == 0].mean() > 0.99
    before, after = (difference(x, treated) for x in (adata.X, adata.layers["confounded"]))
    assert slope(after, before) == pytest.approx(1, abs=0.05)


def test_a_cluster_that_stays_split_is_named_by_its_markers(caplog):
    rng, batch = np.random.default_rng(0), np.arange(800) % 2
    label = rng.integers(3, size=800)
    is_own = (batch == 1) & (label == 0)
    adata = sequenced(types(label, rng) + 5 * np.outer(is_own, np.arange(500) < 15), batch, 0.3, rng)
    pc.pp.confounded(adata)
    split = adata.uns["confounded"]["diagnostics"]["split_clusters"]
    assert any(f"high in g{gene} " in text for gene in range(15) for text in split)
    assert split[0] in caplog.text


def test_a_distant_type_in_an_embedding_is_no_unlogged_sample():
    rng, batch = np.random.default_rng(0), np.arange(1200) % 2
    points = rng.normal(size=(1200, 20)) + batch[:, None]
    points[:120, :2] += 200
    adata = annotated(points, batch)
    adata.obsm["X_pca"] = points
    pc.pp.confounded(adata, use_rep="X_pca")
    assert adata.obsm["X_confounded"][:120, 0].min() > 190


def test_a_cell_keeps_its_cluster_though_its_batch_has_almost_no_share_in_it():
    centres = torch.tensor([[0.0], [100.0]])
    mixture = Mixture(centres, 1.0, moves=torch.zeros(1, 2, 1), log_shares=torch.tensor([[0.0, -200.0]]))
    members = _assign(mixture, centres, Runs(torch.zeros(2, dtype=torch.long)), pressed=torch.ones(1), evenness=1.0)
    np.testing.assert_array_equal(members, np.eye(2))
