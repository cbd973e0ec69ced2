"""The steps of a fit."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from .._core.coding import Coding
from .._core.columns import labels
from .._core.design import Design
from .._core.matrix import Matrix, dense_rows
from .._core.messages import progress, warn
from .._core.model import Findings, Fit, constant_genes
from .._core.options import Options
from .._core.sampling import Sample
from .._core.scale import Scale
from .._numerics import blocks
from . import settings
from .absent import absent_genes
from .bulk.fit import fit_bulk
from .cells.chain import fit_cells
from .family import Family, choose_family, drops_out, telling_rows
from .model import Anchors, ResidualModel
from .study import Part, Samples, Study

ANCHOR_ROWS = 200, 1500  # the fewest and the most
ANCHOR_VALUES = 2**24


def fit(
    sample: Sample, design: Design, scale: Scale, family: Family, options: Options, device: torch.device
) -> tuple[ResidualModel, Fit]:
    """`sample` has the rows to fit on, and `design` all rows."""
    coding = Coding.fit(design)
    study = study_of(sample, scale, coding, replace(options, composition=family.composition), device)
    absent = _skip_absent_genes(study, family)
    picked = _anchor_rows(study)
    anchors = study.samples[picked]  # before the bulk model works on the logs in place
    part, findings = fit_part(study, family)
    model = ResidualModel(
        scale=scale,
        coding=coding,
        skipped=study.skipped,
        seed=options.random_state,
        family=family.name,
        composition=family.composition,
        keeps_zeros=options.zeros == "keep",
        parts=[part],
        anchors=_corrected_anchors(anchors, part) if len(picked) else None,
    )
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
    return family


def fit_part(study: Study, family: Family) -> tuple[Part, list[Findings]]:
    if family.name == "bulk":
        return fit_bulk(study)
    with progress("Fitting") as done:
        return fit_cells(study, done)


def summary(findings: list[Findings], family: Family, *, corrects: bool, absent: Tensor) -> Fit:
    """`absent` marks the genes that some batch lacks."""
    fit = Fit(findings, corrects, family.composition, family.reason, absent=absent.nonzero()[:, 0].tolist())
    if family.composition != "auto":
        return fit
    if max(key.uneven_types for key in findings) < 0.5:
        return replace(fit, composition="same")
    reason = "the samples fall into distinct types, which the batches hold in different shares"
    return replace(fit, composition="different", reason=reason)


def read_logs(matrix: Matrix, scale: Scale, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Samples x genes of logs, each sample's log library size, and a mask of the genes that don't vary."""
    logs = torch.empty(matrix.shape, device=device)
    parts = blocks.row_blocks(matrix.shape)
    for rows in parts:
        logs[rows] = scale.usable(torch.as_tensor(dense_rows(matrix, rows), device=device))
    constant = constant_genes(logs)
    log_library_size = torch.cat([scale.log_library_size(logs[rows]) for rows in parts])
    for rows in parts:
        logs[rows] = scale.to_log(logs[rows])
    return logs, log_library_size, constant


def study_of(sample: Sample, scale: Scale, coding: Coding, options: Options, device: torch.device) -> Study:
    keys = [labels(column) for _, column in sample.design.batch.items()]
    batch = np.column_stack([key.codes for key in keys])
    design = coding(sample.design, part=np.zeros(len(batch)), batch=batch, device=device)
    logs, log_library_size, constant = read_logs(sample.matrix, scale, device)
    return Study(
        samples=Samples(logs, design, log_library_size),
        levels=[list(key.categories) for key in keys],
        subject=torch.as_tensor(sample.design.subjects(), device=device),
        skipped=constant | torch.tensor(options.skip_genes or False, device=device),
        has_floor=scale.floor is not None,
        options=options,
        generator=torch.Generator().manual_seed(options.random_state),
        reference=None if options.reference is None else keys[0].categories.get_loc(options.reference),
    )


def _skip_absent_genes(study: Study, family: Family) -> Tensor:
    """Gives a mask of the genes that some batch lacks. The bulk model corrects them wherever two batches have them."""
    absent = torch.zeros_like(study.skipped)
    if not study.has_floor:
        return absent
    for batch in study.samples.design.batch.T:
        lacking = absent_genes(study.samples.logs, batch) & ~study.skipped
        absent |= lacking.any(dim=0)
        if family.name == "bulk":
            study.skipped |= lacking.any(dim=0) & ((~lacking).sum(dim=0) < 2)
        else:
            study.skipped |= batch.bincount().float() @ lacking.float() >= settings.ABSENT_SHARE * len(batch)
    return absent


def _anchor_rows(study: Study) -> Tensor:
    """None are needed unless the model is kept."""
    samples, genes = study.samples.logs.shape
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
