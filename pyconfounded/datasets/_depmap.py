"""DepMap's expression, with labels for gene dependencies."""

import re

import pandas as pd
from anndata import AnnData

from .._anndata.inputs import Names
from .._design.columns import as_names
from .._runtime.files import PathLike
from ._files import cohort, column_of, download, joined, numbers, read_labels, read_table

EXPRESSION = ("CCLE_expression.csv", "https://ndownloader.figshare.com/files/34989919", None)
TARGETS = "BRAF EGFR ERBB2 KRAS PIK3CA PARP1 RAD52 POLQ USP1 PRMT5 PTPN11 MDM4 CYFIP1"
POSITIVE_SHARE = 0.2
_KEY = re.compile(r"(Model|ModelCondition|Sequencing|Profile)ID|IsDefaultEntry\w*")


def _symbol(name: str) -> str:
    return name.split(" (")[0]


def _by_model(path: PathLike, genes: list[str] | None = None) -> pd.DataFrame:
    """Cell lines x genes. Current releases have several columns of ids, and may have several rows for a line."""
    header = list(read_table(path, nrows=0))
    keys = [name for name in header if name == header[0] or _KEY.fullmatch(name)]
    table = read_table(path, usecols=genes and [*keys, *(name for name in header if _symbol(name) in genes)])
    if "IsDefaultEntryForModel" in keys:
        table = table[table["IsDefaultEntryForModel"].astype(str).str.casefold().isin(["yes", "true", "1"])]
    table.index = table["ModelID" if "ModelID" in keys else header[0]]
    return numbers(table.drop(columns=keys), path).rename(columns=_symbol)


def depmap(
    targets: Names | None = None,
    *,
    dependency: PathLike,
    models: PathLike,
    expression: PathLike | None = None,
    cache: PathLike | None = None,
) -> AnnData:
    """Cell lines' expression with a label per target gene: being among the 20% most likely to depend on it.

    Parameters
    ----------
    targets
        Gene symbols. The default is the study's thirteen.
    dependency
        The portal's `CRISPRGeneDependency.csv`.
    models
        Its `Model.csv`, or the older `sample_info.csv`.
    expression
        Its expression table, in the current layout or as the older `CCLE_expression.csv`.
        The default downloads that of 22Q2 once, into `cache`.

    Returns
    -------
    As `tcga` does, with the lineage as `cancer_type`.
    """
    asked = as_names(targets) or TARGETS.split()
    chances = _by_model(dependency, asked)
    lines = read_labels(models)
    lineages = column_of(lines, ["OncotreeLineage", "lineage"], models)
    lineages = lineages.set_axis(column_of(lines, ["ModelID", "DepMap_ID"], models)).rename("cancer_type")
    expression = expression or download(*EXPRESSION, cache)
    values = _by_model(expression)
    truths = (chances > chances.quantile(1 - POSITIVE_SHARE)).astype(float).mask(chances.isna())
    skipped = {gene: f"The dependency table has no column for {gene!r}." for gene in asked if gene not in chances}
    obs = joined(lineages, values.index, models).to_frame()
    return cohort(values, obs, joined(truths, values.index, dependency), skipped)
