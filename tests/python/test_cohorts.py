"""The loaders of TCGA and DepMap."""

import hashlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread

import numpy as np
import pandas as pd
import pooch
import pytest

import pyconfounded as pc
from pyconfounded._lasso.targets import in_valid_groups
from pyconfounded.datasets import _files, _tcga

IDS = [f"TCGA-AA-{at:04}-01" for at in range(60)]


@pytest.fixture
def tables(tmp_path):
    """Samples 0-39 are of type A, where 0-15 have mutations; 20 has a gain, 21 a loss, and 39 too many mutations."""
    status = pd.DataFrame(0.0, IDS, ["KRAS", "KMT2D"])
    mutated, gains, losses = status.copy(), status.copy(), status.copy()
    mutated.iloc[:16], mutated.iloc[30], gains.iloc[20], losses.iloc[21] = 1, np.nan, 1, 1
    values = pd.DataFrame(
        np.arange(183.0).reshape(3, 61), ["?|1", "TP53|7157", "GONE|2"], [f"{x}A-11R" for x in [*IDS, IDS[0]]]
    )
    values.iloc[2, 5] = np.nan
    frames = {
        "expression": values.set_axis([*values.columns[:-1], f"{IDS[0]}B"], axis=1),
        "samples": pd.DataFrame({"SAMPLE_BARCODE": IDS, "DISEASE": ["A"] * 40 + ["B"] * 20}),
        "mutations": mutated,
        "gains": gains,
        "losses": losses,
        "burden": pd.DataFrame({"log10_mut": np.where(np.arange(60) == 39, 5, 2)}, IDS),
        "roles": pd.DataFrame({"Gene Symbol": ["KRAS", "MLL2"], "Classification*": ["Oncogene", "TSG"]}),
    }
    for name, frame in frames.items():
        frame.to_csv(tmp_path / f"{name}.tsv", sep="\t")
    return {name: tmp_path / f"{name}.tsv" for name in frames}


def positives(adata, gene):
    return [IDS.index(name) for name in adata.obs_names[adata.obs[gene] == 1]]


def test_the_studys_tables_with_every_filter(tables, tmp_path):
    adata = pc.datasets.tcga(**tables)
    assert (list(adata.var_names), adata.X[0, 0], IDS[39] in adata.obs_names) == (["TP53"], 61, False)
    assert (positives(adata, "KRAS"), positives(adata, "KMT2D")) == ([*range(16), 20], [*range(16), 21])
    assert list(adata.obs_names[adata.obs["KRAS"].isna()]) == [IDS[30], *IDS[40:]]
    adata.write_h5ad(tmp_path / "kept.h5ad")


def test_a_maf_and_gistic(tables, tmp_path):
    kinds = ["Missense_Mutation"] * 15 + ["Silent"] * 20
    calls = pd.DataFrame({"Hugo_Symbol": "KRAS", "Variant_Classification": kinds, "Tumor_Sample_Barcode": IDS[:35]})
    (tmp_path / "calls.maf").write_text("#version 2.4\n" + calls.to_csv(sep="\t", index=False))
    pd.DataFrame([["12p", *[0] * 20, 2, 1, -2, *[0] * 37]], ["KRAS"], ["Cytoband", *IDS]).to_csv(
        tmp_path / "g.txt", sep="\t"
    )
    files = {key: tables[key] for key in ("expression", "samples", "roles")}
    adata = pc.datasets.tcga("KRAS", mutations=tmp_path / "calls.maf", gistic=tmp_path / "g.txt", **files)
    assert (positives(adata, "KRAS"), adata.obs["KRAS"].notna().sum()) == ([*range(15), 20], 35)


def test_ids_that_do_not_join_and_unknown_targets(tables):
    with pytest.warns(UserWarning, match="'NOPE' have no label"):
        assert pc.datasets.tcga(["KRAS", "NOPE"], **tables).uns["targets"] == ["KRAS"]
    tables["mutations"].write_text(tables["mutations"].read_text().replace("TCGA-", "tcga."))
    with pytest.raises(ValueError, match=r"'tcga.AA-0000-01'.*'TCGA-AA-0000-01'"):
        pc.datasets.tcga(**tables)


def test_downloads_once_and_checks_the_sum(tables, tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        sources = {
            key: (
                path.name,
                f"http://127.0.0.1:{server.server_port}/{path.name}",
                hashlib.sha256(path.read_bytes()).hexdigest(),
            )
            for key, path in tables.items()
        }
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(_tcga, "SOURCES", sources)
        first = pc.datasets.tcga(cache=tmp_path / "cache")
        tables["expression"].write_text("tampered")
        with pytest.raises(OSError, match="checksum is wrong"):
            pc.datasets.tcga(cache=tmp_path / "other")
        assert not list((tmp_path / "other").iterdir())
        server.shutdown()
    assert pc.datasets.tcga(cache=tmp_path / "cache").obs.equals(first.obs)


def test_real_kras_has_the_expected_cohort(data_folder):
    names = {
        "expression": "expression_zscores.tsv",
        "mutations": "mutations.tsv",
        "samples": "tcga_cancertype_codes.csv",
    }
    names["burden"] = "mutation_burden_freeze.tsv"
    adata = pc.datasets.tcga("KRAS", **{key: data_folder / "tcga" / f"{name}.gz" for key, name in names.items()})
    known = adata.obs.dropna()
    assert (len(known), known["KRAS"].sum()) == (1149, 397)
    assert set(known["cancer_type"]) == {"COAD", "LUAD", "PAAD", "READ", "STAD"}


def test_real_maf_leaves_out_silent_calls(data_folder):
    for path in (data_folder / "tcga").glob("mc3_slice_*"):
        calls = pd.read_table(path, comment="#", low_memory=False)
        kept = calls[calls["Variant_Classification"].isin(_tcga.NON_SILENT)]
        pairs = set(zip(kept["Hugo_Symbol"], kept["Tumor_Sample_Barcode"].str[:15], strict=True))
        assert _tcga._status(path, None).to_numpy().sum() == len(pairs) < len(calls)


def test_real_depmap(data_folder):
    names = {"expression": "CCLE_expression.hvg", "dependency": "CRISPR_gene_dependency.3genes", "models": "Model.24Q2"}
    files = {key: data_folder / "depmap" / f"{name}.csv.gz" for key, name in names.items()}
    labels = pc.datasets.depmap("ARID1B", **files).obs["ARID1B"].dropna()
    chances = pd.read_csv(files["dependency"], index_col=0).filter(like="ARID1B").iloc[:, 0]
    assert set(labels.index[labels == 1]) == set(chances.nlargest(len(chances) // 5).index) & set(labels.index)


@pytest.mark.parametrize("answer", [b"", b"<html>Try later</html>"])
def test_an_answer_that_is_no_table_is_never_cached(tmp_path, monkeypatch, answer):
    monkeypatch.setattr(pooch, "HTTPDownloader", lambda: lambda _, target, __: Path(target).write_bytes(answer))
    with pytest.raises(OSError, match="sent no table"):
        _files.download("e.csv", "https://example.invalid/e.csv", None, tmp_path)
    assert not list(tmp_path.iterdir())


def test_depmaps_current_layout_gives_each_line_its_default_profile(tmp_path):
    rng, ids = np.random.default_rng(0), [f"ACH-{at:06}" for at in range(100)]
    table = pd.DataFrame(
        {"SequencingID": range(200), "ModelID": ids * 2, "IsDefaultEntryForModel": np.repeat(["No", "Yes"], 100)}
    )
    table.assign(**{"A (1)": np.arange(200.0)}).to_csv(tmp_path / "e.csv")
    pd.DataFrame({"KRAS (3845)": rng.random(100)}, ids).to_csv(tmp_path / "d.csv")
    pd.DataFrame({"ModelID": ids, "OncotreeLineage": "Lung"}).to_csv(tmp_path / "m.csv", index=False)
    adata = pc.datasets.depmap(
        "KRAS", dependency=tmp_path / "d.csv", models=tmp_path / "m.csv", expression=tmp_path / "e.csv"
    )
    assert adata.to_df()["A"].to_dict() == dict(zip(ids, range(100, 200), strict=True))


@pytest.mark.parametrize(("positives", "size", "kept"), [(15, 100, False), (16, 100, True), (16, 320, False)])
def test_a_cancer_type_needs_more_than_15_and_more_than_a_twentieth(positives, size, kept):
    truth = np.r_[np.arange(size) < positives, np.ones(20)]
    labels = in_valid_groups(truth, pd.Series(["a"] * size + ["b"] * 20), "y")
    assert np.isnan(labels[0]) != kept
