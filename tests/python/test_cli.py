import subprocess
import sys
from functools import partial
from pathlib import Path

import anndata as ad
import matplotlib.image
import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import corrected, difference

import pyconfounded as pc
from pyconfounded._cli import main


def test_demo_writes_a_corrected_example_and_a_picture(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path / "out")]) == 0
    assert "warning: 'label' is spread unevenly" in capsys.readouterr().err
    result = ad.read_h5ad(tmp_path / "out" / "bladder_confounded.h5ad")
    cancer = result[result.obs["label"] == "Cancer"]
    late = cancer.obs["batch"] == "5"
    before, after = (np.square(difference(values, late)).sum() for values in (cancer.X, cancer.layers["confounded"]))
    assert after < 0.65 * before
    assert matplotlib.image.imread(tmp_path / "out" / "before_after.png").std() > 0


def test_an_error_is_one_line(tmp_path, capsys):
    (tmp_path / "taken").touch()
    assert main(["demo", "-o", str(tmp_path / "taken")]) == 1
    assert capsys.readouterr().err.count("\n") == 1


def run(*words):
    return main(list(map(str, words)))


@pytest.fixture
def tidy(bulk, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    obs = bulk.obs.rename(columns={"batch": "Batch"}).assign(code="007", note='=1+1, "x"')
    pd.concat([obs, bulk.to_df()], axis=1).rename_axis("Sample").to_csv("tidy.csv")
    return pd.read_csv("tidy.csv", dtype={"code": str})


def test_a_tidy_table_comes_back_with_the_values_of_the_python_call(tidy, bulk, capsys):
    assert run("correct", "tidy.csv", "--protect", "LABEL", "--save-model", "model") == 0
    result = pd.read_csv("tidy_confounded.csv", dtype={"code": str})
    pd.testing.assert_frame_equal(result.drop(columns=bulk.var_names), tidy.drop(columns=bulk.var_names))
    np.testing.assert_allclose(result[bulk.var_names], corrected(bulk, protect="label"), rtol=1e-6)
    assert "tidy_confounded.csv" in capsys.readouterr().out
    tidy.iloc[::-1, ::-1].to_csv("other.csv", index=False)
    assert run("apply", "model", "other.csv", "-o", "applied.csv", "--genes", "gene*") == 0
    np.testing.assert_allclose(pd.read_csv("applied.csv")[bulk.var_names][::-1], result[bulk.var_names], rtol=1e-6)


def test_apply_learns_a_new_batch_on_request(tidy, bulk, capsys):
    tidy[tidy["Batch"] != "batch2"].to_csv("two.csv", index=False)
    assert run("correct", "two.csv", "-d", "model") == 0
    assert run("apply", "model", "tidy.csv") == 1
    assert "'batch2'. Add --adapt" in capsys.readouterr().err
    assert run("apply", "model", "tidy.csv", "--adapt") == 0
    late = bulk.obs["batch"] == "batch2"
    before, after = (np.abs(difference(pc.read(name).X, late)).mean() for name in ("tidy.csv", "tidy_confounded.csv"))
    assert after < 0.6 * before


def test_a_spreadsheets_dialect_and_the_reference_batch_stay_as_typed(tidy):
    text = "\ufeffMy study\r\n" + tidy.to_csv(
        sep=";", decimal=",", index=False, lineterminator="\r\n", float_format="%.4f"
    )
    Path("de.csv").write_bytes(text.encode())
    assert run("correct", "de.csv", "--reference", "batch1") == 0
    before, after = text.split("\r\n"), Path("de_confounded.csv").read_bytes().decode().split("\r\n")
    assert [old == new for old, new in zip(before, after, strict=True)] == [
        True,
        True,
        *(tidy["Batch"] == "batch1"),
        True,
    ]
    assert "." not in "".join(after)


@pytest.mark.parametrize("first", ["tsv.gz", "xlsx", "parquet"])
@pytest.mark.parametrize("second", [None, "csv", "xlsx", "parquet", "h5ad", "zarr"])
def test_counts_with_a_sheet_in_and_out_of_every_format(counts, first, second, tmp_path):
    counts = counts[:30, :40].copy()
    table = pd.DataFrame(counts.X.toarray().T, counts.var_names.rename("gene"), counts.obs_names)
    {"xlsx": table.to_excel, "parquet": table.to_parquet}.get(first, partial(table.to_csv, sep="\t"))(
        tmp_path / f"c.{first}"
    )
    counts.obs[::-1].to_csv(tmp_path / "sheet.csv")
    output = tmp_path / f"c_confounded.{second or first}"
    assert (
        run("correct", tmp_path / f"c.{first}", "--samples", tmp_path / "sheet.csv", *["-o", output] * bool(second))
        == 0
    )
    result = pc.read(output)
    assert (list(result.obs_names), list(result.var_names)) == (list(counts.obs_names), list(counts.var_names))
    np.testing.assert_array_equal(result.layers.get("confounded", result.X), corrected(counts))


def test_text_stays_text_in_excel(tidy):
    assert run("correct", "tidy.csv", "-o", "out.xlsx") == 0
    row = next(openpyxl.load_workbook("out.xlsx").active.iter_rows(min_row=2))
    at = list(tidy).index("code")
    assert [(cell.value, cell.data_type) for cell in row[at : at + 2]] == [("007", "s"), ('=1+1, "x"', "s")]
    assert row[-1].data_type == "n"


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_gct_keeps_its_metadata(bulk, version, tmp_path):
    table = bulk.to_df().T.rename_axis("id")
    if version == "1.3":
        table = pd.concat([bulk.obs[["batch"]].T.astype(str), table]).rename_axis("id")
    table.insert(0, "Description", "na")
    head = f"#{version}\n120\t90" + "\t1\t1" * (version == "1.3") + "\n"
    (tmp_path / "x.gct").write_text(head + table.to_csv(sep="\t"))
    bulk.obs.to_csv(tmp_path / "sheet.csv")
    assert run("correct", tmp_path / "x.gct", *["--samples", tmp_path / "sheet.csv"] * (version == "1.2")) == 0
    assert (tmp_path / "x_confounded.gct").read_text().startswith(head)
    np.testing.assert_allclose(pc.read(tmp_path / "x_confounded.gct").X, corrected(bulk), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:The network")
def test_the_original_tools_command_line(tidy):
    flags = "-m 50 -l 1 -a 1 -s sigmoid -w 0.5 -i 4 -g 0.001 -e 99 -f log.csv -d model"
    assert run("tidy.csv", *flags.split()) == 0
    log = pd.read_csv("log.csv")
    assert list(log)[:4] == ["iteration", "ae_loss", "disc_loss", "dual_loss"]
    np.testing.assert_allclose(log["dual_loss"], log["ae_loss"] - 0.5 * log["disc_loss"], atol=1e-6)
    assert (len(log), log["code_size"][0], pd.read_csv("tidy_confounded.csv").shape) == (4, 20, tidy.shape)
    assert run("-r", "model", "-d", "model", "-i", "2", "--log-file", "log.csv", "tidy.csv") == 0
    assert len(pd.read_csv("log.csv")) == 6
    assert run("apply", "model", "tidy.csv", "-o", "again.csv") == 0
    assert Path("again.csv").read_text() == Path("tidy_confounded.csv").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("correct tidy.csv -o ./tidy.csv", "would overwrite tidy.csv"),
        ("correct tidy.csv -o same.csv -d same.csv", "would overwrite same.csv"),
        ("correct tidy.csv -b bacth", "Did you mean 'Batch'"),
        ("correct tidy.csv -o out.docx", "Can't write out.docx"),
        ("correct tidy.csv -o nowhere/out.csv", "no folder"),
        ("correct tidy.csv --scale counts", "--scale l"),
        ("correct tidy.csv --method residual -i 5", "don't go with"),
        ("correct absent.csv", "no file absent.csv"),
        ("apply tidy.csv tidy.csv", "not a Confounded model"),
    ],
)
def test_mistakes_leave_nothing_behind(tidy, words, message, capsys):
    assert run(*words.split()) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert [path.name for path in Path().iterdir()] == ["tidy.csv"]


def test_batches_spelt_two_ways_are_refused(tidy, capsys):
    tidy.loc[5, "Batch"] = "BATCH1 "
    tidy.to_csv("tidy.csv", index=False)
    assert run("tidy.csv") == 1
    assert f"'BATCH1' (sample {tidy['Sample'][5]!r})" in capsys.readouterr().err


def test_reports(tidy, capsys):
    assert run("correct", "tidy.csv", "-o", "out.h5ad", "--report", "one.html", "--label", "label") == 0
    assert run("report", "out.h5ad", "--methods", "scale_batches", "-o", "two.html") == 0
    assert "confounded" in Path("one.html").read_text()
    assert capsys.readouterr().out.splitlines()[1].split(".")[0] in Path("two.html").read_text()


@pytest.mark.parametrize(
    ("source", "status", "said"), [("tidy.csv", 0, "Wrote tidy_confounded.csv\n"), ("none.csv", 1, "")]
)
def test_the_process_leaves_with_its_status_and_all_its_output(tidy, source, status, said):
    done = subprocess.run([sys.executable, "-m", "pyconfounded", "correct", source], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, said)


def test_help_loads_no_library_and_has_examples():
    words = [sys.executable, "-X", "importtime", "-m", "pyconfounded", "correct", "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "confounded correct counts.tsv" in done.stdout
    assert "numpy" not in done.stderr
