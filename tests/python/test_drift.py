"""`order=`: drift along the run goes, and nothing else."""

import numpy as np
import pandas as pd
import pytest
from helpers import annotated, corrected, correlated, difference, loss, slope

import pyconfounded as pc
from pyconfounded._cli import main


def drifting(size=1.0, *, batches=2, seed=0, runs=160):
    """Every eighth run is a pooled control. Also gives the truth."""
    truth, rng = correlated(runs, seed, genes=120)
    order, batch = np.arange(runs), np.arange(runs) * batches // runs
    is_pool = order % 8 == 0
    truth[is_pool] = truth.mean(0) + rng.normal(0, 0.05, (is_pool.sum(), 120))
    waves = np.column_stack([np.sin(order / 15), np.cos(order / 40)])
    values = truth + size * waves @ rng.normal(0, 0.5, (2, 120)) + rng.normal(0, 0.3, (batches, 120))[batch]
    pool = pd.Categorical(np.where(is_pool, "qc", None))
    return annotated(values.astype(np.float32), batch, order=order, pool=pool), truth


@pytest.mark.parametrize("batches", [1, 2])
def test_drift_goes_and_pools_help(batches):
    adata, truth = drifting(batches=batches)
    samples = adata.obs["pool"].isna().to_numpy()
    plain, ordered, pooled = (
        loss(values[samples], truth[samples])
        for values in (adata.X, corrected(adata, order="order"), corrected(adata, order="order", replicates="pool"))
    )
    assert pooled < ordered < 0.2 * plain


@pytest.mark.parametrize("seed", range(3))
def test_without_drift_next_to_nothing_changes(seed):
    adata, _ = drifting(0, seed=seed)
    assert loss(corrected(adata, order="order"), corrected(adata)) < 0.003


def test_what_pools_show_of_each_sample_goes():
    adata, truth = drifting(0, runs=400)
    rng = np.random.default_rng(1)
    adata.X += (rng.normal(size=(400, 1)) * rng.normal(0, 0.4, 120)).astype(np.float32)
    assert loss(corrected(adata, order="order", replicates="pool"), truth) < 0.3 * loss(corrected(adata), truth)


def test_what_varies_in_the_pools_alone_is_not_put_into_the_samples():
    adata, _ = drifting(0, runs=400)
    is_pool = adata.obs["pool"].notna().to_numpy()
    adata.X[is_pool, :6] += np.random.default_rng(1).normal(0, 3, (is_pool.sum(), 1)).astype(np.float32)
    fixed, plain = corrected(adata, order="order", replicates="pool"), corrected(adata)
    assert (fixed[~is_pool].var(0) < 1.05 * plain[~is_pool].var(0)).all()


def test_a_protected_effect_that_follows_the_order_stays_and_so_do_gaps():
    adata, _ = drifting(batches=1)
    rng = np.random.default_rng(1)
    is_case, effect = rng.random(160) < np.linspace(0.1, 0.9, 160), rng.normal(0, 0.5, 120)
    adata.X += (is_case[:, None] * effect).astype(np.float32)
    adata.X[rng.random(adata.shape) < 0.2] = np.nan
    adata.obs["case"] = is_case
    fixed = corrected(adata, order="order", protect="case")
    np.testing.assert_array_equal(np.isnan(fixed), np.isnan(adata.X))
    filled = np.where(np.isnan(fixed), pd.DataFrame(fixed).groupby(is_case).transform("mean"), fixed)
    assert slope(difference(filled, is_case), effect) == pytest.approx(1, abs=0.1)


def test_readings_that_are_whole_numbers_are_no_counts():
    adata, _ = drifting()
    adata.X = (2**adata.X * 4).round()
    pc.pp.confounded(adata, order="order")
    assert adata.uns["confounded"]["params"]["scale"] == "linear"


def test_times_and_the_rows_order_change_nothing():
    adata, _ = drifting()
    expected = corrected(adata, order="order")
    adata.obs["time"] = (pd.Timestamp("2024-03-01") + pd.to_timedelta(adata.obs["order"], "min")).astype(str)
    np.testing.assert_allclose(corrected(adata[::-1].copy(), order="time")[::-1], expected, atol=0.03)
    adata.obs["time"] = "Monday"
    with pytest.raises(ValueError, match="takes numbers, or times"):
        corrected(adata, order="time")


def test_a_saved_model_and_the_command_do_the_same_and_learn_a_new_run(tmp_path):
    adata, truth = drifting(batches=4, runs=320)
    new = (adata.obs["batch"] == "3").to_numpy()
    old = adata[~new].copy()
    expected = corrected(old, order="order", replicates="pool")
    given, out, model = (str(tmp_path / name) for name in ("in.h5ad", "out.h5ad", "model"))
    old.write_h5ad(given)
    assert main(["correct", given, "-o", out, "--order", "order", "--replicates", "pool", "--save-model", model]) == 0
    assert main(["apply", model, given, "-o", out]) == 0
    np.testing.assert_allclose(pc.read(out).layers["confounded"], expected, atol=1e-4)
    estimator = pc.Confounded.load(model)
    some = estimator.transform(old.X[:5], batch=old.obs["batch"][:5], order=old.obs["order"][:5].to_numpy())
    np.testing.assert_allclose(some, expected[:5], atol=1e-4)
    assert loss(corrected(adata[new].copy(), model=model), truth[new]) < 0.4 * loss(adata.X[new], truth[new])


def test_the_plot_shows_both_and_cells_are_refused(cells):
    adata, _ = drifting()
    pc.pp.confounded(adata, order="order", replicates="pool")
    before, after = (ax.collections[1].get_offsets() for ax in pc.pl.drift(adata, "g3", replicates="pool"))
    np.testing.assert_allclose(before, np.c_[np.arange(0, 160, 8), adata.X[::8, 3]])
    assert after[:, 1].std() < before[:, 1].std() / 2
    cells.obs["order"] = np.arange(len(cells))
    with pytest.raises(ValueError, match="are cells, leave out `order`"):
        corrected(cells, order="order", kind="cells")
