"""The steps of a fit."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.coding import Coding, DesignMatrix
from .._core.columns import labels
from .._core.design import Design
from .._core.matrix import Matrix, dense_rows
from .._core.messages import warn
from .._core.model import Findings, Fit
from .._core.options import Options
from .._core.sampling import Sample
from .._core.scale import Scale
from .._core.spelling import arg
from .._numerics import blocks
from .absent import absent_genes
from .bulk.fit import fit_bulk
from .cells.fit import fit_cells
from .family import Family, choose_family, drops_out, for_hiding, telling_rows
from .model import Anchors, ResidualModel
from .study import Part, Samples, Stream, Study

ANCHOR_ROWS = 200, 1500  # the fewest and the most
ANCHOR_VALUES = 2**24


Pass = Callable[
    [DesignMatrix, Callable[[Tensor, DesignMatrix], Any]], Iterable[Any]
]  # over all rows' values, in blocks


def fit(
    sample: Sample, design: Design, scale: Scale, family: Family, options: Options, device: torch.device, over_all: Pass
) -> tuple[ResidualModel, Fit]:
    """`sample` has the rows to fit on, and `design` all rows."""
    coding = Coding.fit(design)
    study = study_of(sample, scale, coding, replace(options, composition=family.composition), device)
    study.stream = _stream(over_all, design, study.levels, scale, coding, device)
    absent = _skip_absent_genes(study) if family.name == "bulk" else torch.zeros_like(study.skipped)
    picked = _anchor_rows(study)
    anchors = study.read(picked) if len(picked) else None
    part, findings = fit_part(study, family)
    model = ResidualModel(
        scale=scale,
        coding=coding,
        skipped=study.skipped,
        seed=options.random_state,
        family=family.name,
        composition=family.composition,
        hides=options.hide,
        strength=options.strength,
        keeps_zeros=options.zeros == "keep",
        parts=[part],
        anchors=_corrected_anchors(anchors, part) if anchors else None,
    )
    if findings[0].absent is not None:
        absent = findings[0].absent
    corrects = part.corrects if options.fits_genes else any(key.found for key in findings) or bool(coding.removed)
    return model, summary(findings, family, corrects=corrects, absent=absent)


def family_of(sample: Sample, design: Design, scale: Scale, options: Options) -> Family:
    logs = scale.to_log(torch.as_tensor(dense_rows(sample.matrix, telling_rows(sample.matrix.shape))))
    has_floor = scale.floor is not None
    family = choose_family(logs, design, options, has_floor=has_floor)
    if family.name == "cells" and not has_floor and options.use_rep is None and drops_out(logs, has_floor=False):
        warn(
            "These look like cells that were scaled, or turned into z-scores, which hides their zeros. The genes "
            "will still show the batch. Correct the log-normalised values, and scale the result."
        )
    if family.name == "bulk" and options.hide and not design.bridges():
        warn(
            f"This looks like bulk data, and {arg('hide')} takes the model for cells, which needs hundreds of samples "
            "and can leave a smaller study as it is. Without it, the bulk model corrects a study of any size."
        )
        return for_hiding(family)
    return family


def fit_part(study: Study, family: Family) -> tuple[Part, list[Findings]]:
    if family.name == "cells":
        return fit_cells(study)
    if study.options.hide:
        raise ValueError(f"{arg('hide')} can't use {arg('replicates')} that bridge the batches. Leave one of them out.")
    return fit_bulk(study)


def summary(findings: list[Findings], family: Family, *, corrects: bool, absent: Tensor) -> Fit:
    """`absent` marks the genes that some batch lacks."""
    fit = Fit(findings, corrects, family.composition, family.reason, absent=absent.nonzero()[:, 0].tolist())
    if family.composition != "auto":
        return fit
    if max(key.uneven_types for key in findings) < 0.5:
        return replace(fit, composition="same")
    reason = "the samples fall into distinct types, which the batches hold in different shares"
    return replace(fit, composition="different", reason=reason)


def _samples(values: Tensor, design: DesignMatrix, scale: Scale) -> Samples:
    return Samples(scale.to_log(values), design, scale.log_library_size(values))


def _coded(design: Design, levels: list[list[str]], coding: Coding, device: torch.device) -> DesignMatrix:
    keys = zip(design.batch.items(), levels, strict=True)
    batch = np.column_stack([labels(column).set_categories(own).codes for (_, column), own in keys])
    return coding(design, part=np.zeros(len(batch)), batch=batch, device=device)


def _stream(
    over_all: Pass, design: Design, levels: list[list[str]], scale: Scale, coding: Coding, device: torch.device
) -> Stream:
    def stream(work: Callable[[Samples], Any]) -> Iterable[Any]:
        coded = _coded(design, levels, coding, device)
        return over_all(coded, lambda values, rows: work(_samples(values, rows, scale)))

    return stream


def _constant_genes(matrix: Matrix, scale: Scale, device: torch.device) -> Tensor:
    def ends(rows: slice) -> Tensor:
        values = scale.usable(torch.as_tensor(dense_rows(matrix, rows), device=device))
        return torch.stack([values.nan_to_num(-torch.inf).amax(dim=0), -values.nan_to_num(torch.inf).amin(dim=0)])

    largest, negated_least = reduce(torch.maximum, map(ends, blocks.row_blocks(matrix.shape)))
    return ~(largest > -negated_least)


def study_of(sample: Sample, scale: Scale, coding: Coding, options: Options, device: torch.device) -> Study:
    levels = [list(labels(column).categories) for _, column in sample.design.batch.items()]
    design = _coded(sample.design, levels, coding, device)

    def read(rows: Tensor | slice) -> Samples:
        values = dense_rows(sample.matrix, rows if isinstance(rows, slice) else rows.cpu().numpy())
        return _samples(torch.tensor(values, device=device), design[rows], scale)

    return Study(
        design=design,
        read=read,
        stream=lambda work: (work(read(rows)) for rows in blocks.row_blocks(sample.matrix.shape)),
        levels=levels,
        subject=torch.as_tensor(sample.design.subjects(), device=device),
        skipped=_constant_genes(sample.matrix, scale, device)
        | torch.tensor(options.skip_genes or False, device=device),
        has_floor=scale.floor is not None,
        is_counts=scale.name == "counts",
        options=options,
        generator=torch.Generator().manual_seed(options.random_state),
        reference=None if options.reference is None else levels[0].index(options.reference),
    )


def _skip_absent_genes(study: Study) -> Tensor:
    """Gives a mask of the genes that some batch lacks. They are corrected wherever two batches have them."""
    absent = torch.zeros_like(study.skipped)
    if not study.has_floor:
        return absent
    for batch in study.design.batch.T:
        lacking = absent_genes(study.samples.logs, batch) & ~study.skipped
        absent |= lacking.any(dim=0)
        study.skipped |= lacking.any(dim=0) & ((~lacking).sum(dim=0) < 2)
    return absent


def _anchor_rows(study: Study) -> Tensor:
    """None are needed unless the model is kept."""
    samples = len(study.design)
    genes = len(study.skipped)
    count = int(np.clip(ANCHOR_VALUES // genes, *ANCHOR_ROWS)) if study.options.keep_model else 0
    rows = np.random.default_rng(study.options.random_state).permutation(samples)[:count]
    return torch.as_tensor(rows, device=study.skipped.device)


def _corrected_anchors(samples: Samples, part: Part) -> Anchors:
    corrected = part(samples, samples.logs, genes=True)
    return Anchors(
        logs=corrected.logs,
        groups=samples.design.groups,
        covariates=samples.design.covariates,
        log_library_size=samples.log_library_size,
        points=corrected.embedding,
    )
