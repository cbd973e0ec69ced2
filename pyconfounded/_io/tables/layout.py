"""Which way a table lies, and which of its rows and columns hold expression."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from ..._core.messages import listed, require, warn
from ..._core.spelling import arg
from .grid import Grid
from .numbers import BLANK, COMMA, MISSING, POINT, TEXT, Numbers

_GENE_ID = re.compile(
    r"(ensembl|entrez|hugo|hgnc)?[_ .]?(gene|probe(set)?|feature|transcript|protein|mirna|symbol)[_ .]?"
    r"(id|name|symbol)?s?|entrez[_ .]?(id)?|id_ref",
    re.I,
)
_SAMPLE_ID = re.compile(r"(sample|cell|barcode|patient|subject|model)s?[_ .]?(id|name|barcode)?", re.I)
_ANNOTATION = re.compile(
    r"chr(om(osome)?)?|start|end|stop|strand|(gene|effective)?[_ .]?length|width|total|sum",
    re.I,
)
_TOTAL = re.compile(r"(grand )?total|sum", re.I)
_SUMMARY = re.compile(r"__\w+|N_(unmapped|multimapping|noFeature|ambiguous)|(?i:(grand )?total)")
_MEASUREMENT = re.compile(r"(.*[_ .])?(age|rin|pmi|bmi|purity|weight|height|dose|time|survival|batch)([_ .(].*)?", re.I)
_MONTH = "(jan|feb|mar|mrz|mär|apr|may|jun|jul|aug|sept?|oct|okt|nov|dec|dez)"
_DATE = re.compile(
    rf"\d\d?[-./ ]+{_MONTH}([-./ ]+\d+)?|{_MONTH}-\d\d|\d{{4}}-\d\d-\d\d.*"
    r"|\d\d?[./]\d\d?[./]\d{4}|\d\d?/\d\d?/\d\d",
    re.I,
)


@dataclass
class Roles:
    """What the user said of a table."""

    genes: Sequence[str] = ()
    metadata: Sequence[str] = ()
    genes_in: str | None = None
    design: Sequence[str] = ()  # names that are metadata wherever they occur, in any letter case


@dataclass
class Layout:
    genes_in_rows: bool
    rows: np.ndarray  # with `columns`, where the values are
    columns: np.ndarray
    names: int | None  # the column that names the rows
    other_rows: np.ndarray  # metadata
    other_columns: np.ndarray


def chosen(names: Sequence[str], patterns: Sequence[str], kind: str) -> np.ndarray:
    """A mask of the names that are given as they are, by a pattern such as `ENSG*`, or in a range `first:last`."""
    names, mask = np.asarray(names, object), np.zeros(len(names), bool)  # type: ignore[assignment]
    for pattern in patterns:
        found = np.asarray(names == pattern)
        if not found.any() and ":" in pattern and all(end in names for end in pattern.split(":", 1) if end):
            first, last = (list(names).index(end) if end else None for end in pattern.split(":", 1))
            found[first : None if last is None else last + 1] = True
        if not found.any():
            found = np.array([fnmatchcase(name.casefold(), pattern.casefold()) for name in names])
        if not found.any():
            require(pattern, names, kind)
        mask |= found
    return mask


def _like(pattern: re.Pattern[str], names: Sequence[str]) -> np.ndarray:
    return np.array([bool(pattern.fullmatch(name)) for name in names], bool)


def _among(names: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    folded = {"batch", *map(str.casefold, wanted)}
    return np.array([name.casefold() in folded for name in names], bool)


def check_gene_names(grid: Grid, names: Sequence[str]) -> None:
    if not any(names):
        raise ValueError(f"In {grid.path.name}, the genes have no names. Put them in the first column.")
    if len(dates := np.flatnonzero(_like(_DATE, names))):
        raise ValueError(
            f"In {grid.path.name}, the gene names {listed(names[at] for at in dates.tolist())} (gene {dates[0] + 1:,} "
            "on) look like dates, which a spreadsheet makes of names such as SEPT2 and MARCH1. Restore them."
        )


class Survey:
    """A first look at a grid."""

    def __init__(self, grid: Grid, numbers: Numbers) -> None:
        self.grid, self.kinds = grid, numbers.kinds
        used = self.kinds != BLANK
        self.rows = np.flatnonzero(used.any(1))
        self.columns = np.flatnonzero(used.any(0) | np.array([bool(name) for name in grid.header]))
        self.first = self._naming_column()
        self.row_names = grid.text(self.rows, [self.first])[:, 0]

    def _naming_column(self) -> int:
        """The first, unless that is no list of names and a later one's header says that it is."""
        header, first = self.grid.header, int(self.columns[0])
        titled = np.flatnonzero(_like(_GENE_ID, header) | _like(_SAMPLE_ID, header)).tolist()
        for at in [first] if first in titled or not header[first] else [first, *titled]:
            is_text = (self.kinds[self.rows, at] == TEXT).mean() > 0.5
            if is_text and len(set(self.grid.text(self.rows, [at])[:, 0])) > 0.8 * len(self.rows):
                return at
        return first

    def genes_in_rows(self, roles: Roles) -> bool:
        """A guess, for when no sample sheet settles it."""
        header, kinds = self.grid.header, self.kinds
        if _among(header, roles.design).any():
            return False
        if _among(list(self.row_names), roles.design).any() or _GENE_ID.fullmatch(header[self.first]):
            return True
        return not _SAMPLE_ID.fullmatch(header[self.first]) and len(self.rows) > (kinds[self.rows[-1]] < TEXT).sum()

    def _counts(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each column: whether it is mostly numbers, whether any has decimals, and whether it is all missing."""
        kinds = self.kinds if len(rows) == len(self.kinds) else self.kinds[rows]
        numbers, texts = (kinds < MISSING).sum(0), (kinds == TEXT).sum(0)
        decimals = ((kinds == POINT) | (kinds == COMMA)).any(0)
        decimals[self.grid.floats] = True
        present = np.isin(np.arange(len(numbers)), self.columns)
        return numbers > texts, decimals, present & (numbers + texts == 0)

    def _layout(self, by_row: bool, rows: np.ndarray, mask: np.ndarray, names: int | None) -> Layout:
        if not (mask.any() and len(rows)):
            raise ValueError(f"{self.grid.path.name} has no columns of numbers. Check that it holds the expression.")
        columns, header = np.flatnonzero(mask), self.grid.header
        if unnamed := [at + 1 for at in columns if not header[at]]:
            raise ValueError(f"In {self.grid.path.name}, column {unnamed[0]:,} has numbers but no name. Give it one.")
        if sum(bool(re.fullmatch(r"-?\d+[.,]\d+|0", header[at])) for at in columns) > 0.9 * len(columns) and by_row:
            raise ValueError(f"The first row of {self.grid.path.name} holds values. Add a header with the sample ids.")
        others = np.setdiff1d(self.columns, [*columns, *([] if names is None else [names])])
        return Layout(by_row, rows, columns, names, np.setdiff1d(self.rows, rows), others)

    def with_genes_in_rows(self, roles: Roles) -> Layout:
        header, row_names = self.grid.header, list(self.row_names)
        given = chosen([*header, *row_names], roles.metadata, "row or column")
        genes = ~(given[len(header) :] | _among(row_names, roles.design) | _like(_SUMMARY, row_names))
        rows = self.rows[genes & chosen(row_names, roles.genes, "gene") if roles.genes else genes]
        numeric, _, empty = self._counts(rows)
        samples = (numeric | empty) & ~given[: len(header)] & ~_like(_ANNOTATION, header) & ~_like(_GENE_ID, header)
        samples[self.first] = False
        return self._layout(True, rows, samples, self.first)

    def tidy(self, roles: Roles) -> Layout:
        """Columns with decimals are genes. So are whole numbers, in a table of counts."""
        header, name = self.grid.header, self.grid.path.name
        given = chosen(header, roles.metadata, "column") | _among(header, roles.design)
        rows = self.rows[~_like(_TOTAL, list(self.row_names))]
        if roles.genes:
            genes = chosen(header, roles.genes, "column") & ~given & np.isin(np.arange(len(header)), self.columns)
        else:
            numeric, decimals, empty = self._counts(rows)
            given |= _like(_TOTAL, header)
            numeric &= ~given
            id_like = not header[self.first] or _SAMPLE_ID.fullmatch(header[self.first]) or not decimals[self.first]
            numeric[self.first] &= not id_like
            floats, whole = numeric & decimals, numeric & ~decimals
            # Naming the metadata leaves every other column of numbers to be a gene.
            genes = numeric if roles.metadata or whole.sum() > 3 * floats.sum() else floats
            begun = np.maximum.accumulate(genes)
            genes = genes | (empty & begun & ~given)
            if (passed := whole & ~genes & begun).any():
                warn(
                    f"In {name}, {listed(np.array(header)[passed])} hold whole numbers, so they are taken as metadata "
                    f"and not corrected. If they are genes, name the genes with {arg('genes')} or the rest with "
                    f"{arg('metadata')}."
                )
            rest = np.isin(np.arange(len(header)), self.columns) & ~genes & ~whole
            apart = np.maximum.accumulate(rest[::-1])[::-1] & (np.cumsum(genes) < 0.2 * genes.sum())
            if (doubtful := genes & (apart | _like(_MEASUREMENT, header))).any():
                warn(
                    f"In {name}, {listed(np.array(header)[doubtful])} are taken as genes, but may be metadata. "
                    f"If so, name them with {arg('metadata')}."
                )
        unique = len(set(self.row_names)) == len(self.rows) or not header[self.first]
        names = not (genes[self.first] or _among(header, roles.design)[self.first])
        return self._layout(
            False,
            rows,
            genes,
            self.first if names and (unique or _SAMPLE_ID.fullmatch(header[self.first])) else None,
        )
