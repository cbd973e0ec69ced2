"""The steps of a fit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._data.sampling import Sample
from .._data.scale import Scale
from .._design.coding import Coding, DesignMatrix
from .._design.columns import labels
from .._design.design import Design
from .._matrix.lazy import stored_count
from .._matrix.upload import cheap_blocks, upload
from .._matrix.values import Matrix
from .._model import Findings, Fit
from .._numerics.layout import Layout
from .._numerics.threads import each
from .._options.options import Options
from .absent import absent_genes
from .bulk.fit import fit_bulk
from .cells.fit import fit_cells, kinds_of
from .cells.model import CellPart
from .drift.fit import without_drift
from .family import Family
from .hide.fit import fit_hider
from .hide.model import Hider
from .mapping.reference import Reference, summarised_rows
from .model import ResidualModel
from .study import Part, Samples, Study

Pass = Callable[..., Iterable[Any]]  # `over_blocks`, with the data given


def fit(
    sample: Sample, coding: Coding, scale: Scale, family: Family, options: Options, device: torch.device, over_all: Pass
) -> tuple[ResidualModel, Fit]:
    options = replace(options, composition=family.composition)
    study = study_of(sample, scale, coding, options, device, over_all=over_all)
    absent = _skip_absent_genes(study) if family.name == "bulk" else torch.zeros_like(study.skipped)
    drift = None
    if coding.order:
        study, drift = without_drift(study)
    part, findings = (fit_cells if family.name == "cells" else fit_bulk)(study)
    hider = _hider(study, part, findings, family) if options.hide and options.fits_genes else None
    values_per_row = stored_count(sample.matrix) / len(sample.rows) if family.name == "cells" else len(study.skipped)
    model = ResidualModel(
        scale=scale,
        coding=coding,
        skipped=study.skipped,
        seed=options.random_state,
        family=family.name,
        composition=family.composition,
        hides=options.hide,
        hiders=[hider] if hider else [],
        drifts=[] if drift is None else [drift],
        strength=options.strength,
        keeps_zeros=options.zeros == "keep",
        parts=[part],
        reference=_reference(study, part, family.name, values_per_row) if options.keep_model else None,
    )
    if findings[0].absent is not None:
        absent = findings[0].absent
    corrects = part.corrects if options.fits_genes else any(key.found for key in findings) or bool(coding.removed)
    drifts = drift is not None and drift.corrects
    found = summary(findings, family, corrects=corrects or drifts or bool(hider and hider.moves), absent=absent)
    return model, replace(found, drifts=drifts)


def _hider(study: Study, part: Part, findings: list[Findings], family: Family) -> Hider | None:
    vars(study).pop("samples", None)  # which may fill the memory
    types_differ = max(key.uneven_types for key in findings) if family.composition == "auto" else 0.0
    if family.name == "cells" or family.composition == "different":
        types_differ = 1.0
    return fit_hider(study, part, findings, types_differ)


def summary(findings: list[Findings], family: Family, *, corrects: bool, absent: Tensor) -> Fit:
    """`absent` marks the genes that some batch lacks."""
    fit = Fit(findings, corrects, family.composition, family.reason, absent=absent.nonzero()[:, 0].tolist())
    if family.composition != "auto":
        return fit
    if max(key.uneven_types for key in findings) < 0.5:
        return replace(fit, composition="same")
    reason = "the samples fall into distinct types, which the batches hold in different shares"
    return replace(fit, composition="different", reason=reason)


def _coded(design: Design, device: torch.device, *, levels: list[list[str]], coding: Coding) -> DesignMatrix:
    keys = zip(design.batch.items(), levels, strict=True)
    batch = np.column_stack([labels(column).set_categories(own).codes for (_, column), own in keys])
    coded = coding(design, part=np.full(len(design), -1), batch=batch, device=device)  # the part that is being fitted
    return replace(coded, part=(coded.batch.amin(dim=1) < 0).long())


@dataclass
class _PassCoding:
    """Marks the rows of batches and groups that the sample lacks, which a pass leaves out."""

    code: Callable[[Design, torch.device], DesignMatrix]
    prepare: Callable[[Design], Design] | None
    has_group: Tensor

    def __call__(self, design: Design, device: torch.device) -> DesignMatrix:
        coded = self.code(design if self.prepare is None else self.prepare(design), device)
        is_known = self.has_group.to(device)[coded.indicators.places].all(dim=1)
        return replace(coded, part=coded.part | ~is_known)


@dataclass
class _OnLogs:
    """Unlike a closure, it can be sent to a worker and to its device."""

    work: Callable[[Samples], Any]
    scale: Scale

    def __call__(self, values: Tensor, layout: Layout, design: DesignMatrix) -> Any:
        return self.work(Samples.of(values, layout, design, self.scale))


def _constant_genes(matrix: Matrix, parts: list[slice], scale: Scale, device: torch.device) -> Tensor:
    def ends(rows: slice) -> Tensor:
        values, layout = upload(matrix, rows, device, sparse=scale.zero_is_floor)
        values = scale.usable(values)
        return torch.stack([layout.gene_maxima(signed.nan_to_num(-torch.inf)) for signed in (values, -values)])

    largest, negated_least = reduce(torch.maximum, each(ends, parts, device))
    return ~(largest > -negated_least)


def study_of(
    sample: Sample,
    scale: Scale,
    coding: Coding,
    options: Options,
    device: torch.device,
    *,
    over_all: Pass | None = None,
    prepare: Callable[[Design], Design] | None = None,
    skipped: Tensor | None = None,
    missing: np.ndarray | None = None,
    first_levels: Sequence[str] = (),
) -> Study:
    """The last four are for new batches: what was done to the sample's design, and the model's genes and batches."""
    levels = [[*first_levels, *labels(column).categories] for _, column in sample.design.batch.items()]
    code = partial(_coded, levels=levels, coding=coding)
    design = code(sample.design, device)
    sparse = scale.zero_is_floor
    parts = cheap_blocks(sample.matrix, sparse=sparse and (missing is None or not len(missing)))
    if skipped is None:
        skipped = _constant_genes(sample.matrix, parts, scale, device)
        skipped |= torch.tensor(options.skip_genes or False, device=device)

    def read(rows: Tensor | slice) -> Samples:
        chosen = rows if isinstance(rows, slice) else rows.cpu().numpy()
        return Samples.of(*upload(sample.matrix, chosen, device, sparse=sparse, missing=missing), design[rows], scale)

    def stream(work: Callable[[Samples], Any]) -> Iterable[Any]:
        assert over_all is not None
        has_group = design.indicators.places.flatten().bincount(minlength=design.indicators.columns) > 0
        return over_all(work=_OnLogs(work, scale), code=_PassCoding(code, prepare, has_group), sparse=sparse)

    return Study(
        design=design,
        read=read,
        cheap_blocks=parts,
        stream=stream,
        levels=levels,
        subject=torch.as_tensor(sample.design.subjects(), device=device),
        labels=torch.as_tensor(sample.design.label_codes(), device=device),
        skipped=skipped,
        floor=scale.floor_in(),
        keeps_totals=scale.keeps_totals,
        options=options,
        generator=torch.Generator().manual_seed(options.random_state),
        reference=None if options.reference is None else levels[0].index(options.reference),
    )


def _skip_absent_genes(study: Study) -> Tensor:
    """Gives a mask of the genes that some batch lacks. They are corrected wherever two batches have them."""
    absent = torch.zeros_like(study.skipped)
    for batch in study.design.batch.T:
        lacking = absent_genes(study.samples.logs, batch, study.floor) & ~study.skipped
        absent |= lacking.any(dim=0)
        study.skipped |= lacking.any(dim=0) & ((~lacking).sum(dim=0) < 2)
    return absent


def _reference(study: Study, part: Part, family: str, values_per_row: float) -> Reference:
    vars(study).pop("samples", None)  # which may fill the memory
    rows = summarised_rows(study.design, family, values_per_row, study.options.random_state)
    samples = study.read(torch.as_tensor(rows, device=study.skipped.device))
    if not (isinstance(part, CellPart) and part.is_sparse):
        samples = samples.dense()
    corrected = part(samples, samples.logs, genes=True)
    points = corrected.embedding
    if isinstance(part, CellPart):
        batch = part.batch_of(samples.design)
        layout, logs = part.stored(samples, batch)
        points = part.place(logs, layout, samples.design, batch).state
    samples = replace(samples, logs=corrected.logs)
    return Reference.of(samples, points, part, kinds_of(study), family=family, floor=study.floor)
