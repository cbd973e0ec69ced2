"""Tables as pipelines write them. Each is read exactly or refused, and never read wrongly."""

import csv
import gzip
import shutil
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

import pyconfounded as pc

NAMES = [
    "a,b",
    'q"x',
    "é;ü",
    "=1+1",
    "NA",
    "x y",
    "8h-a",
    "a|b",
    "5'UTR",
    "007x",
    "TRUE",
    "HLA-A",
    "s.1",
    "_z",
    "n/a 2",
]
NOTES = ['a "big" one', "x, y; z", "two\nlines", "", "5' end", "#1", "-", "plain"]


def random_table(rng):
    """Genes x samples as they should be read, the frame to write, and how to write it."""
    genes, samples = rng.integers(6, 15), rng.integers(4, 9)
    values = rng.poisson(300, (genes, samples)) if rng.random() < 0.4 else rng.normal(7, 2, (genes, samples)).round(3)
    ids = (
        [f"{name} {at}" for at, name in enumerate(rng.permutation(NAMES))]
        if rng.random() < 0.7
        else list(map(str, 100 + np.arange(15)))
    )
    truth = pd.DataFrame(values, rng.permutation(NAMES)[:genes], ids[:samples])
    by_row = rng.random() < 0.6
    table = (truth if by_row else truth.T).rename_axis("gene" if by_row else "sample").reset_index()
    if rng.random() < 0.5:
        table.insert(
            rng.choice([1, table.shape[1]]), "my\nnote" if rng.random() < 0.3 else "note", rng.choice(NOTES, len(table))
        )
    table.index += rng.integers(2)
    separator = rng.choice([",", ";", "\t"])
    options = {
        "sep": separator,
        "decimal": "," if separator == ";" and rng.random() < 0.5 else ".",
        "index": rng.random() < 0.3,
        "quoting": rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]).item(),
        "lineterminator": rng.choice(["\n", "\r\n"]),
    }
    return truth, table, options


def test_random_tables_are_read_exactly_or_refused(tmp_path):
    refused = 0
    for seed in range(200):
        truth, table, options = random_table(rng := np.random.default_rng(seed))
        above = rng.choice(["", "\ufeff", "# a comment\n", "Results\n\n"])
        spoilt = rng.choice(["", "header", "quote", "cell"], p=[0.7, 0.1, 0.1, 0.1])
        if spoilt == "cell":
            table = table.astype({(name := table.select_dtypes("number").columns[1]): object})
            table.loc[table.index[1:], name] = rng.choice(["-", "#DIV/0!", "1,204.5"])
        text = table.to_csv(header=spoilt != "header", **options)
        if spoilt == "quote" and options["quoting"] == csv.QUOTE_MINIMAL:
            text = text.replace("\n", '\n"', 2)
        (tmp_path / "t.csv").write_bytes((above + text).encode())
        sheet = pd.DataFrame({"id": rng.permutation(truth.columns), "run": "a"}) if rng.random() < 0.5 else None
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                found = pc.read(tmp_path / "t.csv", sheet).to_df().T
        except ValueError:
            refused += not spoilt
            continue
        assert not caught, seed
        assert (list(found.index), list(found.columns)) == (list(truth.index), list(truth.columns)), seed
        assert np.array_equal(found, truth), seed
    assert refused <= 10


@pytest.fixture
def read(tmp_path):
    def read(text, sheet=None, **options):
        (tmp_path / "t.txt").write_text(text)
        (tmp_path / "sheet.txt").write_text(sheet or "")
        return pc.read(tmp_path / "t.txt", sheet and tmp_path / "sheet.txt", **options)

    return read


MATRIX = "gene\ts1\ts2\ts3\n" + "".join(f"g{at}\t{at}.5\t{at}.25\t{at}.75\n" for at in range(6))
LONG = "".join(f"s{i}\tb{i % 2}\tg{j}\t{i + j}\n" for i in range(4) for j in range(5))


@pytest.mark.parametrize(
    ("text", "sheet", "message"),
    [
        ("N_unmapped\t5\t5\t5\n" + "".join(f"g{at}\t{at}\t1\t2\n" for at in range(9)), None, "Add a header"),
        ("".join(f"s{at}\tb\t1.5\t2.5\t3.5\t4.5\n" for at in range(3)), None, "Add a header"),
        ("sample\tbatch\tgene\tcount\n" + LONG, None, "long table"),
        ("who\twhen\twhat\tvalue\n" + LONG, "id,run\ns0,1\ns1,1\ns2,2\ns3,2\n", "long table"),
        ("".join(line.partition("\t")[2] for line in MATRIX.splitlines(True)), None, "the genes have no names"),
        (MATRIX.replace("g1", '"g1').replace("g4", 'g4"'), None, "opens a quote"),
        (MATRIX.replace("\t1.25", "\t-"), None, "column 's2', data row 2"),
        (
            MATRIX,
            "sample,batch,fastq_1\ns1,a,f1\ns2,a,f2\ns2,b,f3\ns3,b,f4\n",
            "rows of 's2' repeat, and disagree on 'batch'",
        ),
    ],
)
def test_what_has_two_readings_is_refused(read, text, sheet, message):
    with pytest.raises(ValueError, match=message):
        read(text, sheet)


@pytest.mark.parametrize(
    "sheet",
    [
        "sample,batch,age,fastq_1\ns1,a,40,f1\ns2,a,41,f2\ns2,a,41,f3\ns3,b,42,f4\n",
        "#Sample\tCentre\tAge\n#Id\tWhere\tYears\n#STRING\tSTRING\tNUMBER\n#1\t1\t1\nID\tbatch\tage\ns3\tb\t42\ns2\ta\t41\ns1\ta\t40\n",
        "#SampleID\tbatch\tage\ns1\ta\t40\ns2\ta\t41\ns3\tb\t42\n",
    ],
    ids=["nf-core", "cBioPortal", "QIIME"],
)
def test_sheets_of_pipelines(read, sheet):
    assert read(MATRIX, sheet).obs[["batch", "age"]].to_dict("list") == {"batch": list("aab"), "age": [40, 41, 42]}


def test_ids_that_r_renamed(read):
    adata = read(MATRIX.replace("s1", "X8h.a").replace("s2", "wt.1"), "id,batch\nwt 1,b\ns3,c\n8h-a,a\n")
    assert adata.obs["batch"].to_dict() == {"X8h.a": "a", "wt.1": "b", "s3": "c"}


def test_the_sheet_settles_the_samples_and_the_rest_is_named(read):
    with pytest.warns(UserWarning, match="no row for 's2'"):
        adata = read(MATRIX, "id,batch\ns1,a\ns3,b\n")
    assert (list(adata.obs_names), list(adata.var)) == (["s1", "s3"], ["s2"])


@pytest.mark.parametrize("numbers", [range(1, 7), [9, 4, 70, 2, 11, 8]])
def test_row_numbers_name_no_genes(read, numbers):
    adata = read("".join(f"{at}\t{line}\n" for at, line in zip(["", *numbers], MATRIX.splitlines(), strict=True)))
    assert (list(adata.var_names), adata.n_obs) == ([f"g{at}" for at in range(6)], 3)


def test_a_formula_without_its_result_is_refused(tmp_path):
    book = openpyxl.Workbook()
    for row in (["gene", "a", "b"], ["g1", 1.5, "=B2*2"], ["g2", 2.5, None]):
        book.active.append(row)
    book.save(tmp_path / "f.xlsx")
    with pytest.raises(ValueError, match=r"row 2 has the formula '=B2\*2'"):
        pc.read(tmp_path / "f.xlsx")


@pytest.mark.parametrize(("opener", "ending"), [(open, ""), (gzip.open, ".gz")])
def test_10x_folders_with_antibodies(tmp_path, opener, ending):
    counts = np.arange(12).reshape(4, 3)
    with opener(tmp_path / f"matrix.mtx{ending}", "wb") as file:
        scipy.io.mmwrite(file, sp.coo_matrix(counts))
    features = "E1\tNA\tGene Expression\nE2\tB\tGene Expression\nE3\tC\tGene Expression\nA\tCD3\tAntibody Capture\n"
    for name, text in (("features", features), ("barcodes", "x\ny\nz\n")):
        with opener(tmp_path / f"{name}.tsv{ending}", "wb") as file:
            file.write(text.encode())
    for path in (tmp_path, tmp_path / f"matrix.mtx{ending}"):
        adata = pc.read(path)
        assert list(adata.var_names) == ["NA", "B", "C", "CD3"]
        np.testing.assert_array_equal(adata.X.toarray(), counts.T)
    (tmp_path / "hg19").mkdir()
    for file in tmp_path.glob("*.*"):
        file.rename(tmp_path / "hg19" / file.name)
    shutil.copytree(tmp_path / "hg19", tmp_path / "mm10")
    with pytest.raises(ValueError, match="`genome`"):
        pc.read(tmp_path)
    assert pc.read(tmp_path, genome="mm10").shape == (3, 4)
    (tmp_path / "mm10" / f"barcodes.tsv{ending}").unlink()
    with pytest.raises(ValueError, match=r"barcodes\.tsv"):
        pc.read(tmp_path, genome="mm10")
