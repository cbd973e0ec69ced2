"""The designs that people have, each against a known truth."""

import numpy as np
import pandas as pd
import pytest
from helpers import corrected, dense, difference, error, forest_auc, log_normalised, profile_gap, slope

import pyconfounded as pc


def shifts(codes, genes, seed, size=0.5):
    return np.random.default_rng(seed).normal(0, size, (codes.max() + 1, genes)).astype(np.float32)[codes]


@pytest.mark.parametrize("design", ["crossed", "uneven", "nested"])
@pytest.mark.parametrize("keys", [["batch", "plate"], ["plate", "batch"]])
def test_two_batch_keys(design, keys):
    adata = pc.datasets.simulate(280, 150)
    centre, draw = adata.obs["batch"].cat.codes.to_numpy(), np.random.default_rng(1).random(280)
    plate = {"crossed": draw * 3, "uneven": centre ^ (draw < 0.2), "nested": 3 * (centre + draw)}[design].astype(int)
    adata.obs["plate"] = plate
    adata.X += shifts(plate, 150, 2)
    assert error(corrected(adata, keys), adata.layers["truth"]) < 0.1 * error(adata.X, adata.layers["truth"])


def test_hundreds_of_batches():
    adata = pc.datasets.simulate(6000, 100, n_batches=200)
    assert error(corrected(adata), adata.layers["truth"]) < 0.15 * error(adata.X, adata.layers["truth"])


def test_real_plates_inside_a_run_are_aligned(real):
    adata = real("mixology_4batch")
    adata.X = log_normalised(adata.X)
    adata.layers["fixed"] = corrected(adata, ["batch", "plate"], hide=True)
    part = adata[adata.obs["batch"] == "celseq2_5cl"]
    first = part.obs["plate"] == part.obs["plate"].value_counts().index[0]
    assert forest_auc(part.X, first) > 0.9
    assert 0.3 < forest_auc(part.layers["fixed"], first) < 0.72


@pytest.mark.parametrize("continuous", [False, True])
def test_protect_crossed_unevenly(continuous):
    adata = pc.datasets.simulate(120, 200)
    rng = np.random.default_rng(1)
    sick = (adata.obs["batch"] == "batch0").to_numpy() ^ (rng.random(120) < 0.15)
    adata.obs["dose"] = dose = sick + rng.normal(0, 0.1, 120) * continuous
    effect = np.outer(dose, rng.normal(0, 0.3, 200)).astype(np.float32)
    adata.X += effect
    with pytest.warns(UserWarning, match="spread unevenly.*too many hits"):
        fixed = corrected(adata, protect="dose")
    truth = adata.layers["truth"] + effect
    assert slope(difference(fixed, sick), difference(truth, sick)) == pytest.approx(1, abs=0.12)
    assert slope(difference(corrected(adata), sick), difference(truth, sick)) < 0.85
    assert error(fixed, truth) < 0.25 * error(adata.X, truth)


def test_protect_nested_aligns_within_groups_and_keeps_their_difference():
    adata = pc.datasets.simulate(480, 150, n_batches=6)
    adata.obs["sick"] = sick = (adata.obs["batch"].cat.codes < 3).to_numpy()
    adata.X += shifts(sick.astype(int), 150, 1)
    with pytest.warns(UserWarning, match="spread unevenly"):
        fixed = corrected(adata, protect="sick")
    assert slope(difference(fixed, sick), difference(adata.X, sick)) == pytest.approx(1, abs=0.03)
    for rows in (sick, ~sick):
        assert error(fixed[rows], adata.layers["truth"][rows]) < 0.1 * error(adata.X[rows], adata.layers["truth"][rows])
    with pytest.warns(UserWarning, match="Each batch holds one value of 'sick'"):
        assert abs(slope(difference(corrected(adata), sick), difference(adata.X, sick))) < 0.1
    with pytest.warns(UserWarning, match="unevenly"), pytest.raises(ValueError, match="Leave out `reference`"):
        corrected(adata, protect="sick", reference="batch0")


@pytest.mark.filterwarnings("ignore:.*spread unevenly", "ignore:Each batch holds one value of 'donor'")
@pytest.mark.parametrize("as_counts", [False, True])
def test_real_stimulation_is_kept_in_each_cell_type(real, as_counts):
    adata = real("kang_ctrl_stim")
    raw = dense(log_normalised(adata.X))
    adata.X = adata.X if as_counts else raw
    fixed = corrected(adata, "sample_id", protect="batch")
    fixed = dense(log_normalised(fixed)) if as_counts else fixed
    stim = (adata.obs["batch"] == "stim").to_numpy()
    assert (fixed != raw).mean() > 0.1
    for rows in adata.obs.groupby("label", observed=True).indices.values():
        assert slope(difference(fixed[rows], stim[rows]), difference(raw[rows], stim[rows])) >= 0.9


@pytest.mark.filterwarnings("ignore:.*spread unevenly")
def test_real_sex_genes_are_kept(real):
    adata = real("gse5859_subset")
    genes = adata.var_names.get_indexer(["201909_at", "205000_at", "214218_s_at"])
    fixed = corrected(adata, protect="label")
    before, after = (difference(x[:, genes], adata.obs["label"] == "male") for x in (adata.X, fixed))
    assert (fixed != adata.X).mean() > 0.9
    assert (after / before >= 0.9).all()


@pytest.mark.parametrize("linear", [0, 0.5])
def test_remove_takes_out_a_continuous_confounder(linear):
    adata = pc.datasets.simulate(200, 150, linear=linear)
    rng = np.random.default_rng(1)
    adata.obs["rin"] = rng.normal(7, 1, 200)
    adata.X += np.outer(adata.obs["rin"] - 7, rng.normal(0, 0.5, 150)).astype(np.float32)
    assert error(corrected(adata, remove="rin"), adata.layers["truth"]) < 0.1 * error(adata.X, adata.layers["truth"])


def test_real_rna_amount_is_removed(real):
    """The mixtures are no cells, though they were read as shallowly."""
    adata = real("mixology_rnamix")
    amount = adata.obs["mRNA_amount"].to_numpy(float)

    def explained(values):
        return np.mean(np.corrcoef(amount, dense(values).T)[0, 1:] ** 2)

    assert explained(corrected(adata, remove="mRNA_amount", kind="bulk")) < 0.25 * explained(adata.X)


@pytest.mark.parametrize("kind", ["bulk", "cells", "counts"])
def test_reference_stays_exactly_and_the_others_move_to_it(kind, request):
    adata = request.getfixturevalue(kind)
    if kind == "bulk":
        adata.X = adata.X.astype(float) + 1e-10  # beyond float32
    raw, own = dense(adata.X), (adata.obs["batch"] == "batch1").to_numpy()
    fixed, hidden = (corrected(adata, reference="batch1", hide=hide) for hide in (False, kind != "bulk"))
    np.testing.assert_array_equal(fixed[own], raw[own])
    np.testing.assert_array_equal(hidden[own], raw[own])
    logs = log_normalised if kind == "counts" else np.asarray
    assert profile_gap(logs(fixed), own) < 0.5 * profile_gap(logs(raw), own)
    assert forest_auc(raw, own) > 0.99
    assert forest_auc(hidden, own) < 0.75


def test_counts_stay_counts_and_keep_their_depth(counts, caplog):
    counts.X = dense(counts.X)
    first = (counts.obs["batch"] == "batch0").to_numpy()
    counts.X[first] = np.random.default_rng(0).binomial(counts.X[first], 0.4)
    counts.X[0] = 0
    fixed = corrected(counts)
    assert fixed.dtype == counts.X.dtype
    assert fixed.min() == 0 == fixed[0].max()
    np.testing.assert_allclose(fixed[1:].sum(1), counts.X[1:].sum(1), rtol=0.25)
    before, after = (difference(x[1:] / x[1:].sum(1, keepdims=True), first[1:]) for x in (counts.X, fixed))
    assert np.linalg.norm(after) < 0.4 * np.linalg.norm(before)
    assert "give the raw values to pc.tl.differential" in caplog.text


@pytest.mark.parametrize(
    ("change", "scale"),
    [(np.exp, "linear"), (lambda x: np.exp(x).round(), "counts"), (lambda x: x - 7, "log"), (lambda x: x, "log")],
)
def test_auto_scale_and_output_on_the_same_scale(bulk, change, scale, caplog):
    bulk.X, truth = change(bulk.X), change(bulk.layers["truth"])
    pc.pp.confounded(bulk)
    assert bulk.uns["confounded"]["params"]["scale"] == scale
    assert f"taken as {scale}" in caplog.text
    # Counts keep their totals, batch effect and all, so they are compared per total.
    views = {"log": lambda x: x, "linear": np.log1p, "counts": lambda x: np.log1p(1e6 * x / x.sum(1, keepdims=True))}
    fixed, view = bulk.layers["confounded"], views[scale]
    assert fixed.mean() == pytest.approx(bulk.X.mean(), rel=0.2)
    assert error(view(fixed), view(truth)) < 0.4 * error(view(bulk.X), view(truth))


@pytest.mark.parametrize("linear", [0, 0.5])
def test_missing_values_stay_missing_and_out_of_the_fit(linear):
    adata = pc.datasets.simulate(150, 200, n_batches=3, linear=linear)
    missing = np.random.default_rng(0).random(adata.shape) < 0.25
    missing[adata.obs["batch"] == "batch0", :20] = True
    missing[:, 20] = missing[0] = True
    adata.X[missing] = np.nan
    fixed = corrected(adata)
    np.testing.assert_array_equal(np.isnan(fixed), missing)
    before, after = (pd.DataFrame(x - adata.layers["truth"]).var().mean() for x in (adata.X, fixed))
    assert after <= 0.15 * before if linear else after < 1e-3 * adata.layers["truth"].var(0).mean()


@pytest.mark.parametrize("scale", ["log", "counts"])
def test_adapt_learns_a_batch_and_leaves_the_others(scale, tmp_path):
    adata = pc.datasets.simulate(450, 150, n_batches=3, scale=scale)
    batch, new = adata.obs["batch"], (adata.obs["batch"] == "batch2").to_numpy()
    model = pc.Confounded().fit(adata.X[~new], batch=batch[~new])
    old = dense(model.transform(adata.X[~new], batch=batch[~new]))
    model.save(tmp_path / "model")
    pc.Confounded.load(tmp_path / "model").adapt(adata.X[new], batch=batch[new]).save(tmp_path / "model")
    model = pc.Confounded.load(tmp_path / "model")
    fixed = dense(model.transform(adata.X, batch=batch))
    np.testing.assert_array_equal(fixed[~new], old)
    before, after, refitted = (np.linalg.norm(difference(x, new)) for x in (adata.X, fixed, corrected(adata)))
    assert after < refitted + 0.1 * before < 0.8 * before
    with pytest.raises(ValueError, match=r"knows .* already"):
        model.adapt(adata.X, batch=batch)


def test_new_counts_are_hidden_and_stay_whole(counts):
    model = pc.Confounded(hide=True).fit(counts.X, batch=counts.obs["batch"])
    rows = (counts.obs["batch"] == "batch1").to_numpy()
    fixed = dense(model.transform(counts.X[rows], batch=["new"] * rows.sum()))
    np.testing.assert_array_equal(fixed, fixed.round())
    assert (fixed[dense(counts.X[rows]) == 0] > 0).mean() > 0.01
