"""The published network."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import corrected, dense, difference, error

import pyconfounded as pc
from pyconfounded._paper.network import Network

pytestmark = pytest.mark.filterwarnings("ignore:The network")
SHORT = pc.Paper(iterations=12, disc_layers=2, code_size=5)


@pytest.mark.parametrize(
    "change",
    [
        {"ae_layers": 1},
        {"disc_layers": 1},
        {"code_size": 6},
        {"scaling": "sigmoid"},
        {"loss_weight": 50},
        {"learning_rate": 1e-3},
        {"iterations": 13},
        {"minibatch_size": 20},
        {"early_stopping": 1},
        {"as_run": False},
        {"draw": False},
    ],
    ids=lambda change: next(iter(change)),
)
def test_every_setting_takes_effect(bulk, change):
    assert (corrected(bulk, method=SHORT) != corrected(bulk, method=replace(SHORT, **change))).mean() > 0.9


def test_the_adversary_narrows_the_gap_that_the_autoencoder_alone_keeps(bulk):
    options = pc.Paper.supplement(iterations=400, disc_layers=1, code_size=10, learning_rate=1e-3)
    alone, against = (corrected(bulk, method=replace(options, loss_weight=weight)) for weight in (0, 0.01))
    first = bulk.obs["batch"] == "batch0"
    raw, kept, left = (np.linalg.norm(difference(values, first)) for values in (bulk.X, alone, against))
    assert error(alone, bulk.X) < 0.35
    assert kept > 0.5 * raw
    assert left < 0.75 * kept  # 0.5 to 0.6 over seeds; a larger weight swings more


def test_the_autoencoders_loss_is_the_published_one():
    network, scaled = Network(4, 2, pc.Paper(ae_layers=0, code_size=1)), torch.full((3, 4), 0.25)
    for weight in network.parameters():
        torch.nn.init.zeros_(weight)
    torch.nn.init.ones_(network.encoder[0].bias)  # a mean and a log variance of 1
    own, judged = network.losses(scaled, torch.ones(3, 4), torch.tensor([0, 1, 0]), 1.0)
    assert own.item() == pytest.approx((4 * np.log(2) + (np.e - 1) / 2) / 4)
    assert judged.item() == pytest.approx(np.log(2))


def test_saves_loads_and_resumes_on_other_batches(bulk, tmp_path):
    before = torch.get_rng_state()
    pc.pp.confounded(bulk, method=SHORT, save_model=tmp_path / "model")
    assert torch.equal(before, torch.get_rng_state())
    bulk.write_h5ad(tmp_path / "out.h5ad")
    losses = bulk.uns["confounded"]["losses"]
    np.testing.assert_allclose(losses["dual_loss"], losses["ae_loss"] - losses["disc_loss"], atol=1e-6)
    assert bulk.obsm["X_confounded"].shape == (90, 5)
    model = pc.Confounded.load(tmp_path / "model")
    np.testing.assert_array_equal(model.transform(bulk.X, batch=bulk.obs["batch"]), bulk.layers["confounded"])
    np.testing.assert_allclose(model.transform(bulk.X[:1], batch=["new"]), bulk.layers["confounded"][:1], rtol=1e-4)
    model.set_params(method=replace(SHORT, iterations=4)).resume(bulk.X, batch=np.arange(90) % 5)
    np.testing.assert_array_equal(model.losses_["ae_loss"][:12], losses["ae_loss"])
    assert len(model.losses_["ae_loss"]) == 16
    # At a learning rate near zero, more training keeps the output only if it starts from the saved weights.
    trained = model.transform(bulk.X, batch=bulk.obs["batch"])
    model.set_params(method=replace(SHORT, learning_rate=1e-12)).resume(bulk.X, batch=bulk.obs["batch"])
    np.testing.assert_allclose(model.transform(bulk.X, batch=bulk.obs["batch"]), trained, atol=1e-4)
    with pytest.raises(ValueError, match="code_size=5"):
        model.set_params(method=replace(SHORT, code_size=6)).resume(bulk.X, batch=bulk.obs["batch"])


@pytest.mark.parametrize("scaling", ["linear", "sigmoid"])
def test_constant_genes_missing_values_and_counts(bulk, counts, scaling):
    bulk.X[:, 0], bulk.X[3, 4] = 2.5, np.nan
    fixed = corrected(bulk, method=replace(SHORT, scaling=scaling))
    np.testing.assert_array_equal(np.isfinite(fixed), np.isfinite(bulk.X))
    assert (fixed[:, 0] == 2.5).all()
    fixed = corrected(counts, method=replace(SHORT, scaling=scaling))
    assert fixed.dtype == counts.X.dtype
    np.testing.assert_allclose(fixed.sum(1), dense(counts.X).sum(1), rtol=0.2)


def test_what_it_cannot_do_is_refused(bulk):
    with pytest.raises(ValueError, match="has no `protect`"):
        corrected(bulk, method="paper", protect="label")
    for wrong in ({"iterations": 0}, {"scaling": "log"}, {"learning_rate": 0}, {"code_size": 2.5}):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            pc.Paper(**wrong)


@pytest.fixture
def patterns():
    """Pixels that are on or off by a sample's label, as digits are."""
    adata = pc.datasets.simulate(200, 100, linear=0.1)
    adata.X = (adata.X.mean(0) + 0.3 < adata.X).astype(np.float32) * 0.9
    return adata


def test_the_network_as_run_learns_and_a_collapse_is_named(patterns, recwarn):
    quick = {"iterations": 250, "learning_rate": 1e-3}
    assert error(corrected(patterns, method=pc.Paper(**quick)), patterns.X) < 0.8
    assert not any("collapsed" in str(one.message) for one in recwarn)
    with pytest.warns(UserWarning, match="collapsed to each gene's mean.*iterations"):
        corrected(patterns, method=pc.Paper.supplement(iterations=50))


def test_a_run_that_is_still_learning_is_named(patterns):
    with pytest.warns(UserWarning, match="hasn't converged.*iterations"):
        corrected(patterns, method=pc.Paper(iterations=100, disc_layers=1, loss_weight=0))


def test_the_defaults_are_the_sources_layers():
    network = Network(50, 3, pc.Paper())
    widths = [layer.out_features for layer in network.modules() if isinstance(layer, torch.nn.Linear)]
    assert widths == [500, 500, 40, 500, 500, 50, 1024, 512, 512, 128, 3]


def test_the_draw_is_seeded_and_free_of_row_order(bulk):
    model, order = pc.Confounded(method=SHORT).fit(bulk.X, batch=bulk.obs["batch"]), np.arange(90)[::-7]
    whole = model.transform(bulk.X, batch=bulk.obs["batch"])
    np.testing.assert_allclose(model.transform(bulk.X[order], batch=order), whole[order], atol=1e-4)
