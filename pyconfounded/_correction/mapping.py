"""Make a model ready for data that it wasn't fitted on."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from .._apply.passes import over_blocks
from .._data.sampling import Sample, cell_sample_size, sample_size
from .._design.columns import labels
from .._design.design import Design
from .._matrix.genes import GeneMatch
from .._matrix.lazy import stored_count
from .._matrix.values import Matrix, dense_rows
from .._method.mapping import adapt
from .._method.model import ResidualModel, in_key_order
from .._model import Fit
from .._numerics import blocks
from .._options.options import Options
from .._runtime.devices import DeviceChoice
from .._runtime.messages import warn
from .data import Data

CHECKED_ROWS = 2000  # of known batches, to see that they are the known ones
NEW = " (new)"


def learnable_rows(model: ResidualModel, design: Design) -> np.ndarray:
    """Of batches that the model doesn't know: those that it may keep something of."""
    rows = model.unknown(design)
    return rows[model.coding.learnable_rows(design[rows])] if len(rows) else rows


def learnt(
    model: ResidualModel,
    data: Data,
    rows: np.ndarray,
    match: GeneMatch,
    choice: DeviceChoice,
    asked: Options,
    *,
    is_kept: bool = True,
) -> tuple[ResidualModel, Fit]:
    """With the batches of these rows. A rare group's effect is unknown, so its samples count only if none else does."""
    design = data.design[rows]
    batch, is_unnamed = design.combined().codes, model.coding.is_unnamed(design) | model.coding.is_blank(design)
    rows = rows[~is_unnamed | ~np.isin(batch, batch[~is_unnamed])]
    model = replace(model, coding=model.coding.with_part(data.design[rows] if is_kept else None))
    if model.reference is None:
        raise ValueError("The model holds nothing to map new batches onto. Fit it again, and save it.")
    size = sample_size(data.design[rows], data.matrix.shape[1])
    if model.family == "cells" and not len(match.missing):
        size = cell_sample_size(data.design[rows], stored_count(data.matrix) / len(data.design))
    sample = data.sample(size, model.seed, among=rows)
    model.check_values(sample.matrix, is_new=True)
    if model.family == "cells" and model.scale.is_centred and _is_centred_alone(sample.matrix):
        warn(
            "The genes are centred on these cells alone, so the cells map well only if they have the reference's mix "
            "of types. Fit and map counts or logs."
        )
    over_all = partial(over_blocks, data.matrix, data.design, model.skipped.device, choice)
    return adapt.adapt(model, sample, match, asked, over_all)


def _is_centred_alone(matrix: Matrix) -> bool:
    """Most genes' means are far nearer to zero than chance leaves them."""
    values = pd.DataFrame(dense_rows(matrix, slice(None)))
    return bool((values.mean() / values.sem()).abs().median() < 0.2)


def namesakes(model: ResidualModel, data: Data, match: GeneMatch) -> list[str]:
    """The batches that have the name of a known one, and can't be it."""
    known = np.setdiff1d(np.flatnonzero(~model.coding.is_blank(data.design)), model.unknown(data.design))
    if model.reference is None or not len(known):
        return []
    size = min(CHECKED_ROWS, blocks.stream_rows(data.matrix.shape, stored_count(data.matrix)))
    sample = Sample.read(data.matrix, data.design, size=size, seed=model.seed, among=known)
    model.check_values(sample.matrix)
    return adapt.namesakes(model, sample, match)


def renamed(model: ResidualModel, data: Data, names: list[str]) -> Data:
    """With these batches' first key marked as new."""
    batch = data.design.batch.copy()
    key = in_key_order(data.design, model.coding.batch_keys).batch.columns[0]
    given = np.asarray(labels(batch[key]), object)
    batch[key] = np.where(data.design.combined().isin(names), given + NEW, given)
    return replace(data, design=replace(data.design, batch=batch))
