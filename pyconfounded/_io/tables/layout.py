"""Which way a table lies, and which of its rows and columns hold expression.

The sample sheet settles what it can. Otherwise a row or column holds values only if it looks like its neighbours.
Where two readings remain, the table is refused.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from ..._runtime.messages import listed, require, warn
from ..._runtime.spelling import arg
from . import likeness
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
# What a pipeline or a person writes beside the values, and which may look just like them
_NOTE = re.compile(
    r"chr(om(osome)?)?|start|end|stop|strand|(gene|eff(ective)?)?[_ .]?length|width|(grand )?total|sum|__\w+"
    r"|n_(unmapped|multimapping|nofeature|ambiguous)|metadata_.*|label|class|group|condition"
    r"|(age|rin|pmi|bmi|purity|weight|height|dose|time|survival|batch)([_ .(].*)?",
    re.I,
)
_TOTAL = re.compile(r"(grand )?total|sum", re.I)
_PLACEHOLDER = re.compile(r"\W+|#.*|n\.?d\.?|filtered|<.*", re.I)
_MEASURE = re.compile(r"tpm|[fr]pkm|numreads|(est|expected)_counts?|basemean|log2?_?f(old)?c(hange)?", re.I)
_MONTH = "(jan|feb|mar|mrz|mär|apr|may|jun|jul|aug|sept?|oct|okt|nov|dec|dez)"
_DATE = re.compile(
    rf"\d\d?[-./ ]+{_MONTH}([-./ ]+\d+)?|{_MONTH}-\d\d|\d{{4}}-\d\d-\d\d.*"
    r"|\d\d?[./]\d\d?[./]\d{4}|\d\d?/\d\d?/\d\d",
    re.I,
)


@dataclass
class Roles:
    """What the user said of a file."""

    genes: Sequence[str] = ()
    metadata: Sequence[str] = ()
    genes_in: str | None = None
    design: Sequence[str] = ()  # names that are metadata wherever they occur, in any letter case
    decimal: str | None = None
    long: Sequence[str] = ()  # the columns of the sample, the gene and the value
    worksheet: str | None = None
    genome: str | None = None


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
        beside = np.flatnonzero(self.present)[1 : 4 if serial else 2].tolist()
        later = [at for at in beside if self.titled[at] or (serial and self._names(at))]
        self.counter = start if numbered and later else None
        start = later[0] if numbered and later else start
        rivals = [] if self.titled[start] or not self.header[start] else np.flatnonzero(self.titled).tolist()
        self.first = next((at for at in [start, *rivals] if self._names(at)), start)
        self.unnamed = serial and not later
        self.values = numbers.values

    def text(self, column: int) -> list[str]:
        return list(self.grid.text(self.rows, [column])[:, 0])

    def _names(self, column: int) -> bool:
        return (self.kinds[self.rows, column] == TEXT).mean() > 0.5 and len({*self.text(column)}) > 0.8 * len(self.rows)

    def genes_in_rows(self) -> bool:
        """For when no sample sheet settles it."""
        corner, design = self.header[self.first], self.roles.design
        if among(self.grid.header, design).any() or among(self.text(self.first), design).any():
            return not among(self.grid.header, design).any()
        said = True if _GENE_ID.fullmatch(corner) else False if _SAMPLE_ID.fullmatch(corner) else None
        is_usual = ~_like(_NOTE, self.grid.header) & (np.arange(len(self.header)) > self.first)
        seen = likeness.genes_lie_in_rows(self.values[:: len(self.rows) // 500 + 1, is_usual])
        if said is False and seen:
            raise ValueError(
                f"{self.grid.path.name} heads its rows with {corner!r}, but they look like genes. Say where the genes "
                f"are with {arg('genes_in')}."
            )
        is_tall = len(self.rows) > (self.kinds[self.rows[-1]] < TEXT).sum()
        return next(vote for vote in (said, seen, is_tall) if vote is not None)

    def _typed(self, axis: int, among: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each column, or with `axis` 1 each row: whether it has numbers, text, and decimals in those cells."""
        kinds = self.kinds if len(among) == self.kinds.shape[axis] else self.kinds.take(among, axis)
        decimals = ((kinds == POINT) | (kinds == COMMA) | (kinds == ODD)).any(axis)
        decimals[self.grid.floats if axis == 0 else []] = True
        return ((kinds < MISSING) | (kinds == ODD)).sum(axis), (kinds == TEXT).sum(axis), decimals

    def _candidates(self, rows: np.ndarray, notes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A mask of the columns that may hold values, and whether each has decimals.

        Text among values is an error later. So a column with some numbers counts, if both its neighbours do.
        """
        numbers, texts, decimals = self._typed(0, rows)
        usable = self.present & ~notes & (np.arange(len(notes)) != self.counter)
        numeric = usable & (numbers > texts)
        inside = np.maximum.accumulate(numeric) & np.maximum.accumulate(numeric[::-1])[::-1]
        is_empty = (numbers + texts == 0) & np.maximum.accumulate(numeric)
        for at in np.flatnonzero(usable & ~numeric & (texts > 0)).tolist():
            words = {*self.grid.text(rows[self.kinds[rows, at] == TEXT], [at])[:, 0]}
            numeric[at] = (numbers[at] or inside[at]) and all(map(_PLACEHOLDER.fullmatch, words))
        return numeric | (usable & is_empty), decimals

    def _announce(self, names: np.ndarray, kind: str = "genes", remedy: str | None = None) -> None:
        remedy = remedy or f"name the genes with {arg('genes')}"
        if len(names):
            warn(
                f"In {self.grid.path.name}, {listed(names)} don't look like the {kind} beside them, so they are taken "
                f"as notes and not corrected. If they are {kind}, {remedy}."
            )

    def _refuse(self, names: np.ndarray, readings: str, remedy: str) -> None:
        if len(names):
            raise ValueError(f"In {self.grid.path.name}, {listed(names)} may be {readings}. To say which, {remedy}.")

    def _genes(self, candidates: np.ndarray, lines: np.ndarray, decimals: np.ndarray, names: np.ndarray) -> np.ndarray:
        """Of these positions, all from the first that looks like the others to the last."""
        like = np.flatnonzero(likeness.like_genes(lines, decimals[candidates]))
        genes = candidates[like[0] : like[-1] + 1] if len(like) else candidates
        self._announce(names[candidates[candidates > genes[-1]]])
        return genes

    def _samples(self, candidates: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Those columns that look like most, or are named like one that does."""
        remedy = f"list the samples in a sheet, with {arg('samples')}, or name the other columns with {arg('metadata')}"
        names = self.header[candidates]
        lines = self.values[np.ix_(rows[:: len(rows) // 500 + 1], candidates)].T
        like = likeness.like_samples(lines)
        is_usual = like[:, like.sum(axis=0).argmax()]
        stems = np.array([re.sub(r"\d+", "0", name) for name in names], object)
        is_sample = is_usual | np.isin(stems, stems[is_usual])
        first, last = np.flatnonzero(is_sample)[[0, -1]]
        rivals = like[~is_sample].sum(axis=0).max(initial=0) / like.shape[1] * len(like)
        is_odd = _like(_MEASURE, list(names))
        stems = stems if (words := likeness.measures(names)) is None else words
        is_odd[is_sample] |= likeness.unlike_samples(lines[is_sample], stems[is_sample])
        if not is_sample[first:last].all() or rivals >= min(is_sample.sum(), 4) or is_odd.any():
            self._refuse(names[~is_sample | is_odd], "samples, or other measures of them", remedy)
        self._announce(names[~is_sample], "samples", remedy)
        return candidates[is_sample]

    def _layout(
        self, by_row: bool, rows: np.ndarray, columns: np.ndarray, names: int | None, *, settled: bool
    ) -> Layout:
        """With `settled`, the user's sheet or arguments have shown that the header is one."""
        name = self.grid.path.name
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
        rows = self.rows[~(given[len(header) :] | among(row_names, roles.design) | _like(_NOTE, row_names))]
        if roles.genes:
            rows = np.intersect1d(rows, self.rows[chosen(row_names, roles.genes, "gene")])
        notes = given[: len(header)] | (np.arange(len(header)) == self.first)
        numeric, _ = self._candidates(rows, notes | _like(_NOTE, header) | _like(_GENE_ID, header))
        samples = np.flatnonzero(numeric if listed_in_sheet is None else listed_in_sheet & ~notes)
        if listed_in_sheet is not None and (left := numeric & ~listed_in_sheet).any():
            warn(
                f"The sample sheet has no row for {listed(self.header[left])} of {name}, so they are taken as notes "
                f"and not corrected. If they are samples, add them; if not, name them with {arg('metadata')}."
            )
        if len(samples) and len(rows) and not roles.genes:
            numbers, _, typed = self._typed(1, samples)
            rows = rows[(numbers[rows] > 0).argmax() :] if self.kinds[rows[0], samples].min() == TEXT else rows
            every_name = self.grid.text(np.arange(len(numbers)), [self.first])[:, 0]
            rows = self._genes(rows, self.values[np.ix_(rows, likeness.some_of(samples))], typed, every_name)
        if len(samples) > 1 and len(rows) and listed_in_sheet is None and not given[: len(header)].any():
            samples = self._samples(samples, rows)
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
        header, roles, first = self.grid.header, self.roles, self.first
        design, row_names = among(header, roles.design), self.text(first)
        given = chosen(header, roles.metadata, "column") | design
        rows = self.rows[~_like(_TOTAL, row_names)]
        if roles.genes:
            genes = np.flatnonzero(chosen(header, roles.genes, "column") & ~given & self.present)
        else:
            numeric, decimals = self._candidates(rows, given | _like(_NOTE, header))
            numeric[first] &= bool(header[first]) and not self.titled[first] and decimals[first]
            genes = np.flatnonzero(numeric)
        if len(genes) and not (roles.genes or roles.metadata):
            # Numbers that text parts from the long run of them belong with that text.
            run = np.cumsum(self._typed(0, rows)[1] > len(rows) / 2)[genes]
            is_apart = np.bincount(run)[run] < np.bincount(run).max() / 4
            self._announce(self.header[genes[genes > genes[~is_apart][-1]]])
            lines = self.values[np.ix_(likeness.some_of(rows), genes[~is_apart])].T
            genes = self._genes(genes[~is_apart], lines, decimals, self.header)
            lines = self.values[np.ix_(rows[:: len(rows) // 500 + 1], genes)].T
            is_odd, words = likeness.unlike_ends(lines), likeness.measures(self.header[genes])
            is_odd |= words is not None and likeness.unlike_samples(lines, words)
            remedy = f"name the {arg('genes')} or the {arg('metadata')}, or give {arg('genes_in')}"
            self._refuse(self.header[genes[is_odd]], "genes, or other measures", remedy)
        is_id = len({*row_names}) == len(self.rows) or not header[first] or self.titled[first]
        names = first if is_id and not (first in genes or design[first]) else None
        return self._layout(False, rows, genes, names, settled=bool(roles.genes))
