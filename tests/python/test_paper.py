"""The published network."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import corrected, dense, difference, error

import pyconfounded as pc
from pyconfounded._paper.network import Network

SHORT = pc.Paper(iterations=6, disc_layers=2, code_size=5)


@pytest.mark.parametrize(
    "change",
    [
        {"ae_layers": 2},
        {"disc_layers": 1},
        {"code_size": 6},
        {"scaling": "linear"},
        {"loss_weight": 50},
        {"learning_rate": 1e-3},
        {"iterations": 7},
        {"minibatch_size": 20},
        {"early_stopping": 1},
    ],
    ids=lambda change: next(iter(change)),
)
def test_every_setting_takes_effect(bulk, change):
    assert (corrected(bulk, method=SHORT) != corrected(bulk, method=replace(SHORT, **change))).mean() > 0.9


def test_the_adversary_narrows_the_gap_that_the_autoencoder_alone_keeps(bulk):
    options = pc.Paper(iterations=400, disc_layers=1, code_size=10, learning_rate=1e-3)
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
    np.testing.assert_allclose(model.transform(bulk.X[:1], batch=["new"]), bulk.layers["confounded"][:1], rtol=1e-5)
    model.set_params(method=replace(SHORT, iterations=4)).resume(bulk.X, batch=np.arange(90) % 5)
    np.testing.assert_array_equal(model.losses_["ae_loss"][:6], losses["ae_loss"])
    assert len(model.losses_["ae_loss"]) == 10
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
