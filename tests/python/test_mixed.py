"""The mixed model: against limma, voom and lme4, and on designs that no rule sorts."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import annotated

import pyconfounded as pc
from pyconfounded._cli import main
from pyconfounded._stats.mixed import MixedModel

needs_r = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
STATISTICS = ["log2_fold_change", "statistic", "p_value"]


def in_r(code, table, folder):
    """`code` reads the table `d`, and leaves its result in `out`."""
    table.to_csv(path := folder / "t.csv", index=False)
    script = f"d <- read.csv(commandArgs(TRUE)); {code}; write.csv(out, commandArgs(TRUE))"
    subprocess.run(["Rscript", "-e", script, path], check=True, capture_output=True)
    return pd.read_csv(path, index_col=0).to_numpy()


def drawn(obs, *, counts=False, genes=500, seed=0, **sds):
    """Log2 values or counts, with a random effect of each named column."""
    rng = np.random.default_rng(seed)
    logs = rng.normal(size=(len(obs), genes))
    for name, sd in sds.items():
        logs += sd * rng.normal(size=(len(obs), genes))[pd.factorize(obs[name])[0]]
    values = rng.normal(7, 1.5, genes) + 0.25 * logs * rng.lognormal(0, 0.25, genes)
    values = rng.poisson(2**values * rng.lognormal(0, 0.4, (len(obs), 1))) if counts else values
    return annotated(values, obs.get("batch", ["one"] * len(obs)), **obs.drop(columns="batch", errors="ignore"))


def two_groups(samples, **columns):
    return pd.DataFrame({"group": np.resize(["a", "b"], samples), **columns})


def table_of(adata, *args, **options):
    return pc.tl.differential(adata, *args, **options).set_index("gene").loc[adata.var_names]


def hits(table):
    return (table["q_value"] < 0.05).sum()


@needs_r
@pytest.mark.parametrize("missing", [0, 0.1])
def test_one_variance_gives_limmas_statistics(missing, tmp_path):
    rng = np.random.default_rng(1)
    adata = drawn(two_groups(24, age=rng.normal(50, 9, 24), day=np.resize(list("xxyzz"), 24)), genes=200)
    adata.X[rng.random(adata.shape) < missing] = np.nan
    code = """f <- limma::eBayes(limma::lmFit(t(d[-(1:4)]), model.matrix(~ age + group + day, d)))
    out <- cbind(f$coefficients[, 3], f$t[, 3], f$p.value[, 3], limma::topTable(f, 4:5, Inf, sort.by = "none")$F)"""
    expected = in_r(code.replace("\n", ";"), adata.obs.join(adata.to_df()), tmp_path)
    table = table_of(adata, "group", covariates=["age", "day"])
    np.testing.assert_allclose(table[STATISTICS], expected[:, :3], rtol=1e-6)
    if not missing:  # limma's F takes the correlations of the complete design
        days = table_of(adata, "day", covariates="~ age + group")
        np.testing.assert_allclose(days["statistic"], expected[:, 3], rtol=1e-6)


@needs_r
def test_counts_give_vooms_statistics(tmp_path):
    adata = drawn(two_groups(10), counts=True)
    adata.obs["size"] = adata.X.sum(1) * np.linspace(0.8, 1.2, 10)
    code = """m <- model.matrix(~ group, d); v <- limma::voom(t(d[-(1:3)]), m, lib.size = d$size * 1e3)
    f <- limma::eBayes(limma::lmFit(v, m)); out <- cbind(f$coefficients[, 2], f$t[, 2], f$p.value[, 2])"""
    expected = in_r(code.replace("\n", ";"), adata.obs.join(adata.to_df()), tmp_path)
    np.testing.assert_allclose(table_of(adata, "group", size_factors="size")[STATISTICS], expected, atol=2e-3)


@needs_r
def test_one_gene_has_the_estimate_and_the_error_of_lme4(tmp_path):
    rng = np.random.default_rng(0)
    obs = pd.DataFrame(
        {"x": rng.random(60) < 0.4, "subject": rng.integers(14, size=60), "batch": rng.integers(5, size=60)}
    )
    values = drawn(obs, genes=1, subject=1.5, batch=2).X.T
    code = "out <- coef(summary(lme4::lmer(y ~ x + (1 | subject) + (1 | batch), d)))[2, 1:2]"
    expected = in_r(code, obs.assign(y=values[0], x=obs["x"] * 1), tmp_path)[:, 0]
    random = [pd.get_dummies(obs[name]).to_numpy(float) for name in ("subject", "batch")]
    model = MixedModel.of(np.column_stack([np.ones(60), obs["x"]]), 1, random, np.zeros(60, bool))
    found = model.with_ratios(values, np.ones((1, 60))).solve(values, np.ones((1, 60)))
    error = np.sqrt(found.covariance * found.variance)
    np.testing.assert_allclose([found.effects.item(), error.item()], expected, rtol=2e-3)


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize("layout", ["lanes", "repeats", "partly paired", "nested"])
def test_no_design_gives_false_hits_and_errors_are_honest(layout, counts):
    at = np.arange(32)
    subject, group, batch = {
        "lanes": (at // 4, at // 16, at % 4),
        "repeats": (at // 4, at // 2 % 2, at % 3),
        "partly paired": (np.where(at < 12, at // 2, at), at % 2, at // 8),
        "nested": (at // 2, at // 16, at // 4),
    }[layout]
    obs = pd.DataFrame({"subject": subject, "group": group, "batch": batch, "specimen": 2 * subject + group}).astype(
        str
    )
    adata = drawn(obs, counts=counts, genes=800, subject=2, specimen=1, batch=2)
    table = table_of(adata, "group", "batch", subject_key="subject")
    assert 0.025 < (table["p_value"] < 0.05).mean() < 0.08
    assert 0.9 < (table["log2_fold_change"].abs() < 2 * table["standard_error"]).mean() < 0.98
    assert table["n_tested"].max() == len(set(subject[group == 1]))


def test_pooled_controls_outside_the_contrast_shrink_no_variance():
    adata = drawn(pd.DataFrame({"group": ["a", "b"] * 5 + ["pool"] * 20}), genes=1000)
    adata.X[10:] = adata.X.mean(0) + (adata.X[10:] - adata.X.mean(0)) / 10
    assert 0.03 < (table_of(adata, "group", contrast=("b", "a"))["p_value"] < 0.05).mean() < 0.07


@pytest.mark.parametrize("samples", [6, 20])
def test_one_outlying_count_makes_no_hit(samples):
    adata = drawn(two_groups(samples), counts=True, genes=1000)
    adata.X[1, :10] *= 100
    adata.X[1::2, 100:300] *= 4
    table = table_of(adata, "group")
    assert not hits(table[:10])
    assert hits(table[100:300]) > 150


def test_a_doses_unit_changes_no_p_value_and_an_empty_one_is_left_out():
    adata = drawn(pd.DataFrame({"dose": [np.nan, *range(11)]}), counts=True)
    plain = table_of(adata[1:], "dose")
    adata.obs["dose"] *= 1e-9
    small = table_of(adata, "dose")
    np.testing.assert_allclose(small["p_value"], plain["p_value"], rtol=1e-5)
    np.testing.assert_allclose(small["log2_fold_change"] * 1e-9, plain["log2_fold_change"], atol=1e-6)


def test_an_interaction_is_the_difference_of_two_changes():
    adata = drawn(two_groups(24, sex=np.repeat(["f", "m"], 12)))
    adata.X[13::2, :20] += 1
    adata.X[1::2, 20:40] += 1
    table = table_of(adata, "group:sex")
    assert table["log2_fold_change"][:20].mean() == pytest.approx(1, abs=0.15)
    assert hits(table[:20]) > 15
    assert hits(table[20:]) < 4


def test_an_empty_library_and_sample_ids_are_named():
    adata = drawn(two_groups(12), counts=True)
    with pytest.raises(ValueError, match="'id' looks like sample ids"):
        pc.tl.factors(annotated(adata.X, ["a"] * 12, id=list("abcdefghijkl")), "id")
    adata.X[5] = 0
    with pytest.raises(ValueError, match="'s5' hold nothing"):
        pc.tl.differential(adata, "group")


@pytest.mark.parametrize("whole", [False, True])
def test_linear_values_have_true_folds_and_a_panels_sizes_count(whole):
    rng, group = np.random.default_rng(0), np.arange(24) % 2
    logs = rng.uniform(9, 18, 400) + rng.normal(0, 0.2, (24, 400)) + np.outer(group, np.arange(400) < 20)
    values = (2 ** (logs + group[:, None])).round() if whole else 2**logs
    folds = table_of(annotated(values, ["a"] * 24, group=group), "group")["log2_fold_change"]
    np.testing.assert_allclose(folds, np.arange(400) < 20, atol=0.33)


def test_donors_with_many_cells_count_for_no_more_in_genes_that_vary_between_donors():
    rng, donor = np.random.default_rng(0), np.repeat(np.arange(12), [400, 400, *[15] * 10])
    sds = np.where(np.arange(600) < 200, 1, 0.1)
    counts = rng.poisson(np.exp(rng.normal(-0.5, 1, 600) + sds * rng.normal(size=(12, 600)))[donor])
    cells = annotated(counts, donor, group=(donor % 2).astype(str))
    table = table_of(cells, "group", sample_key="batch", kind="cells")
    assert (table["p_value"][:200] < 0.05).mean() < 0.09


def donors_cells(seed, rise=3.0):
    rng, ill = np.random.default_rng(seed), np.arange(16) % 2
    rates = np.exp(np.linspace(5, 3, 8) + rng.normal(0, 0.3, (16, 8)) + rng.normal(0, 0.4, (16, 1)))
    numbers = rng.poisson(rates * rise ** np.outer(ill, np.arange(8) == 0))
    donor, kind = (np.repeat(index.ravel(), numbers.ravel()) for index in np.indices(numbers.shape))
    return annotated(sp.csr_matrix((len(donor), 1)), donor, ill=ill[donor].astype(str), kind=kind.astype(str))


def test_the_rise_of_the_commonest_type_makes_no_other_a_hit():
    tables = [pc.tl.abundance(donors_cells(seed), "ill", "kind", sample_key="batch") for seed in range(15)]
    table = pd.concat(tables).set_index("group")
    assert hits(table.loc["0"]) >= 14
    assert table.loc["0", "log2_fold_change"].mean() == pytest.approx(np.log2(3), abs=0.15)
    assert hits(table.drop("0")) <= 4


def test_the_commands_write_what_the_ending_says(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cells = donors_cells(0)
    cells.obs["kind"] = cells.obs["kind"].replace("0", "=1+1")
    cells.write_h5ad("cells.h5ad")
    words = ["abundance", "cells.h5ad", "--condition", "ill", "--groupby", "kind", "--sample", "batch"]
    assert main([*words, "-o", "types.xlsx", "--plot", "shares.png"]) == main([*words, "-o", "types.tsv"]) == 0
    expected = pc.tl.abundance(cells, "ill", "kind", sample_key="batch")
    for written in (pd.read_excel("types.xlsx"), pd.read_table("types.tsv")):
        pd.testing.assert_frame_equal(written, expected, check_dtype=False)
    assert main([*words, "-o", "types.h5ad"]) == 1
    assert "Choose .csv" in capsys.readouterr().err
    axes = pc.pl.abundance(cells, "ill", "kind", sample_key="batch")
    assert sum(dots.get_offsets()[:, 1].sum() for ax in axes for dots in ax.collections[::2]) == pytest.approx(1600)
    cells.obs["dose"] = cells.obs["batch"].astype(int) * 0.3
    axes = pc.pl.abundance(cells, "dose", "kind", sample_key="batch")
    assert set(axes[0].collections[0].get_offsets()[:, 0]) == set(cells.obs["dose"])
    cells.obs["sex"] = np.where(cells.obs["batch"].astype(int) % 4 < 2, "f", "m")
    assert len(pc.pl.abundance(cells, "ill:sex", "kind", sample_key="batch")[0].get_xticks()) == 4
    with pytest.raises(TypeError, match="Expected an AnnData"):
        pc.tl.abundance(cells.obs, "ill", "kind", sample_key="batch")
