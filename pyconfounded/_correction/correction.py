"""Fit, extend, store and apply a correction."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from .._apply.job import Job
from .._apply.passes import over_blocks
from .._core import profile
from .._core.design import Design
from .._core.design_checks import check
from .._core.devices import DeviceChoice, choose_device, plain_torch, to_device
from .._core.files import PathLike
from .._core.genes import GeneMatch
from .._core.lazy import Lazy, is_dask, stored_count
from .._core.matrix import Matrix, dense_rows
from .._core.messages import listed, require
from .._core.model import Fit
from .._core.options import COMPOSITIONS, Options
from .._core.sampling import ADAPT_ROWS, Sample, bulk_sample_size, cell_sample_size, sample_size
from .._core.scale import Scale
from .._core.spelling import phrase
from .._core.unlogged import check_logged_alike
from .._method import fit as method
from .._method.adapt import adapt
from .._method.model import ResidualModel
from .._paper.model import PaperModel
from .._store import file
from .announce import announce, announce_adapted, warn_of_values
from .diagnostics import diagnose


@dataclass
class Data:
    matrix: Matrix  # samples x genes, in memory or `Lazy`
    genes: pd.Index | None
    design: Design
    samples: pd.Index | None = None  # their names, for messages

    def device(self, asked: Any) -> DeviceChoice:
        """What a dask array stores isn't known until it is computed."""
        in_dask = isinstance(self.matrix, Lazy) and is_dask(self.matrix.source)
        return DeviceChoice(asked, math.prod(self.matrix.shape) if in_dask else stored_count(self.matrix))

    def sample(self, size: int, options: Options, among: np.ndarray | None = None) -> Sample:
        sample = Sample.read(self.matrix, self.design, size=size, seed=options.random_state, among=among)
        if options.use_rep is None:  # a distant type in an embedding is no sign of another scale
            check_logged_alike(sample, self.samples)
        return sample


def _fit_residual(data: Data, options: Options, asked: Any) -> tuple[ResidualModel, Fit, Sample]:
    choice = data.device(asked)
    device = choice()
    genes = data.matrix.shape[1]
    size = sample_size(data.design, genes)
    sample = data.sample(size, options)
    scale = Scale.fit(profile.choose(sample.matrix, options.scale), sample.matrix)
    # An embedding has no floor, and its far values are rare cell types.
    scale = scale.with_floor(sample.matrix) if options.use_rep is None else replace(scale, bounds=None)
    family = method.family_of(sample, data.design, scale, options)
    wanted = bulk_sample_size(data.design, genes)
    if family.name == "cells":
        wanted = cell_sample_size(data.design, stored_count(sample.matrix) / len(sample.rows))
    if min(wanted, len(data.design)) > size:
        del sample
        sample = data.sample(wanted, options)
    over_all = partial(over_blocks, data.matrix, data.design, device, choice)
    return *method.fit(sample, data.design, scale, family, options, device, over_all), sample


def _fit_network(data: Data, options: Options, asked: Any) -> tuple[PaperModel, Fit, Sample]:
    device = choose_device(asked)
    sample = data.sample(sample_size(data.design, data.matrix.shape[1]), options)
    scale = profile.choose(sample.matrix, options.scale)
    if options.scale == "auto" and scale == "fraction":  # the network's own range is [0, 1]
        scale = "log"
    return *PaperModel.fit(sample, scale, options, device), sample


@dataclass(frozen=True)
class Correction:
    """Its model is kept on the CPU, so that it opens anywhere, and goes to a GPU for each job."""

    options: Options
    model: ResidualModel | PaperModel
    genes: list[str] | None
    diagnostics: dict[str, Any]

    @classmethod
    @plain_torch()
    def fit(cls, data: Data, options: Options, device: Any) -> "Correction":
        """With one batch, a model that is kept is a reference for others to be mapped onto."""
        options = options.checked(data.design, data.matrix.shape[1], data.genes)
        data = replace(data, design=data.design.with_bridges_alike())
        check(data.design, reference=options.reference, allow_one_batch=options.keep_model and not options.paper)
        model, fit, sample = (_fit_network if options.paper else _fit_residual)(data, options, device)
        names = None if data.genes is None else list(data.genes.astype(str))
        return cls(options, to_device(model, "cpu"), names, diagnostics={})._diagnosed(fit, sample)

    def _diagnosed(self, fit: Fit, sample: Sample) -> "Correction":
        names = self._names()
        diagnostics = diagnose(self.model, fit, sample, names, self.options)
        announce(diagnostics, self.model, fit, sample.design, names)
        warn_of_values(self.model.scale, sample.matrix, names)
        return replace(self, diagnostics=diagnostics)

    def _match(self, data: Data) -> GeneMatch:
        return GeneMatch.of(self.genes, len(self.model.skipped), data.genes, data.matrix.shape[1])

    def _model_on(self, device: torch.device) -> Any:
        return self.model if device.type == "cpu" else to_device(self.model, device)

    @plain_torch()
    def job(self, data: Data, device: Any, *, genes: bool = True) -> Job:
        choice = data.device(device)
        return Job(self._model_on(choice()), data.matrix, data.design, self._match(data), genes, choice)

    def unknown(self, design: Design) -> np.ndarray:
        """The positions of the rows whose batch has to be learnt first."""
        return self.model.unknown(design) if isinstance(self.model, ResidualModel) else np.arange(0)

    @plain_torch()
    def adapted(self, data: Data, device: Any, composition: str = "auto") -> "Correction":
        """With the batches learnt that the model doesn't know."""
        if isinstance(self.model, PaperModel):
            raise ValueError("The published network corrects any batch as it is, so there is nothing to adapt.")
        require(composition, COMPOSITIONS, "composition")
        model = self._model_on(data.device(device)())
        match = self._match(data)
        new = self.unknown(data.design)
        if not len(new):
            remedy = phrase("Call transform instead", cli="Leave out --adapt", r="Call predict() instead")
            raise ValueError(f"The model knows {listed(data.design.combined().categories)} already. {remedy}.")
        size = sample_size(data.design[new], data.matrix.shape[1], ADAPT_ROWS)
        sample = data.sample(size, replace(self.options, random_state=model.seed), among=new)
        profile.check_alike(model.scale.name, model.scale.profile, sample.matrix)
        device = model.skipped.device
        values = torch.as_tensor(dense_rows(match.to_model(sample.matrix), slice(None)), device=device)
        values[:, match.missing] = torch.nan
        model, fit = adapt(model, values, sample.design, composition)
        announce_adapted(fit, sample.design, self._names())
        return replace(self, model=to_device(model, "cpu"))

    def _names(self) -> list[str]:
        return self.genes or [f"column {at + 1}" for at in range(len(self.model.skipped))]

    @plain_torch()
    def resumed(self, data: Data, options: Options, device: Any) -> "Correction":
        """With the published network trained further."""
        options = replace(options.checked(data.design, len(self.model.skipped), None), random_state=self.model.seed)
        if not isinstance(self.model, PaperModel) or not options.paper:
            raise ValueError("Only the published network resumes. The default method adapts to new batches instead.")
        check(data.design)
        match = self._match(data)
        if len(match.missing):
            raise ValueError(
                f"To train further, the data needs the genes {listed(np.array(self._names())[match.missing])} too."
            )
        sample = data.sample(sample_size(data.design, len(self.model.skipped)), options)
        sample.matrix = match.to_model(sample.matrix)
        profile.check_alike(self.model.scale.name, self.model.scale.profile, sample.matrix)
        model, fit = self._model_on(choose_device(device)).resume(sample, options.paper)
        return replace(self, options=options, model=to_device(model, "cpu"))._diagnosed(fit, sample)

    def save(self, path: PathLike) -> None:
        diagnostics = self.diagnostics | {"batches": self.diagnostics["batches"].to_dict("list")}
        file.save(
            {"options": self.options.stored, "genes": self.genes, "diagnostics": diagnostics, "model": self.model}, path
        )

    @classmethod
    @plain_torch()
    def load(cls, path: PathLike) -> "Correction":
        content = file.load(path)
        batches = pd.DataFrame(content["diagnostics"]["batches"]).rename(index=str)
        return cls(
            options=Options(**content["options"]),
            model=to_device(content["model"], "cpu"),
            genes=content["genes"],
            diagnostics=content["diagnostics"] | {"batches": batches},
        )
