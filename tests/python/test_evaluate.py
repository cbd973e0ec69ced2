"""Metrics, the design check, the comparison and plots."""

import sys
from itertools import combinations
from types import SimpleNamespace

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import dense
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import rbf_kernel

import pyconfounded as pc
from pyconfounded._metrics import scores
from pyconfounded.tl import _evaluate

pytestmark = pytest.mark.filterwarnings("ignore:.*below chance", "ignore:The network")


def test_scores_of_known_matrices(bulk):
    rng = np.random.default_rng(0)
    bulk.layers["noise"] = rng.normal(size=bulk.shape)
    bulk.obsm["batch"] = np.eye(3)[bulk.obs["batch"].cat.codes]
    table = pc.tl.evaluate(bulk, "batch", "label", layers=["truth", "noise"], embeddings="batch")
    raw, truth, noise, batch = (row for _, row in table.iterrows())
    parts = [bulk.X[rows] for rows in bulk.obs.groupby("batch", observed=True).indices.values()]
    squares = [
        rbf_kernel(a).mean() + rbf_kernel(b).mean() - 2 * rbf_kernel(a, b).mean() for a, b in combinations(parts, 2)
    ]
    assert raw["mmd"] == pytest.approx(np.sqrt(squares).mean(), rel=1e-4)
    assert truth["mse"] == pytest.approx(np.mean((bulk.X - bulk.layers["truth"]) ** 2))
    assert (raw["mse"], raw["batch_chance"], raw["detail"]) == pytest.approx((0, 1 / 3, 1))
    assert min(raw["batch_forest"], raw["forest_leak"], batch["neighbour_leak"], truth["transfer"]) > 0.95
    assert max(truth["forest_leak"], noise["forest_leak"], noise["detail"]) < 0.3
    assert truth["label_forest"] > 0.95 > 0.5 > noise["label_forest"]
    assert np.isnan(batch["mse"])


@pytest.mark.parametrize("seed", range(5))
def test_rank_wins_is_mann_whitneys_u(seed):
    rng = np.random.default_rng(seed)
    votes, member = rng.integers(5, size=(40, 1)), rng.random((40, 1)) < 0.4
    wins = scores.rank_wins(votes, member, np.zeros(40))[0].item()
    assert wins == stats.mannwhitneyu(votes[member], votes[~member]).statistic


def test_composition_is_leak_only_without_labels_and_the_sample_is_bounded(monkeypatch):
    monkeypatch.setattr(_evaluate, "SAMPLES", 400)
    adata = pc.datasets.simulate(900, 50, linear=0, imbalance=0.7)
    adata.obs.loc[adata.obs_names[:9], "label"] = np.nan
    labelled, blind = (pc.tl.evaluate(adata, "batch", key).iloc[0] for key in ("label", None))
    assert labelled["forest_leak"] < 0.3 < 0.6 < blind["forest_leak"]
    assert labelled["n_samples"] == 400
    assert np.isnan(blind["transfer"])


def test_below_chance_is_flagged():
    values, batch = np.random.default_rng(0).normal(size=(2, 30, 500)), np.repeat(["a", "b"], 30)
    centred = (values - values.mean(1, keepdims=True)).reshape(60, 500)
    adata = ad.AnnData(values.reshape(60, 500), {"batch": batch}, layers={"centred": centred})
    with pytest.warns(UserWarning, match="'centred' is below chance. That is an artefact"):
        assert list(pc.tl.evaluate(adata, layers="centred")["below_chance"]) == [False, True]


@pytest.mark.parametrize(
    ("table", "verdict", "information"),
    [
        ([[5, 5], [9, 9]], "balanced", 1),
        ([[10, 2], [2, 10]], "uneven", 1 - (2 / 3) ** 2),
        ([[5, 0], [5, 0], [0, 5], [0, 5]], "nested", 0),
        ([[5, 0], [0, 5]], "confounded", 0),
        ([[5, 5, 0], [5, 5, 0], [0, 0, 5]], "confounded", 0),
    ],
)
def test_check_design(table, verdict, information):
    pairs = np.repeat(list(np.ndindex(np.shape(table))), np.ravel(table), axis=0)
    check = pc.tl.check_design(ad.AnnData(obs=pd.DataFrame(pairs, columns=["b", "l"]).rename(index=str)), "b", "l")
    np.testing.assert_array_equal(check.table, table)
    assert (check.verdict, check.information) == (verdict, pytest.approx(information))
    assert verdict in str(check)


def test_compare_takes_every_kind_of_method(bulk):
    def shifted(adata):
        adata.X += 1
        return adata.X

    raw, bulk.obsm["X_other"] = bulk.X.copy(), bulk.layers["truth"][:, :9]
    methods = ["limma", "mmd_resnet", pc.Paper(iterations=2), "truth", "X_other", shifted, lambda adata: adata.X[:, :5]]
    table = pc.tl.compare(bulk, "batch", "label", methods=methods, protect="label")
    assert list(table.index) == [
        "uncorrected",
        "limma",
        "mmd_resnet",
        "paper",
        "truth",
        "X_other",
        "shifted",
        "<lambda>",
    ]
    np.testing.assert_array_equal(bulk.X, raw)
    assert table.loc["shifted", "mse"] == pytest.approx(1)
    assert table.loc["mmd_resnet", "mmd"] < 0.6 * table.loc["uncorrected", "mmd"]
    assert list(pc.tl.evaluate(bulk).index) == ["uncorrected", "limma", "mmd_resnet", "paper"]
    with pytest.raises(ValueError, match="Did you mean 'combat'"):
        pc.tl.compare(bulk, methods=["kombat"])


def test_compare_gives_counts_for_counts(counts):
    table = pc.tl.compare(counts, "batch", "label")
    assert list(table.index) == ["uncorrected", "confounded", "combat", "combat_seq", "scale_batches"]
    for name in table.index[1:]:
        assert (dense(counts.layers[name]) % 1 == 0).all()
        assert dense(counts.layers[name]).min() == 0
    assert table.loc["combat", "mmd"] < 0.6 * table.loc["uncorrected", "mmd"]


def test_plots_show_every_sample_and_odd_names(bulk, monkeypatch):
    monkeypatch.setitem(sys.modules, "umap", SimpleNamespace(UMAP=lambda **_: PCA(2)))  # it compiles for a minute
    bulk.obs["batch"] = bulk.obs["batch"].cat.rename_categories(["$\\oops$", "_hidden", "c"])
    pc.pp.confounded(bulk, method=pc.Paper(iterations=3))
    for plot in (pc.pl.pca, pc.pl.tsne, pc.pl.umap):
        axes = plot(bulk, "batch", "label")
        assert [len(ax.collections[0].get_offsets()) for ax in axes.flat] == [90] * 4
        assert len(axes[0, 1].get_legend().get_texts()) == 3
        axes[0, 0].figure.canvas.draw()
    drawn = np.concatenate([dots.get_offsets()[:, 1] for dots in pc.pl.gene(bulk, "gene7")[1].collections])
    np.testing.assert_allclose(np.sort(drawn), np.sort(bulk.layers["confounded"][:, 7]))
    np.testing.assert_array_equal(
        pc.pl.losses(bulk)[0].lines[0].get_ydata(), bulk.uns["confounded"]["losses"]["ae_loss"]
    )
    share = PCA(1).fit(bulk.X).explained_variance_ratio_[0]
    assert pc.pl.pca(bulk)[0, 0].get_xlabel() == f"PC 1 ({share:.0%} of variance)"
    table = pc.tl.evaluate(bulk)
    assert [bar.get_width() for bar in pc.pl.comparison(table)[0].patches] == list(table["batch_forest"])
    plt.close("all")
