"""Reading files as people save them."""

import csv
import gzip

import numpy as np
import pandas as pd
import pytest
import scanpy as sc

import pyconfounded as pc
from pyconfounded._io.tables import grid

TIDY = """Sample,Batch,code,TP53,NA,EGFR
s1,NA,007,1.5,2.25,-3.0
s2,NA,010,4.125,,6.5
s3,b,3,7.75,8.5,1e-3
"""
VALUES = [[1.5, 2.25, -3], [4.125, np.nan, 6.5], [7.75, 8.5, 0.001]]
COUNTS = "gene\ta\tb\tc\n" + "".join(f"g{at}\t{at}\t{at + 10}\t{at + 20}\n" for at in range(5))
SAVED_AS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "semicolons with points": lambda text: text.replace(",", ";"),
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last newline": lambda text: text.strip(),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,,,,\n  \n"),
    "title": lambda text: "Run 3, second try\n\n" + text,
    "padded title": lambda text: "Results,,,,,\n,,,,,\n" + text,
    "comments": lambda text: "# made, by, hand\n" * 60 + text,
    "a long comment": lambda text: "# Command: " + '"a.bam" ' * 20_000 + "\n" + text,
    "a quote in a comment": lambda text: '# cut at,"5\n' + text,
    "spaces": lambda text: text.replace(",", " , "),
    "empty columns": lambda text: text.replace("\n", ",,\n"),
    "quotes": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    "total": lambda text: text + "Total,,,13.375,10.75,3.501\n",
    "minus sign": lambda text: text.replace("-3.0", "\N{MINUS SIGN}3.0"),
    "ids last": lambda text: "".join("{2},{0}\n".format(*line.partition(",")) for line in text.splitlines()),
    "r": lambda text: text.removeprefix("Sample,"),
}


@pytest.fixture
def read(tmp_path):
    def read(text, sheet=None, name="table.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        if sheet:
            (tmp_path / "sheet.csv").write_text(sheet)
        return pc.read(tmp_path / name, sheet and tmp_path / "sheet.csv", **options)

    return read


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    adata = read(SAVED_AS[form](TIDY))
    np.testing.assert_array_equal(adata.X, VALUES)
    assert list(adata.var_names) == ["TP53", "NA", "EGFR"]
    assert adata.obs.to_dict("index")["s1"] == {"Batch": "NA", "code": "007"}


@pytest.mark.parametrize("seed", range(8))
def test_random_tables_with_awkward_names_read_as_written(tmp_path, seed):
    rng = np.random.default_rng(seed)
    names = ["a,b", 'q"x', "é;ü", "=1+1", "NA", "x y", "#5", "a|b"]
    values = rng.normal(size=rng.integers(3, 9, 2)) * 10.0 ** rng.integers(-8, 8)
    table = pd.DataFrame(values, *(rng.permutation(names)[:size] for size in values.shape)).rename_axis("gene")
    sep = ",;\t"[seed % 3]
    table.to_csv(
        tmp_path / "t.csv.gz", sep=sep, decimal=".,"[sep == ";"], quoting=[csv.QUOTE_MINIMAL, csv.QUOTE_ALL][seed % 2]
    )
    pd.testing.assert_frame_equal(
        pc.read(tmp_path / "t.csv.gz").to_df().T, table, check_index_type=False, check_column_type=False
    )


@pytest.mark.parametrize("turned", [False, True])
def test_ids_settle_the_orientation_and_the_order(read, turned):
    table = pd.DataFrame(np.arange(9).reshape(3, 3), ["x", "y", "z"], ["07", "7", "c"])
    adata = read((table.T if turned else table).to_csv(), "run,id\n1,c\n2,7\n3,07\n4,unused\n")
    assert adata.obs["run"].to_dict() == {"07": 3, "7": 2, "c": 1}
    np.testing.assert_array_equal(adata.X, table.T)


@pytest.mark.parametrize(
    ("text", "sheet", "message"),
    [
        (TIDY.replace("s3", "é").encode("latin-1"), None, "not UTF-8 text, from line 4"),
        (TIDY.encode("utf-16-le"), None, "not UTF-8"),
        (TIDY.replace("EGFR", "2-Sep"), None, "'2-Sep' .gene 3.* dates"),
        (TIDY.replace("6.5", "#DIV/0!"), None, "column 'EGFR', data row 2 .'s2'. holds '#DIV/0!'"),
        (TIDY.replace("6.5", '"6,5"'), None, "another decimal mark"),
        (TIDY + "s4,b,1\n", None, "line 5 .* has 3 fields"),
        (COUNTS.replace("\t24", "\t1,024"), None, "decimals or thousands"),
        (COUNTS.replace("\t", ";").replace(";24", ";1.024"), None, "decimals or thousands"),
        ("g1,1.5,2.5\ng2,1.5,2.5\ng3,1.5,2.5\ng4,1.5,2.5\n", None, "Add a header"),
        (COUNTS.replace("\t24", "\t1.024"), None, "decimals or thousands"),
        ("a,b,c\n1,2,3\n4,5,6\n", "id,run\na,1\nb,2\nc,1\n", "gene names before it"),
        ("", None, "no table"),
        ("a,b\n", None, "no rows"),
        (COUNTS, "id,run\na,1\nb,2\nC,1\n", "no row for 'c' of table.csv, but one for"),
        (COUNTS, "id,run\na,1\nb,2\nc,1\na,2\n", "'a' repeat"),
        (COUNTS, "id,twin\na,b\nb,c\nc,a\n", "both hold the sample ids"),
        (COUNTS, 'id,note\na,"5 inch\nb,x\nc,y\n', "opens a quote"),
    ],
)
def test_what_could_be_misread_is_refused(read, text, sheet, message):
    with pytest.raises(ValueError, match=message):
        read(text, sheet)


def test_a_named_decimal_mark_settles_thousands(read):
    text = COUNTS.replace("\t24", "\t1,024")
    assert (read(text, decimal=".").X.max(), read(text, decimal=",").X[2, 4]) == (1024, 1.024)


def test_notes_are_logged_and_can_be_named(read, caplog):
    text = "id,batch,age,g1,g2,g3\na,1,50.5,1.5,0,2.5\nb,2,61.5,2.5,3,3.5\n"
    assert list(read(text).var_names) == ["g1", "g2", "g3"]
    assert "3 genes ('g1', 'g2', 'g3'). Metadata: 'batch', 'age'." in caplog.text
    for options in ({"metadata": "age"}, {"genes": "g*"}, {"genes": "g1:g3"}, {"genes": ["g1", "g2:"]}):
        assert list(read(text, **options).var_names) == ["g1", "g2", "g3"]


def test_labels_spelt_two_ways_are_pointed_out(read):
    with pytest.warns(UserWarning, match="'A' .sample 'a'. and 'a' .sample 'c'."):
        read("id,batch,g\na,A,1.5\nb,A,1.5\nc,a ,1.5\nd,A,1.5\n")


def test_summary_rows_of_htseq_are_no_genes(read):
    assert read(COUNTS + "__no_feature\t900\t900\t900\n").n_vars == 5


@pytest.mark.parametrize("name", ["x.csv.gz", "x.xlsx", "x.parquet", "x.h5ad", "x.h5"])
def test_a_damaged_file_is_named(read, name):
    with pytest.raises(ValueError, match=name):
        read(gzip.compress(TIDY.encode())[:40], name=name)


def test_a_table_past_the_limit_is_refused_however_well_it_packs(read, monkeypatch):
    monkeypatch.setattr(grid, "MEMORY_PER_BYTE", grid.size_limit() * grid.MEMORY_PER_BYTE // 10_000)
    with pytest.raises(MemoryError, match="h5ad or Zarr"):
        read(gzip.compress(TIDY.encode() * 1000), name="x.csv.gz")


@pytest.fixture
def files(data_folder):
    return data_folder / "files"


def test_real_pasilla(files):
    counts, sheet = files / "pasilla_gene_counts.tsv", pd.read_csv(files / "pasilla_sample_annotation.csv")
    with pytest.raises(ValueError, match=r"'treated1'.*'treated1fb'"):
        pc.read(counts, files / "pasilla_sample_annotation.csv")
    adata = pc.read(counts, sheet.assign(file=sheet["file"].str[:-2]))
    np.testing.assert_array_equal(adata.X.T, pd.read_table(counts, index_col=0))
    assert list(adata.obs["condition"]) == [name[:-1] for name in adata.obs_names]


@pytest.mark.parametrize(
    ("name", "sheet", "reference", "column"),
    [
        ("cellmix5.count.csv.gz", "cellmix5.metadata.csv.gz", pd.read_csv, "unaligned"),
        ("counts.xlsx", "counts_xlsx_groups.csv", lambda path: pd.read_excel(path, index_col=0), "Group"),
        (
            "featurecounts_one_sample.txt",
            None,
            lambda path: pd.read_table(path, header=1, index_col=0).iloc[:, 5:],
            None,
        ),
        ("p100_v1.3.gct", None, lambda path: pd.read_table(path, header=2, index_col=0).iloc[19:, 11:], "det_plate"),
        (
            "GSE19161_series_matrix.txt.gz",
            None,
            lambda path: pd.read_table(path, comment="!", index_col=0),
            "survival in months",
        ),
    ],
)
def test_real_tables_read_as_pandas_reads_them(files, name, sheet, reference, column):
    adata, expected = pc.read(files / name, sheet and files / sheet), reference(files / name)
    np.testing.assert_allclose(adata.X.T, expected.astype(float), rtol=1e-12)
    assert (list(adata.var_names), list(adata.obs_names)) == (list(expected.index.astype(str)), list(expected))
    assert column is None or adata.obs[column].notna().all()


def test_real_geo_without_values_says_where_they_are(files):
    with pytest.raises(ValueError, match=r"supplementary files, such as ftp"):
        pc.read(files / "GSE99709_series_matrix.txt.gz")


def test_real_10x(files):
    folder, h5 = (pc.read(files / name) for name in ("10x_v3", "10x_v3_filtered_feature_bc_matrix.h5"))
    pd.testing.assert_frame_equal(folder.to_df(), h5.to_df())
    assert (folder.X != sc.read_10x_mtx(files / "10x_v3").X).nnz == 0
