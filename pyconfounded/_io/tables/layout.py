"""Which way a table lies, and which of its rows and columns hold expression. docs/files.md gives the rules."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import permutations

import numpy as np

from ..._core.messages import listed, require, warn
from ..._core.spelling import arg
from .grid import Grid
from .numbers import BLANK, COMMA, MISSING, ODD, PLAIN, POINT, TEXT, Numbers

_GENE_ID = re.compile(
    r"(ensembl|entrez|hugo|hgnc)?[_ .]?(gene|probe(set)?|feature|transcript|protein|mirna|symbol)[_ .]?"
    r"(id|name|symbol)?s?|entrez[_ .]?(id)?|id_ref",
    re.I,
)
_SAMPLE_ID = re.compile(r"(sample|cell|barcode|patient|subject|model)s?[_ .]?(id|name|barcode)?", re.I)
_ID = re.compile(r"id|name", re.I)
_ROW_NUMBER = re.compile(r"|X|V1|\.\.\.1|Unnamed: 0|index")
_VALUE = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?|na|nan", re.I)
_PLACEHOLDER = re.compile(r"\W+|#.*|n\.?d\.?|filtered|<.*", re.I)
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
LONG_COLUMNS = 12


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


def among(names: Sequence[str], design: Sequence[str]) -> np.ndarray:
    folded = {"batch", *map(str.casefold, design)}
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

    def __init__(self, grid: Grid, numbers: Numbers, roles: Roles) -> None:
        self.grid, self.kinds, self.roles, self.header = grid, numbers.kinds, roles, np.array(grid.header, object)
        used = self.kinds != BLANK
        self.rows, self.present = np.flatnonzero(used.any(1)), used.any(0) | (self.header != "")
        self.titled = _like(_GENE_ID, grid.header) | _like(_SAMPLE_ID, grid.header) | _like(_ID, grid.header)
        start = int(self.present.argmax())
        counts = np.sort(numbers.values[self.rows, start])
        numbered = _ROW_NUMBER.fullmatch(self.header[start]) and (self.kinds[self.rows, start] == PLAIN).all()
        # R's and pandas' row numbers name nothing. Other whole numbers give way only to a column that says it has ids.
        serial = bool(numbered and counts[0] <= 1 and (np.diff(counts) == 1).all())
        later = [at for at in np.flatnonzero(self.present)[1:2].tolist() if self.titled[at] or serial * self._names(at)]
        self.counter = start if numbered and later else None
        start = later[0] if numbered and later else start
        rivals = [] if self.titled[start] or not self.header[start] else np.flatnonzero(self.titled).tolist()
        self.first = next((at for at in [start, *rivals] if self._names(at)), start)
        self.unnamed = serial and not later

    def text(self, column: int) -> list[str]:
        return list(self.grid.text(self.rows, [column])[:, 0])

    def _names(self, column: int) -> bool:
        return (self.kinds[self.rows, column] == TEXT).mean() > 0.5 and len({*self.text(column)}) > 0.8 * len(self.rows)

    def genes_in_rows(self) -> bool:
        """A guess, for when no sample sheet settles it."""
        corner, design = self.header[self.first], self.roles.design
        if among(self.grid.header, design).any():
            return False
        if among(self.text(self.first), design).any() or _GENE_ID.fullmatch(corner):
            return True
        return not _SAMPLE_ID.fullmatch(corner) and len(self.rows) > (self.kinds[self.rows[-1]] < TEXT).sum()

    def refuse_if_long(self) -> None:
        """A long table has few columns, two of which cross: each pair of their values has one row."""
        if self.roles.genes or self.present.sum() > LONG_COLUMNS:
            return
        numeric, decimals, _ = self._counts(self.rows, ~self.present)
        columns = {at: self.text(at) for at in np.flatnonzero(self.present & ~decimals).tolist()}
        for (one, left), (other, right) in permutations(columns.items(), 2):
            sizes, is_gene = (len({*left}), len({*right})), _GENE_ID.fullmatch(self.header[one])
            crossed = (
                len({*zip(left, right, strict=True)}) == len(left) >= max(sizes[0] * sizes[1] / 2, 1.5 * max(sizes))
            )
            if crossed and (is_gene or (not numeric[one] and min(sizes) > 3 and numeric.sum() <= 2)):
                raise ValueError(
                    f"{self.grid.path.name} looks like a long table, with a row for each {self.header[one]!r} and "
                    f"{self.header[other]!r}. Pivot it to a matrix or, if it is one, name its {arg('genes')}."
                )

    def _counts(self, rows: np.ndarray, notes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each column but the `notes`: whether it holds values, whether any has decimals, and whether it is empty.

        Text in a column of values is an error later. So a doubtful column counts as one, and is never a silent note.
        """
        kinds = self.kinds if len(rows) == len(self.kinds) else self.kinds[rows]
        numbers, texts = ((kinds < MISSING) | (kinds == ODD)).sum(0), (kinds == TEXT).sum(0)
        decimals = ((kinds == POINT) | (kinds == COMMA) | (kinds == ODD)).any(0)
        decimals[self.grid.floats] = True
        usable = self.present & ~notes & (np.arange(len(notes)) != self.counter)
        numeric = usable & (numbers > texts)
        for at in np.flatnonzero(usable & ~numeric & (texts > 0)).tolist():
            words = {*self.grid.text(rows[kinds[:, at] == TEXT], [at])[:, 0]}
            inside = 0 < at < len(notes) - 1 and numeric[at - 1] and numeric[at + 1]
            numeric[at] = (numbers[at] or inside) and all(map(_PLACEHOLDER.fullmatch, words))
            numeric[at] |= bool(numbers[at] and inside and len(words) <= 2 and decimals[at] == decimals[at + 1])
        return numeric, decimals, usable & (numbers + texts == 0)

    def _layout(self, by_row: bool, rows: np.ndarray, mask: np.ndarray, names: int | None, *, settled: bool) -> Layout:
        """With `settled`, the user's sheet or arguments have shown that the header is one."""
        columns, name = np.flatnonzero(mask), self.grid.path.name
        if not (len(columns) and len(rows)):
            raise ValueError(f"{name} has no columns of numbers. Check that it holds the expression.")
        if unnamed := [at + 1 for at in columns if not self.header[at]]:
            raise ValueError(f"In {name}, column {unnamed[0]:,} has numbers but no name. Give it one.")
        settled |= any([*self.titled, not self.header[self.first], *among(self.grid.header, self.roles.design)])
        if not settled and _like(_VALUE, list(self.header[columns])).mean() > 0.9:
            raise ValueError(
                f"The first row of {name} holds values. Add a header, or begin that one with 'gene' or 'sample'."
            )
        others = np.setdiff1d(
            np.flatnonzero(self.present), [*columns, *(at for at in (names, self.counter) if at is not None)]
        )
        return Layout(by_row, rows, columns, names, np.setdiff1d(self.rows, rows), others)

    def with_genes_in_rows(self, listed_in_sheet: np.ndarray | None) -> Layout:
        header, row_names, roles, name = self.grid.header, self.text(self.first), self.roles, self.grid.path.name
        given = chosen([*header, *row_names], roles.metadata, "row or column")
        genes = ~(given[len(header) :] | among(row_names, roles.design) | _like(_SUMMARY, row_names))
        rows = self.rows[genes & chosen(row_names, roles.genes, "gene") if roles.genes else genes]
        notes = given[: len(header)] | (np.arange(len(header)) == self.first)
        numeric, _, empty = self._counts(rows, notes | _like(_ANNOTATION, header) | _like(_GENE_ID, header))
        samples = numeric | empty if listed_in_sheet is None else listed_in_sheet & ~notes
        if (left := numeric & ~samples).any():
            warn(
                f"The sample sheet has no row for {listed(self.header[left])} of {name}, so they are taken as notes "
                f"and not corrected. If they are samples, add them; if not, name them with {arg('metadata')}."
            )
        corner, stems = header[self.first], {name.rstrip("0123456789") for name in self.header[samples]}
        if corner and not self.titled[self.first] and _like(_VALUE, row_names).all():
            measured = len({*row_names}) < len(row_names) or not all(map(str.isdecimal, row_names))
            if measured or corner.rstrip("0123456789") in stems:
                raise ValueError(f"In {name}, {corner!r} holds values, so the genes have no names. Put them before it.")
        if self.unnamed:
            warn(
                f"In {name}, the genes are only numbered. A model would match them by their order, so give them names."
            )
        return self._layout(True, rows, samples, self.first, settled=listed_in_sheet is not None)

    def tidy(self) -> Layout:
        """Columns with decimals are genes. So are whole numbers, in a table of counts."""
        header, name, roles, first = self.grid.header, self.grid.path.name, self.roles, self.first
        design, row_names = among(header, roles.design), self.text(first)
        given, rows = chosen(header, roles.metadata, "column") | design, self.rows[~_like(_TOTAL, row_names)]
        if roles.genes:
            genes = chosen(header, roles.genes, "column") & ~given & self.present
        else:
            numeric, decimals, empty = self._counts(rows, given | _like(_TOTAL, header))
            numeric[first] &= bool(header[first]) and not self.titled[first] and decimals[first]
            floats, whole = numeric & decimals, numeric & ~decimals
            # Naming the metadata leaves every other column of numbers to be a gene.
            genes = numeric if roles.metadata or whole.sum() > 3 * floats.sum() else floats
            begun = np.maximum.accumulate(genes)
            genes = genes | (empty & begun)
            if (passed := whole & ~genes & begun).any():
                warn(
                    f"In {name}, {listed(self.header[passed])} hold whole numbers, so they are taken as metadata "
                    f"and not corrected. If they are genes, name the genes with {arg('genes')} or the rest with "
                    f"{arg('metadata')}."
                )
            early_notes = self.present & ~genes & ~whole & (genes.cumsum() < 0.2 * genes.sum())
            apart = np.maximum.accumulate(early_notes[::-1])[::-1]
            if (doubtful := genes & (apart | _like(_MEASUREMENT, header))).any():
                warn(
                    f"In {name}, {listed(self.header[doubtful])} are taken as genes, but may be metadata. "
                    f"If so, name them with {arg('metadata')}."
                )
        is_id = len({*row_names}) == len(self.rows) or not header[first] or self.titled[first]
        names = first if is_id and not (genes[first] or design[first]) else None
        return self._layout(False, rows, genes, names, settled=bool(roles.genes))
