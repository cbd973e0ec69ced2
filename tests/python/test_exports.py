"""Exports of tools that the reader has no rule for, long tables, workbooks and stores."""

import subprocess
import sys
import warnings
from pathlib import Path

import anndata as ad
import h5py
import hdf5plugin
import numpy as np
import openpyxl
import pandas as pd
import pytest

import pyconfounded as pc
from pyconfounded._cli import main

RNG = np.random.default_rng(0)
GENES, SAMPLES = [f"G{at}" for at in range(120)], [f"{group}_{at}" for group in ("ctrl", "ko") for at in range(4)]
LOGS = pd.DataFrame((RNG.normal(9, 2, (120, 1)) + RNG.normal(0, 0.5, (120, 8))).round(3), GENES, SAMPLES)
COUNTS = (2**LOGS).round().astype(int)


def beside(values, before, after=None):
    return pd.concat([pd.DataFrame(before, values.index), values, pd.DataFrame(after, values.index)], axis=1)


def uniform(low, high, count=120):
    return RNG.uniform(low, high, count).round(4)


def whole(low, high, count=120):
    return RNG.integers(low, high, count)


def illumina():
    columns = {}
    for name in SAMPLES:
        columns |= {f"{name}.AVG_Signal": 2 ** LOGS[name], f"{name}.Detection Pval": uniform(0, 1)}
    return pd.DataFrame({"PROBE_ID": GENES, **columns})


def in_long_form():
    rows = LOGS.rename_axis("Target").reset_index().melt("Target", var_name="Sample", value_name="Cq")
    return rows.assign(Well=np.arange(len(rows)), Fluor="SYBR", SD=uniform(0, 1, len(rows)))


EXPORTS = {
    "MZmine": lambda: beside(
        2**LOGS, {"row ID": GENES, "row m/z": uniform(90, 900), "row retention time": uniform(0, 15)}
    ),
    "MS-DIAL": lambda: beside(
        COUNTS, {"Alignment ID": GENES, "Average Rt(min)": uniform(0, 15), "Adduct": "[M+H]+", "Fill %": uniform(0, 1)}
    ),
    "NanoString": lambda: beside(COUNTS, {"Probe Name": GENES, "Accession": "NM_1", "Class Name": "Endogenous"}),
    "DIA-NN": lambda: beside(1e3 * 2**LOGS, {"Protein.Group": GENES, "Genes": GENES, "N.Sequences": whole(1, 40)}),
    "limma's table": lambda: beside(LOGS, {"ID": GENES}, {"logFC": uniform(-2, 2), "P.Value": uniform(0, 1)}),
    "miRge": lambda: beside(COUNTS, {"miRNA": GENES}, {"mean": COUNTS.mean(axis=1) + 0.01}),
    "GenomeStudio": illumina,
    "SomaScan": lambda: beside(
        2**LOGS.T, {"SampleId": SAMPLES, "HybControlNormScale": uniform(0.9, 1.1, 8), "RowCheck": "PASS"}
    ),
    "Biocrates": lambda: beside(LOGS.T, {"Sample Id": SAMPLES, "Material": "plasma", "Well": range(8), "Volume": 10.0}),
    "CFX Maestro": in_long_form,
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_an_export_is_read_rightly_or_refused_with_a_flag(tool, tmp_path):
    EXPORTS[tool]().to_csv(path := tmp_path / "t.csv", index=False)
    try:
        with warnings.catch_warnings(action="ignore"):
            found = pc.read(path)
    except ValueError as refusal:
        assert any(flag in str(refusal) for flag in ("`metadata`", "`long`"))
    else:
        assert (list(found.obs_names), list(found.var_names)) == (SAMPLES, GENES)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_shallow_or_failed_library_is_still_a_sample():
    COUNTS.assign(ctrl_0=COUNTS["ctrl_0"] // 100, ko_3=0).rename_axis("gene").to_csv("t.csv")
    assert list(pc.read("t.csv").obs_names) == SAMPLES


def test_rows_of_labels_above_the_genes_describe_the_samples():
    labels = pd.DataFrame([list("aabbaabb"), [0, 1] * 4], ["Site", "Outcome"], SAMPLES)
    pd.concat([labels, LOGS]).rename_axis("gene").to_csv("t.csv")
    found = pc.read("t.csv")
    assert (list(found.var_names), list(found.obs["Outcome"]), list(found.obs)) == (
        GENES,
        [0, 1] * 4,
        list(labels.index),
    )


def test_the_lower_row_of_a_header_counts_and_a_sheet_needs_one():
    LOGS.rename_axis("gene").to_csv("t.csv")
    rows = "".join(f"{name},b{at % 2},{40 + at}\n" for at, name in enumerate(SAMPLES))
    with Path("s.csv").open("w") as sheet:
        sheet.write("Sample,Clinical,Clinical\nid,run,age\n" + rows)
    assert list(pc.read("t.csv", "s.csv").obs["age"]) == list(range(40, 48))
    with Path("s.csv").open("w") as sheet:
        sheet.write(rows)
    with pytest.raises(ValueError, match="Add a header"):
        pc.read("t.csv", "s.csv")


def test_a_long_table_comes_back_in_its_shape():
    table = in_long_form().drop(index=5).sample(frac=1, random_state=0)
    table["run"] = table["Sample"].str[-1].astype(int) % 2
    table["Cq"] += table["run"] * 2
    table.to_csv("long.csv", index=False)
    wide = pc.read("long.csv", long=("Sample", "Target", "Cq"))
    assert (wide.shape, list(wide.obs), np.isnan(wide.X).sum()) == ((8, 120), ["Fluor", "run"], 1)
    assert main(["correct", "long.csv", "--long", "Sample,Target,Cq", "-b", "run", "-o", "out.csv"]) == 0
    out = pd.read_csv("out.csv")
    pd.testing.assert_frame_equal(out.drop(columns="Cq"), table.drop(columns="Cq").reset_index(drop=True))
    expected = pc.pp.confounded(wide, "run", copy=True).to_df("confounded").stack()
    np.testing.assert_allclose(out["Cq"], expected[list(zip(out["Sample"], out["Target"], strict=True))], rtol=1e-5)
    pd.concat([table, table[:1]]).to_csv("long.csv", index=False)
    with pytest.raises(ValueError, match="has two rows for"):
        pc.read("long.csv", long=("Sample", "Target", "Cq"))


def test_a_workbook_keeps_its_other_sheets():
    with pd.ExcelWriter("w.xlsx") as book:
        pd.DataFrame({"About": ["=1+1"]}).to_excel(book, sheet_name="Cover", index=False)
        for name, shift in (("Raw", 0), ("Levels", 2)):
            table = LOGS.T + shift * (np.arange(8) % 2)[:, None]
            table.assign(batch=list("abababab")).rename_axis("sample").to_excel(book, sheet_name=name)
    with pytest.warns(UserWarning, match="the sheet 'Raw' is read, not 'Levels'"):
        pc.read("w.xlsx")
    with pytest.raises(ValueError, match="Did you mean 'Levels'"):
        pc.read("w.xlsx", worksheet="Level")
    assert main(["correct", "w.xlsx", "--worksheet", "Levels", "-o", "o.xlsx"]) == 0
    assert openpyxl.load_workbook("o.xlsx")["Cover"]["A2"].value == "=1+1"
    np.testing.assert_allclose(pc.read("o.xlsx", worksheet="Raw").X, LOGS.T)
    fixed = pc.read("o.xlsx", worksheet="Levels").X
    assert abs((fixed[1::2] - fixed[::2]).mean()) < 0.2


def test_parquet_with_gaps_among_whole_numbers_opens_in_pandas():
    table = COUNTS.T.astype("Int64").assign(batch=list("abababab"))
    table.iloc[3, 5] = pd.NA
    table.to_parquet("t.parquet")
    assert main(["correct", "t.parquet", "-o", "o.parquet"]) == 0
    assert (pd.read_parquet("o.parquet").isna() == table.isna()).all(axis=None)


def test_zstd_is_read_and_a_file_in_use_is_not_called_damaged(bulk):
    bulk.write_h5ad("z.h5ad", compression=hdf5plugin.FILTERS["zstd"])
    code = "import pyconfounded as pc; pc.read('z.h5ad')"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    with h5py.File("z.h5ad", "r+"):
        assert "open for writing" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_nothing_of_the_users_is_replaced(bulk, tmp_path):
    pc.pp.confounded(bulk, out="o.zarr")
    (tmp_path / "o.zarr" / "notes.txt").write_text("mine")
    with pytest.raises(OSError, match=r"also holds 'notes\.txt'"):
        pc.pp.confounded(bulk, out="o.zarr")
    joined = ad.concat([pc.pp.confounded(bulk, copy=True)])
    pc.pp.confounded(joined, output="embedding", key_added="again")
    with pytest.warns(UserWarning, match="This replaces"):
        pc.pp.confounded(joined)
    bulk.obs["confounded_support"] = "mine"
    with pytest.raises(ValueError, match=r"replace your 'obs\[confounded_support\]'"):
        pc.pp.confounded(bulk)


def _mixed_kinds():
    rng = np.random.default_rng(0)
    counts = pd.DataFrame(rng.poisson(0.5, (200, 40))).add_prefix("G")
    level = rng.lognormal(6, 2, (60, 1))
    peaks = pd.DataFrame(level * rng.lognormal(0, 0.3, (60, 8)), columns=[f"run_{name}" for name in "abcdefgh"])
    numbered = peaks.set_axis([f"S{at}" for at in range(8)], axis=1)
    masses = pd.DataFrame({"m/z": rng.uniform(100, 1200, 60), "RT": rng.uniform(30, 900, 60)})
    measures = [
        (peaks * 1000).add_suffix(" Area"),
        pd.DataFrame(rng.lognormal(6, 1, (60, 8)), columns=peaks.columns + " Noise"),
    ]
    return {
        "serial": ("cell_ID", counts.assign(cell_ID=np.arange(200) % 100), (200, 40)),
        "large": ("Area", counts.assign(Area=rng.integers(2000, 9000, 200)), (200, 40)),
        "masses": ("m/z", masses.join(numbered), (8, 60)),
        "measures": ("Noise|Area", pd.concat(measures, axis=1), (8, 60)),
    }


@pytest.mark.filterwarnings("ignore:.*don't look like")
@pytest.mark.parametrize("case", ["serial", "large", "masses", "measures"])
def test_columns_of_several_kinds_are_refused_until_they_are_named(case, tmp_path):
    name, table, shape = _mixed_kinds()[case]
    table.rename(index="row{}".format).rename_axis("id" if shape[0] == 8 else "cell").to_csv(
        path := tmp_path / "table.csv"
    )
    with pytest.raises(ValueError, match=f"({name}).*metadata"):
        pc.read(path)
    notes = {"masses": ["m/z", "RT"], "measures": "* Noise"}.get(case, name)
    assert pc.read(path, metadata=notes, genes_in="rows" if shape[0] == 8 else None).shape == shape


def test_what_lies_around_the_names_changes_nothing(tmp_path):
    counts = (
        pd.DataFrame(np.random.default_rng(0).integers(1, 9000, (30, 8))).add_prefix("S").rename(index="g{}".format)
    )
    (tmp_path / "biom.tsv").write_text("# From biom" + "\t" * 8 + "\n" + counts.rename_axis("#OTU ID").to_csv(sep="\t"))
    classed = counts.reset_index(names="Name").set_axis(range(1, 31))
    classed.insert(0, "Code.Class", ["Positive"] * 6 + ["Endogenous"] * 24)
    classed.to_csv(tmp_path / "classed.tsv", sep="\t", index_label=False)
    (tmp_path / "sheet.csv").write_text("id,age\n,years\n" + "".join(f"S{at},{40 + at}\n" for at in range(8)))
    for name in ("biom.tsv", "classed.tsv"):
        adata = pc.read(tmp_path / name, tmp_path / "sheet.csv")
        pd.testing.assert_frame_equal(
            adata.to_df(), counts.T, check_names=False, check_index_type=False, check_column_type=False
        )
        assert list(adata.obs["age"]) == list(range(40, 48))
