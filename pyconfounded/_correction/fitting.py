"""From the data and the options to a model: describe the data, choose its rows, and fit."""

from dataclasses import replace
from functools import partial
from typing import Any

from .._apply.passes import over_blocks
from .._data.blanks import blank_groups
from .._data.description import Description, describe
from .._data.families import Fractions, Logs
from .._data.profile import Profile
from .._data.sampling import Sample, bulk_sample_size, cell_sample_size, sample_size
from .._design.checks import check_fitted
from .._design.coding import Coding
from .._matrix.lazy import stored_count
from .._method import fit as method
from .._method.family import Family
from .._method.model import ResidualModel
from .._model import Fit
from .._options.options import Options
from .._paper.model import PaperModel
from .._runtime.devices import choose_device, to_device
from .announce import announce_description, announce_left_out
from .data import Data
from .hiding import hiding_figures


def fit_model(data: Data, options: Options, device: Any) -> tuple[ResidualModel | PaperModel, Fit, Sample]:
    genes = data.matrix.shape[1]
    size = sample_size(data.design, genes)
    sample = Sample.read(data.matrix, data.design, size=size, seed=options.random_state)
    claims = options.claims(data.design, data.claims)
    description = describe(sample.matrix, claims, rows=len(data.design), genes=data.genes)
    if options.paper:
        scale = description.scale
        if options.scale == "auto" and isinstance(scale, Fractions):  # the network's own range is [0, 1]
            scale = Logs.fit(sample.matrix, Profile.of(sample.matrix))
        network, fit = PaperModel.fit(data.checked(sample), scale.plain, options, choose_device(device))
        return network, replace(fit, description=f"The values are taken as {scale.plain}."), sample
    coding, rows = Coding.fit(data.design, blank_groups(sample, description))
    sample = data.checked(sample.among(rows))
    description.check_certain()
    options.check_used(description, data.design)
    fitted = data.design[rows]
    description = description.with_size_factors(fitted.size_factors)
    check_fitted(fitted, options.reference)
    announce_description(description, options)
    announce_left_out(data, rows, coding)
    if len(fitted.combined().categories) < len(data.design.combined().categories):
        options = replace(options, keep_model=True)  # for the batches that are left out to be mapped onto
    wanted = bulk_sample_size(data.design, genes)
    if description.is_cells:
        wanted = cell_sample_size(data.design, stored_count(sample.matrix) / len(sample.rows))
    if min(wanted, len(data.design)) > size:
        del sample
        sample = data.sample(wanted, options.random_state, rows)
    family = Family.of(description.kind, fitted, options.composition)
    model, fit = _fit_residual(data, sample, coding, description, family, options, device)
    return model, replace(fit, description=str(description)), sample


def _fit_residual(
    data: Data, sample: Sample, coding: Coding, description: Description, family: Family, options: Options, asked: Any
) -> tuple[ResidualModel, Fit]:
    choice = data.device(asked)
    device = choice()

    def fit(some: Sample, whole: Data | Sample, own: Options) -> tuple[ResidualModel, Fit]:
        over_all = partial(over_blocks, whole.matrix, whole.design, device, choice)
        return method.fit(some, coding, description.scale, family, own, device, over_all)

    model, found = fit(sample, data, options)
    if not options.hide:
        return model, found
    trial = replace(options, keep_model=False, output="both")
    figures = hiding_figures(to_device(model, "cpu"), sample, lambda some: fit(some, some, trial)[0])
    return model, replace(found, hiding=figures)
