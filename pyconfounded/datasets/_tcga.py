"""TCGA's expression, with labels for mutations."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.inputs import Names
from .._design.columns import as_names
from .._runtime.files import PathLike
from ._files import cohort, column_of, download, joined, numbers, read_labels, read_table

_TABLES = "https://github.com/greenelab/pancancer/raw/2a0683b68017fb226f4053e63415e4356191734f/data/"
_FILES = {
    "samples": ("sample_freeze.tsv", "0feb23089de8523dc50d4253492d692d2998d2c1d542e85836677f47b10576d2"),
    "mutations": ("pancan_mutation_freeze.tsv.gz", "8d2836acfb0339f4289591176066d444d9caa37b38758a89c5e7a2ca353a2b64"),
    "gains": ("copy_number_gain_status.tsv.gz", "4e0cb7d6c25f105dcd2872a6c79bff65a1ce9b258b015f2a065721ed70e896d5"),
    "losses": ("copy_number_loss_status.tsv.gz", "b48e393e05ce2801da5a2ecbd577ad5155a49549efff9f9b430837ce04dd6361"),
    "burden": ("mutation_burden_freeze.tsv", "c84eed658ce2e333a2b020478d0c3f4366ada2da5e236a4608fcd6482819b0df"),
    "roles": ("vogelstein_cancergenes.tsv", "dfcc7d854ea80f8b995bfdc6ff1b44f623905e2ac6907ed08355d2d8f2c749ad"),
}
SOURCES = {key: (name, _TABLES + name, sha256) for key, (name, sha256) in _FILES.items()}
SOURCES["expression"] = (
    "tcga_expression.tsv",
    "https://api.gdc.cancer.gov/data/9a4679c3-855d-4055-8be9-3577ce10f66e",
    "d455f4be62a65b282974e74dbffda94d31d35a5c238ecb32c625dc459883f5cf",
)
RENAMED = {"MLL2": "KMT2D", "MLL3": "KMT2C", "FAM123B": "AMER1"}
NON_SILENT = [
    *("Frame_Shift_Del", "Frame_Shift_Ins", "In_Frame_Del", "In_Frame_Ins", "Missense_Mutation", "Nonsense_Mutation"),
    *("Nonstop_Mutation", "RNA", "Splice_Site", "Translation_Start_Site"),
]
_MAF = ["Hugo_Symbol", "Variant_Classification", "Tumor_Sample_Barcode"]


def _ids(names: pd.Index | pd.Series) -> pd.Index:
    """A TCGA barcode names the sample in its first 15 characters."""
    return pd.Index([name[:15] if name.startswith("TCGA-") else name for name in map(str.strip, map(str, names))])


def _current(gene: object) -> str:
    return RENAMED.get(name := str(gene).split("|")[0].strip(), name)


def _expression(path: PathLike) -> pd.DataFrame:
    table = numbers(read_table(path, index_col=0), path)
    if table.columns.str.startswith("TCGA-").all() or table.index.astype(str).str.contains("|", regex=False).all():
        table = table.T
    table = table.set_axis(_ids(table.index)).rename(columns=_current)
    return table.loc[~table.index.duplicated(), table.notna().all().to_numpy() & (table.columns != "?")]


def _cancer_types(path: PathLike, samples: pd.Index) -> pd.Series:
    table = read_labels(path)
    types = column_of(table, ["DISEASE", "cancer_type", "acronym"], path)
    if "TSS Code" in table:
        return joined(types.set_axis(table["TSS Code"].str.zfill(2)), samples.str[5:7], path).set_axis(samples)
    return joined(types.set_axis(_ids(table.get("SAMPLE_BARCODE", table.iloc[:, 0]))), samples, path)


def _status(path: PathLike, genes: list[str] | None) -> pd.DataFrame:
    """Samples x genes, from such a table or a MAF, in which only the samples that occur count as sequenced."""
    header = list(read_table(path, nrows=0, comment="#"))
    if _MAF[0] not in header:
        wanted = [header[0], *(name for name in header[1:] if genes is None or _current(name) in genes)]
        table = numbers(read_table(path, usecols=wanted, index_col=0, comment="#"), path).rename(columns=_current)
        if not (table.isin([0, 1]) | table.isna()).all(axis=None):
            raise ValueError(f"{path} must hold 0, 1 or NA. Give thresholds from -2 to 2 as `gistic=`.")
        return table.set_axis(_ids(table.index))
    calls = read_table(path, usecols=_MAF, comment="#", dtype=str, keep_default_na=False)
    gene, sample = calls[_MAF[0]].map(_current), pd.Series(_ids(calls[_MAF[2]]))
    hit = calls[_MAF[1]].isin(NON_SILENT) & (genes is None or gene.isin(genes))
    return (pd.crosstab(sample[hit], gene[hit]) > 0).astype(float).reindex(sample.unique(), fill_value=0)


def _gistic(path: PathLike, genes: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = read_table(path, index_col=0).rename(index=_current)
    table = table.drop(columns=["Locus ID", "Gene ID", "Entrez_Gene_Id", "Cytoband"], errors="ignore")
    table = numbers(table[table.index.isin(genes) & ~table.index.duplicated()], path).T
    table = table.set_axis(_ids(table.index))
    return (table >= 2).astype(float).mask(table.isna()), (table <= -2).astype(float).mask(table.isna())


def tcga(
    targets: Names | None = None,
    *,
    expression: PathLike | None = None,
    samples: PathLike | None = None,
    mutations: PathLike | None = None,
    gains: PathLike | None = None,
    losses: PathLike | None = None,
    gistic: PathLike | None = None,
    roles: PathLike | None = None,
    burden: PathLike | None = None,
    cache: PathLike | None = None,
) -> AnnData:
    """Expression with a label per target gene: a non-silent mutation, a gain of an oncogene or a loss of a suppressor.

    With no file given, the study's tables are downloaded once, into `cache`. Otherwise nothing is downloaded, and
    `expression`, `samples` and `mutations` are needed.

    Parameters
    ----------
    targets
        Gene symbols. The default is the genes of `roles`, or else of `mutations`.
    expression
        Samples in rows; or genes in rows, named `SYMBOL|ENTREZ` or under TCGA barcodes. Genes with NA are dropped.
    samples
        Ids with a `DISEASE` or `cancer_type` column, or TCGA's table of `TSS Code` and `acronym`.
    mutations
        A MAF, or samples x genes of 0, 1 and NA.
    gains, losses, gistic
        Copy number: two tables like `mutations`, or GISTIC's thresholds, of which 2 and -2 count. They need `roles`.
    roles
        Vogelstein's list: `Gene Symbol`, and `Classification*` as `Oncogene` or `TSG`.
    burden
        Ids with `log10_mut`. Samples 2 SD or more over its mean are dropped.

    Returns
    -------
    `obs` has `cancer_type`, `log10_mut` if known, and the labels, which `uns["targets"]` lists. A label is NaN where
    it is unknown, and in cancer types without more than 15, and more than 5%, positives.
    """
    if not any((expression, samples, mutations, gains, losses, gistic, roles, burden)):
        return tcga(targets, **{key: download(*source, cache) for key, source in SOURCES.items()})
    if expression is None or samples is None or mutations is None:
        raise ValueError("With local files, give `expression`, `samples` and `mutations`.")
    if (gistic and (gains or losses)) or ((gistic or gains or losses) and not roles):
        raise ValueError("Give copy number either as `gains` and `losses` or as `gistic`, and with `roles`.")
    kinds = pd.Series(dtype=object)
    if roles:
        table = read_labels(roles)
        kinds = column_of(table, ["Classification*", "Classification", "role"], roles)
        kinds = kinds.set_axis(column_of(table, ["Gene Symbol", "gene"], roles).map(_current))
    asked = list(dict.fromkeys(map(_current, as_names(targets) or kinds.index))) or None

    values, mutated = _expression(expression), _status(mutations, asked)
    obs = _cancer_types(samples, values.index).rename("cancer_type").to_frame()
    if burden:
        load = column_of(read_table(burden, index_col=0), ["log10_mut"], burden)
        load = load.mask(load >= load.mean() + 2 * load.std())
        obs["log10_mut"] = joined(load.set_axis(_ids(load.index)), values.index, burden)
    truths, genes = joined(mutated, values.index, mutations), list(mutated)
    copies = _gistic(gistic, genes) if gistic else (path and _status(path, genes) for path in (gains, losses))
    for table, kind, path in zip(copies, ("Oncogene", "TSG"), (gistic or gains, gistic or losses), strict=True):
        if path is not None:
            events = joined(table, values.index, path)
            for gene in events.columns.intersection(kinds.index[kinds == kind]):
                either = (truths[gene] == 1) | (events[gene] == 1)
                truths[gene] = np.where(either, 1, truths[gene] + events[gene])
    skipped = {gene: f"The mutations have no column or call for {gene!r}." for gene in asked or () if gene not in genes}
    return cohort(values, obs, truths, skipped)
