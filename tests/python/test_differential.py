"""`tl.differential` and `tl.factors`, with planted changes and with none."""

import numpy as np
import pandas as pd
import pytest
from helpers import annotated, corrected, correlated, loss

import pyconfounded as pc
from pyconfounded._cli import main


def study(layout, *, counts=False, seed=0, genes=2000):
    """24 samples with an effect of the batch and the subject, and none of the group."""
    rng, at = np.random.default_rng(seed), np.arange(24)
    batch, group, subject = {
        "balanced": (at // 12, at % 2, at),
        "uneven": (at // 12, (at % 4 == 0) ^ (at < 12), at),
        "paired": (at // 12, at % 2, at // 2),
        "nested": (at // 3, at // 12, at),
    }[layout]
    logs = rng.normal(size=(24, genes)) + rng.normal(size=(24, genes))[batch] + rng.normal(size=(24, genes))[subject]
    values = rng.normal(6, 1.5, genes) + 0.3 * logs * rng.lognormal(0, 0.25, genes)
    values = rng.poisson(2**values * rng.lognormal(0, 0.3, (24, 1))) if counts else values
    return annotated(values, batch, group=np.array(["a", "b"])[group * 1], subject=subject.astype(str))


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize("layout", ["balanced", "uneven", "paired", "nested"])
def test_with_no_effect_p_values_are_uniform(layout, counts):
    adata = study(layout, counts=counts, genes=600 if counts else 2000)
    table = pc.tl.differential(adata, "group", "batch", subject_key="subject")
    assert 0.03 < (table["p_value"] < 0.05).mean() < 0.07


@pytest.mark.parametrize("counts", [False, True])
def test_a_planted_change_has_its_size_and_the_contrasts_sign(counts):
    adata = study("balanced", counts=counts, genes=200)
    rows = (adata.obs["group"] == "b").to_numpy()
    adata.X[rows, :10] = adata.X[rows, :10] * 4 if counts else adata.X[rows, :10] + 2
    for contrast, sign in ((None, 1), (("a", "b"), -1)):
        table = pc.tl.differential(adata, "group", "batch", contrast=contrast)
        assert set(table["gene"][:10]) == set(adata.var_names[:10])
        assert table["log2_fold_change"][:10].mean() == pytest.approx(2 * sign, abs=0.2)
    assert len(pc.pl.volcano(table)[0].collections[1].get_offsets()) == (table["q_value"] < 0.05).sum()
    assert sum(bar.get_height() for bar in pc.pl.p_values(table)[0].patches) == 200


def test_a_confounded_design_and_corrected_values_are_refused():
    adata = study("balanced", genes=100)
    adata.obs["site"] = adata.obs["group"]
    with pytest.raises(ValueError, match="confounded with 'site'"):
        pc.tl.differential(adata, "group", "site")
    with pytest.raises(ValueError, match="confounded with 'site'"):
        pc.tl.differential(adata, "group", covariates="site")
    pc.pp.confounded(adata)
    assert len(pc.tl.differential(adata, "group", "batch")) == 100
    with pytest.raises(ValueError, match="corrected values"):
        pc.tl.differential(adata, "group", layer="confounded")
    adata.X = adata.layers["confounded"].copy()
    with pytest.raises(ValueError, match="corrected values"):
        pc.tl.differential(adata, "group")


def test_cells_are_summed_by_donor_and_paired_where_they_can_be():
    cells = pc.datasets.simulate(900, 60, n_batches=6, n_types=2, scale="counts")
    cells.obs["ill"] = cells.obs["batch"].cat.codes % 2 == 0
    cells.obs["dose"] = np.where(np.arange(900) % 2, "high", "low")
    with pytest.raises(ValueError, match="look like single cells"):
        pc.tl.differential(cells, "ill")
    table = pc.tl.differential(cells, "ill", sample_key="batch", groupby="label")
    assert table.groupby("group").size().to_dict() == {"type0": 60, "type1": 60}
    assert (table["q_value"] < 0.05).mean() < 0.02
    assert "6 sums by 'batch'" in table.attrs["design"]
    paired = pc.tl.differential(cells, "dose", sample_key="batch").attrs["design"]
    assert "12 sums by 'batch', with random effects of 'batch'" in paired


def hidden_batch(seed=0):
    """The batch follows the group, which changes the first 100 genes."""
    adata, rng = study("uneven", seed=seed), np.random.default_rng(seed)
    adata.X[(adata.obs["group"] == "b").to_numpy(), :100] += rng.normal(0, 1, 100)
    return adata


@pytest.mark.parametrize("controls", [None, np.arange(2000) >= 1500])
def test_a_withheld_batch_is_found_named_and_holds_the_false_hits(controls, caplog):
    adata = hidden_batch()
    names = pc.tl.factors(adata, "group", control_genes=controls)
    assert names == ["factor_1"]
    assert abs(np.corrcoef(adata.obs["factor_1"], adata.obs["batch"] == "1")[0, 1]) > 0.99
    assert "factor_1 follows 'batch'" in caplog.text
    for covariates, (least, most) in (([], (0.1, 1)), (names, (0.03, 0.07))):
        table = pc.tl.differential(adata, "group", covariates=covariates).set_index("gene")
        assert least < (table["p_value"][adata.var_names[100:]] < 0.05).mean() < most
    assert pc.tl.factors(adata, "group", "batch") == []
    assert "factor_1" not in adata.obs


def test_noise_has_no_factors_and_a_users_column_stays():
    found = [pc.tl.factors(annotated(np.random.default_rng(s).normal(size=(30, 500)), [0] * 30)) for s in range(20)]
    assert sum(map(bool, found)) <= 1
    adata = hidden_batch()
    adata.obs["factor_1"] = "mine"
    with pytest.raises(ValueError, match="its own 'factor_1'"):
        pc.tl.factors(adata, "group")


def test_factors_alone_are_removed_and_none_change_nothing():
    adata = hidden_batch()
    batch = adata.obs.pop("batch") == "1"
    fixed = corrected(adata, None, protect="group", remove=pc.tl.factors(adata, "group"))
    before, after = (np.square(x[batch, 100:].mean(0) - x[~batch, 100:].mean(0)).sum() for x in (adata.X, fixed))
    assert after < 0.2 * before
    np.testing.assert_array_equal(corrected(adata, None, remove=[]), adata.X)


def test_samples_without_a_batch_are_corrected_too():
    truth, rng = correlated(90, 0)
    batch = np.arange(90) % 3
    adata = annotated((truth + rng.normal(0, 0.6, (3, 400))[batch]).astype(np.float32), batch)
    adata.obs.loc[adata.obs_names[:12], "batch"] = None
    with pytest.warns(UserWarning, match="missing for 12 of 90"):
        fixed = corrected(adata)
    assert loss(fixed[:12], truth[:12]) < 0.4 * loss(adata.X[:12], truth[:12])


def test_the_commands_find_factors_and_test_with_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    adata = hidden_batch()
    adata.to_df().T.to_csv("logs.csv")
    adata.obs[["group"]].to_csv("sheet.csv", index_label="sample")
    assert main(["factors", "logs.csv", "--samples", "sheet.csv", "--protect", "group"]) == 0
    given = ["logs.csv", "--samples", "factors.csv"]
    assert main(["differential", *given, "--condition", "group", "--covariates", "factor_1", "--volcano", "v.png"]) == 0
    assert main(["correct", *given, "--no-batch", "--protect", "group", "--remove", "factor_1"]) == 0
    expected = pc.tl.differential(adata, "group", covariates=pc.tl.factors(adata, "group"))
    np.testing.assert_allclose(pd.read_csv("genes.csv")["statistic"][:50], expected["statistic"][:50], rtol=1e-3)
    assert (tmp_path / "v.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("word", ["NA", "#N/A", "Unknown"])
def test_a_word_for_no_value_is_no_group_unless_the_contrast_names_it(word):
    adata = study("balanced", genes=60)
    expected = pc.tl.differential(adata[4:].copy(), "group", "batch")
    adata.obs["group"] = [word] * 4 + list(adata.obs["group"][4:])
    np.testing.assert_allclose(pc.tl.differential(adata, "group", "batch")["p_value"], expected["p_value"])
    assert (pc.tl.differential(adata, "group", "batch", contrast=(word, "a"))["n_tested"] == 4).all()


@pytest.mark.parametrize(
    ("ages", "fault"), [(["90+", *map(str, range(23))], "holds '90\\+'"), (pd.date_range("2020", periods=24), "dates")]
)
def test_amounts_that_would_pass_for_groups_are_refused(ages, fault):
    adata = study("balanced", genes=60)
    adata.obs["age"] = ages
    with pytest.raises(ValueError, match=fault):
        pc.tl.differential(adata, "group", "batch", covariates="age")


def test_a_gene_that_is_off_in_one_group_has_a_large_change_or_is_named():
    adata = study("balanced", counts=True, genes=200)
    top = adata.X.mean(axis=0).argmax()
    counts = adata.X + 20.0
    counts[adata.obs["group"] == "a", top] = 0
    adata.X = counts / counts.sum(axis=1, keepdims=True) * 1e5
    table = pc.tl.differential(adata, "group", "batch")
    assert table["gene"][0] == adata.var_names[top]
    assert table["log2_fold_change"][0] > 5
    adata.X = np.log2(adata.X + 1)
    with pytest.warns(UserWarning, match=f"'{adata.var_names[top]}' can't be tested"):
        pc.tl.differential(adata, "group", "batch")
