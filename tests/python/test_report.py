"""The report: its test, its check for over-correction, its evidence and its page."""

import re
from html.parser import HTMLParser

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pyconfounded as pc
from pyconfounded._metrics import samples, variance
from pyconfounded._metrics.permutation import batch_test
from pyconfounded.tl import _report

pytestmark = pytest.mark.filterwarnings("ignore:.*below chance")


def p_value(values, batch, strata=None, amounts=None):
    none = np.zeros((len(batch), 0))
    return batch_test(
        values, batch, batch * 0 if strata is None else strata, none if amounts is None else amounts, 0
    ).p_value


def correlated(rng, count):
    return rng.normal(size=(count, 3)) @ rng.normal(size=(3, 80)) + rng.normal(size=(count, 80))


def centred(adata):
    return adata.X - adata.to_df().groupby(adata.obs["batch"], observed=True).transform("mean").to_numpy()


@pytest.fixture
def verdict(tmp_path, monkeypatch):
    monkeypatch.setattr(_report, "_pictures", lambda *_: {})

    def verdict(values, batch, label=None, methods=centred):
        obs = pd.DataFrame({"batch": batch, "label": label}).astype(str).rename(index=str)
        key = None if label is None else "label"
        return pc.tl.report(ad.AnnData(values, obs), "batch", key, methods=methods, path=tmp_path / "r.html").attrs[
            "verdict"
        ]

    return verdict


def test_composition_alone_raises_few_alarms_and_a_shift_or_a_spread_many():
    rng, batch, group = np.random.default_rng(0), np.arange(16) // 8, np.array([0] * 5 + [1] * 3 + [0] * 3 + [1] * 5)
    draws = [correlated(rng, 16) + np.outer(group, rng.normal(0, 3, 80)) for _ in range(40)]
    assert sum(p_value(values, batch, group) <= 0.05 for values in draws) <= 5
    assert all(p_value(values + np.outer(batch, rng.normal(0, 3, 80)), batch, group) <= 0.05 for values in draws[:5])
    assert p_value(rng.normal(size=(16, 80)) * (1 + batch[:, None]), batch) <= 0.05


def test_a_protected_amount_is_no_batch_effect():
    rng, batch = np.random.default_rng(0), np.arange(30) // 15
    age = (rng.normal(size=30) + 2 * batch)[:, None]
    values = correlated(rng, 30) + age * rng.normal(0, 2, 80)
    assert p_value(values, batch) <= 0.05 < p_value(values, batch, amounts=age)


def test_ties_are_scipys_anova():
    rng, group = np.random.default_rng(0), np.arange(21) % 3
    points = rng.normal(size=(21, 4)) + group[:, None] / 3
    expected = stats.f_oneway(*(points[group == code] for code in range(3))).pvalue
    np.testing.assert_allclose(variance.ties(points, variance.indicators(group))[1], expected)


def test_shares_of_known_variances():
    rng, batch, group = np.random.default_rng(0), np.arange(2000) % 2, np.arange(2000) // 1000
    values = rng.normal(size=(2000, 20)) + 2 * batch[:, None] + 2 * np.sqrt(2) * group[:, None]
    found = variance.shares(variance.standardised(values), batch, variance.indicators(group))
    assert found == pytest.approx({"batch": 0.25, "biology": 0.5, "chance": 0.5 / 1998}, rel=0.05)


def test_a_small_or_confounded_design_is_not_called_clean(verdict):
    rng, batch = np.random.default_rng(0), np.arange(6) // 3
    values = correlated(rng, 6) + np.outer(batch, rng.normal(0, 9, 80))
    assert verdict(values, batch).startswith("This design is too small to tell")
    assert "p = 0.1, from 10 shuffles" in verdict(values, batch)
    assert verdict(values, batch, batch).startswith("Batch and biology are confounded")


def test_a_method_that_merges_a_time_course_is_never_best(verdict):
    rng, batch = np.random.default_rng(0), np.arange(600) // 150
    time = 0.2 * batch + rng.uniform(0, 0.4, 600)
    rates = np.exp(rng.normal(-1, 0.5, 150) + rng.normal(0, 3, 150) * (time[:, None] - 0.5))
    text = verdict(np.log1p(rng.poisson(rates)), batch)
    assert "no method tried" in text
    assert "Over-correcting, as biology was lost or merged: 'centred'" in text


def test_lost_structure_is_flagged_and_a_sound_correction_is_not(bulk):
    bulk.layers["shuffled"] = np.random.default_rng(0).permutation(bulk.layers["truth"])
    for label in ("label", None):
        table = pc.tl.evaluate(bulk, "batch", label, layers=["truth", "shuffled"])
        assert list(table["over_corrected"]) == [False, False, True]
        assert table.loc["shuffled", "structure_lost"] > 0.5


@pytest.mark.parametrize("seed", range(3))
def test_a_spoilt_and_a_swapped_sample_are_found_and_no_other(seed):
    adata = pc.datasets.simulate(30, 300, random_state=seed)
    batch, label = (adata.obs[key].cat.codes.to_numpy(copy=True) for key in ("batch", "label"))
    design = np.hstack([variance.indicators(batch), variance.indicators(label)])
    assert samples.outliers(adata.X, design).empty
    assert samples.swaps(adata.X, batch, label).empty
    true, label[4] = label[4], (label[4] + 1) % 3
    assert samples.swaps(adata.X, batch, label)["like"].to_dict() == {4: true}
    adata.X[9] += np.random.default_rng(0).normal(0, 1, 300)
    assert list(samples.outliers(adata.X, design).index) == [9]


@pytest.mark.parametrize("spans", [False, True])
def test_repeated_visits_raise_few_alarms(spans):
    rng, subject = np.random.default_rng(0), np.arange(36) // 3
    batch = np.arange(36) % 3 if spans else subject % 2
    obs = pd.DataFrame({"batch": batch, "patient": subject, "age": rng.integers(20, 80, 36)}).rename(index=str)
    found = []
    for shift in [0] * 20 + [4]:
        values = 2 * correlated(rng, 12)[subject] + correlated(rng, 36) + shift * rng.normal(size=(3, 80))[batch]
        adata = ad.AnnData(values, obs)
        evidence = _report._evidence(adata, "batch", None, {}, (), layer=None, seed=0)
        found.append(evidence.test.found)
        assert evidence.subject_key == "patient"
    assert sum(found[:-1]) <= 2
    assert found[-1]


def test_the_stored_result_is_judged_and_equal_methods_tie(bulk, tmp_path, monkeypatch):
    monkeypatch.setattr(_report, "_pictures", lambda *_: {})

    def verdict(**options):
        return pc.tl.report(bulk, "batch", "label", path=tmp_path / "r.html", **options).attrs["verdict"]

    assert "“a” and “b” tie" in verdict(methods={"b": "truth", "a": lambda data: data.layers["truth"]})
    pc.pp.confounded(bulk, random_state=7)
    bulk.layers["confounded"] = np.random.default_rng(0).permuted(bulk.layers["confounded"], axis=0)
    assert "your result “confounded” harms the biology" in verdict(methods="confounded")
    assert "random_state=7" in (tmp_path / "r.html").read_text("utf-8")


def test_a_cell_type_that_was_merged_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(_report, "_pictures", lambda *_: {})
    cells = pc.pp.confounded(pc.datasets.simulate(400, 300, scale="counts"), copy=True)
    points, label = cells.obsm["X_confounded"], cells.obs["label"].to_numpy()
    points[label == "type1"] += points[label == "type0"].mean(0) - points[label == "type1"].mean(0)
    table = pc.tl.report(cells, "batch", "label", path=tmp_path / "r.html", methods="confounded")
    assert "merged with other cells: 'type0', 'type1'" in table.attrs["verdict"]


def test_a_rare_type_is_judged_and_peers_are_held_to_the_same_test(tmp_path, monkeypatch):
    monkeypatch.setattr(_report, "_pictures", lambda *_: {})
    monkeypatch.setattr(_report, "SCORED", 300)
    cells = pc.datasets.simulate(1200, 200, scale="counts")
    cells = pc.pp.confounded(cells[(cells.obs["label"] != "type2") | (np.arange(1200) < 100)], copy=True)
    points, label = cells.obsm["X_confounded"].copy(), cells.obs["label"].to_numpy()
    points[label == "type2"] = points[label == "type0"][: (label == "type2").sum()] + 0.01
    cells.obsm["peer"] = points
    verdict = pc.tl.report(cells, "batch", "label", path=tmp_path / "r.html", methods=["confounded", "peer"]).attrs[
        "verdict"
    ]
    assert "In “peer”, these are merged with other cells: 'type2'" in verdict
    assert "harms the biology" not in verdict


def test_drift_is_reported_on_the_scale_that_was_corrected(tmp_path):
    rng, order = np.random.default_rng(0), np.arange(120)
    logs = rng.normal(0, 0.2, (120, 40)) + np.outer(order % 60 / 60, rng.normal(size=40)) + rng.normal(5, 1, 40)
    run = ad.AnnData(np.exp(logs).round(), pd.DataFrame({"batch": order // 60, "run": order}).rename(index=str))
    pc.pp.confounded(run, order="run", scale="linear")
    table = pc.tl.report(run, path=tmp_path / "r.html")
    before, after = map(float, re.search(r"drift explains (.+?)% .* and (.+?)% after", table.attrs["verdict"]).groups())
    assert after < 3 < 30 < before
    assert "combat_seq" not in table.index
    assert 'alt="Drift"' in (tmp_path / "r.html").read_text("utf-8")


def tags_of(page):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    return tags


@pytest.mark.parametrize(
    ("linear", "headline"), [(0, "There is no clear batch effect"), (1, "“&lt;i&gt;best” removes it")]
)
def test_the_page_opens_with_a_verdict_and_escapes_names(linear, headline, tmp_path):
    adata = pc.datasets.simulate(60, 60, linear=linear)
    adata.obs["<b>"] = adata.obs.pop("batch").cat.rename_categories(["<script>alert(1)</script>", "{{ 7 * 7 }}"])
    adata.var_names = "<i>" + adata.var_names
    methods = {"<i>best": "truth", "noise": lambda data: np.random.default_rng(0).normal(size=data.shape)}
    pc.tl.report(adata, "<b>", "label", path=tmp_path / "report.html", methods=methods)
    page = (tmp_path / "report.html").read_text("utf-8")
    tags = tags_of(page)
    assert headline in page.split("</h1>")[0]
    assert "{{ 7 * 7 }}" in page
    assert not {"script", "b", "i", "link"} & {tag for tag, _ in tags}
    assert [attributes["src"][:15] for tag, attributes in tags if tag == "img"] == ["data:image/png;"] * (2 + linear)
    assert "noise" not in adata.layers


@pytest.mark.filterwarnings("ignore:Each batch holds one value")
def test_the_page_opens_with_the_reading_and_a_column_that_the_batch_confounds(bulk, tmp_path):
    bulk.obs["tissue"] = bulk.obs["batch"].cat.rename_categories(lambda name: f"of {name}")
    pc.pp.confounded(bulk)
    pc.tl.report(bulk, "batch", "label", path=tmp_path / "r.html", methods=["confounded"])
    opening = (tmp_path / "r.html").read_text().partition("<h1>")[0]
    assert "taken as bulk samples" in opening
    assert "Each batch holds one value of &#39;tissue&#39;" in opening


@pytest.mark.filterwarnings("ignore:.*share too little")
def test_too_weak_a_correction_is_told_to_be_stronger_and_types_have_the_datas_counts(tmp_path):
    adata = pc.datasets.simulate(2100, 100, n_types=3, scale="counts")
    pc.pp.confounded(adata, strength=0, output="embedding")
    table = pc.tl.report(adata, "batch", "label", path=tmp_path / "r.html", methods=["confounded"])
    assert re.search("hardly reduces it.*If the batches should mix, raise `strength`", table.attrs["verdict"])
    for name, count in adata.obs["label"].value_counts().items():
        assert f"<th>{name}</th><td>{count:,}</td>" in (tmp_path / "r.html").read_text()
