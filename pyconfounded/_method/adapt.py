"""Learn new batches: fit them beside a model's anchors, which are their reference."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from .._core.coding import DesignMatrix
from .._core.design import Design
from .._core.floors import floor_of
from .._core.model import Fit
from .._core.options import Options
from .._numerics import blocks
from .._numerics.indicators import Indicators
from .absent import absent_genes
from .family import Family
from .fit import fit_part, summary
from .model import Anchors, ResidualModel
from .study import Samples, Space, Study


def adapt(model: ResidualModel, values: Tensor, design: Design, composition: str) -> tuple[ResidualModel, Fit]:
    """The model with a further part. `values` are samples x the model's genes, with NaN for those that they lack."""
    assert model.anchors is not None
    family = Family(model.family, composition, "it was asked for")
    if composition == "auto":
        family = Family(model.family, model.composition, "the model was fitted so")
    batch = model.in_key_order(design).combined()
    coded = model.coding(
        design, part=np.zeros(len(batch)), batch=batch.codes[:, None].astype(int) + 1, device=values.device
    )
    new = Samples(model.scale.to_log(values), coded, model.scale.log_library_size(values))
    basis = model.basis.without(new.logs.isnan().all(dim=0))
    both = _after_anchors(model.anchors, new)
    study = Study(
        design=both.design,
        read=lambda rows: replace(both[rows], logs=both.logs[rows].clone()),
        cheap_blocks=blocks.row_blocks(both.logs.shape),
        stream=lambda work: (work(both[rows]) for rows in blocks.row_blocks(both.logs.shape)),
        levels=[["", *batch.categories]],  # labels are never blank, so the anchors can have the blank one
        subject=torch.arange(len(both.logs), device=values.device),
        skipped=model.skipped,
        has_floor=model.scale.name != "log" or floor_of(both.logs.cpu().numpy()) == 0,
        is_counts=model.scale.name == "counts",
        options=Options(
            composition=family.composition,
            zeros="keep" if model.keeps_zeros else "auto",
            hide=model.hides,
            strength=model.strength,
            random_state=model.seed,
        ),
        generator=torch.Generator().manual_seed(model.seed),
        reference=0,
        space=Space(basis, model.anchors.points),
    )
    absent = absent_genes(both.logs, both.design.batch[:, 0])[1:].any(dim=0) & ~model.skipped & study.has_floor
    part, findings = fit_part(study, family)
    return replace(model, parts=[*model.parts, part]), summary(findings, family, corrects=part.corrects, absent=absent)


def _after_anchors(anchors: Anchors, new: Samples) -> Samples:
    """The anchors are batch 0, and their removed columns are at the fitted mean."""
    count = len(anchors.logs)

    def after_zeros(columns: Tensor) -> Tensor:
        return torch.cat([columns.new_zeros(count, *columns.shape[1:]), columns])

    design = DesignMatrix(
        part=after_zeros(new.design.part),
        batch=after_zeros(new.design.batch),
        indicators=Indicators.of(torch.cat([anchors.groups, new.design.groups])),
        covariates=torch.cat([anchors.covariates, new.design.covariates]),
        removed=after_zeros(new.design.removed),
    )
    log_library_size = torch.cat([anchors.log_library_size, new.log_library_size])
    return Samples(torch.cat([anchors.logs, new.logs]), design, log_library_size)
