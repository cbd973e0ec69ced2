"""Learn new batches, and notice those that only share a name with a known one."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from ..._data.floors import Floor
from ..._data.sampling import Sample
from ..._matrix.genes import GeneMatch
from ..._matrix.upload import upload
from ..._model import Fit
from ..._options.options import Options, refuse
from ..cells.model import CellPart
from ..drift.fit import without_drift
from ..fit import Pass, study_of
from ..hide.fit import fit_hider
from ..model import ResidualModel, as_one_key
from ..study import Part, Samples
from .cells import CellReference

FEWEST_HIDDEN = 5  # fewer new samples show no distribution


def adapt(
    model: ResidualModel, sample: Sample, match: GeneMatch, asked: Options, over_all: Pass
) -> tuple[ResidualModel, Fit]:
    """The model with a further part, for the batches of `sample`. Options at their defaults are the model's."""
    assert model.reference is not None
    summary = model.reference.summary
    given = {name: getattr(asked, name) for name in asked.given() if name in ("composition", "strength")}
    zeros = "keep" if model.keeps_zeros else "auto"
    options = Options(composition=model.composition, strength=model.strength, hide=model.hides, zeros=zeros)
    options = replace(options, random_state=model.seed, **given)
    if model.family == "bulk":
        refuse("these are bulk samples", {"strength", "labels"} & set(asked.given(sample.design)))
    sample = replace(
        sample, matrix=match.to_model(sample.matrix), design=as_one_key(sample.design, model.coding.batch_keys)
    )
    study = study_of(
        sample,
        model.scale,
        model.coding,
        options,
        model.skipped.device,
        over_all=partial(over_all, match=match),
        prepare=partial(as_one_key, keys=model.coding.batch_keys),
        skipped=model.skipped,
        missing=match.missing,
        first_levels=[""] * isinstance(summary, CellReference),  # no label is blank, so the reference can be
    )
    if isinstance(summary, CellReference):
        study.floor = Floor(at_zero=summary.molecule is not None)
    else:
        study.floor = model.scale.floor_in(study.samples.logs)
    drifts = list(model.drifts)
    part: Part
    if drifts:
        study, drift = without_drift(study)
        drifts.append(drift)
    if isinstance(summary, CellReference):
        codes = sample.design.label_codes(model.labeller.labels if model.labeller else [])
        part, found = summary.mapped(replace(study, labels=study.labels.new_tensor(codes)), model.labeller)
    else:
        part, found = summary.mapped(study)
    absent = [] if found.absent is None else found.absent.nonzero()[:, 0].tolist()
    fit = Fit([found], part.corrects, absent=absent)
    some = study.read(slice(None, None, len(study.cheap_blocks)))
    some = some if isinstance(part, CellPart) and part.is_sparse else some.dense()
    corrected = part(some, some.logs, genes=True)
    reference = model.reference.allowing_for(replace(some, logs=corrected.logs), corrected.embedding)
    hiders = [*model.hiders, *[None] * (len(model.parts) - len(model.hiders))] if model.hiders else []
    if hiders:
        hiders.append(
            fit_hider(study, part, [found], 1, toward=hiders[0]) if len(study.design) >= FEWEST_HIDDEN else None
        )
    return replace(model, parts=[*model.parts, part], drifts=drifts, reference=reference, hiders=hiders), fit


def namesakes(model: ResidualModel, sample: Sample, match: GeneMatch) -> list[str]:
    """Those of the sample's batches, all known by name, that can't be the known ones."""
    assert model.reference is not None
    matrix, design = match.to_model(sample.matrix), model.code(sample.design)
    batch = sample.design.combined()
    found = []
    for code, name in enumerate(batch.categories):
        rows = np.flatnonzero(batch.codes == code)
        own = design[torch.as_tensor(rows, device=design.part.device)]
        values, layout = upload(matrix, rows, design.part.device, sparse=model.is_sparse, missing=match.missing)
        part = model.parts[int(own.part[0])]
        given = Samples.of(values, layout, replace(own, batch=own.batch[:, : len(part.levels)]), model.scale)
        if model.drifts:
            given = model.drifts[int(own.part[0])](given)
        corrected = part(given, values, genes=True)
        if model.reference.is_other_batch(given, replace(given, logs=corrected.logs), corrected.embedding.nan_to_num()):
            found.append(name)
    return found
