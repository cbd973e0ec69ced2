"""Fit, extend, store and apply a correction."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from .._apply.job import Job
from .._data.sampling import Sample, sample_size
from .._design.checks import check
from .._design.design import Design
from .._matrix.genes import GeneMatch
from .._method.model import ResidualModel
from .._model import Fit
from .._options.options import Options
from .._paper.model import PaperModel
from .._runtime.devices import choose_device, plain_torch, to_device
from .._runtime.files import PathLike
from .._runtime.messages import listed, log, warn
from .._runtime.spelling import arg, phrase
from .._store import file
from . import mapping
from .announce import announce, announce_adapted, warn_of_values
from .data import Data
from .diagnostics import diagnose, diagnose_mapped, space_of
from .fitting import fit_model
from .labelling import labelled_rows, labeller_of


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
        model, fit, sample = fit_model(data, options, device)
        names = None if data.genes is None else list(data.genes.astype(str))
        self = cls(options, to_device(model, "cpu"), names, diagnostics={})._diagnosed(fit, sample, data.design)
        return self.with_labels(data, data.design.labels.iloc[:, 0], device) if data.design.labels.shape[1] else self

    def _diagnosed(self, fit: Fit, sample: Sample, design: Design) -> "Correction":
        names = self._names()
        diagnostics = diagnose(self.model, fit, sample, names, self.options)
        announce(diagnostics, fit, design, names, sample)
        warn_of_values(self.model.scale, sample.matrix, names)
        return replace(self, diagnostics=diagnostics | {"space": space_of(self.model)})

    def match(self, data: Data) -> GeneMatch:
        return GeneMatch.of(self.genes, len(self.model.skipped), data.genes, data.matrix.shape[1])

    def _model_on(self, device: torch.device) -> Any:
        return self.model if device.type == "cpu" else to_device(self.model, device)

    @plain_torch()
    def job(self, data: Data, device: Any, *, genes: bool = True) -> Job:
        """Batches with too few samples are mapped for this job alone, as what is learnt would be those samples."""
        choice, match = data.device(device), self.match(data)
        model = self._model_on(choice())
        if isinstance(model, ResidualModel) and len(rows := model.unknown(data.design)):
            model, _ = mapping.learnt(model, data, rows, match, choice, Options(), is_kept=False)
            log.info(f"Mapped the single samples of {listed(data.design[rows].combined())} onto the other batches.")
        return Job(model, data.matrix, data.design, match, genes, choice)

    def check_known(self, design: Design) -> None:
        """Refuse batches that would have to be learnt first."""
        if isinstance(self.model, ResidualModel) and len(rows := mapping.learnable_rows(self.model, design)):
            self.model.check(design[rows])

    @plain_torch()
    def ready_for(
        self, data: Data, device: Any, asked: Options | None = None, *, lazy: bool = False
    ) -> tuple["Correction", Data]:
        """With new batches learnt, also those that only share a known one's name, which the data then has renamed.

        With `lazy`, known batches aren't read.
        """
        if isinstance(self.model, PaperModel):
            return self, data
        while not lazy and (names := mapping.namesakes(self.model, data, self.match(data))):
            warn(
                f"The batches {listed(names)} are unlike those that the model knows by these names, so they are learnt "
                "as new. Give new batches new names."
            )
            data = mapping.renamed(self.model, data, names)
        if len(beyond := np.flatnonzero(self.model.coding.is_beyond(data.design))):
            columns = self.model.columns["protect"] + self.model.columns["remove"]
            (log.info if asked is None else warn)(  # a Pipeline's folds nearly always have such a sample
                f"In {listed(columns)}, {listed(data.names(beyond))} lie beyond what the model was fitted on, so their "
                "effect there is unknown. Check their values, or fit again with such samples."
            )
        known = data.design[np.setdiff1d(np.arange(len(data.design)), self.model.unknown(data.design))]
        if len(known):
            log.info(
                f"The model knows the batches {listed(known.combined().categories)}, and corrects them as it did. "
                "If one is a new batch of the same name, rename it."
            )
        return self._learnt(replace(self.model, weighs_samples=True), data, device, asked or Options()), data

    @plain_torch()
    def adapted(self, data: Data, device: Any) -> "Correction":
        """With the batches learnt that the model doesn't know."""
        if isinstance(self.model, PaperModel):
            raise ValueError("The published network corrects any batch as it is, so there is nothing to adapt.")
        if names := mapping.namesakes(self.model, data, self.match(data)):
            raise ValueError(
                f"The batches {listed(names)} are unlike those that the model knows by these names. Rename them."
            )
        if not len(self.model.unknown(data.design)):
            remedy = phrase("Call transform instead", cli="Leave out --adapt", r="Call predict() instead")
            raise ValueError(f"The model knows {listed(data.design.combined().categories)} already. {remedy}.")
        return self._learnt(self.model, data, device, Options())

    def _learnt(self, model: ResidualModel, data: Data, device: Any, asked: Options) -> "Correction":
        asked.check_values()
        rows = mapping.learnable_rows(model, data.design)
        if not len(rows):
            return replace(self, model=model)
        choice = data.device(device)
        model, fit = mapping.learnt(to_device(model, choice()), data, rows, self.match(data), choice, asked)
        if model.hides and not model.hiders:  # one of an earlier release
            warn(f"New batches are corrected as without {arg('hide')}, so a classifier can tell them. Fit again.")
        announce_adapted(fit, [name for name in model.parts[-1].levels[0] if name], self._names())
        return replace(self, model=to_device(model, "cpu"))

    def with_labels(self, data: Data, column: pd.Series, device: Any) -> "Correction":
        if not isinstance(self.model, ResidualModel):
            raise ValueError(f"The published network has no {arg('save_labels')}. Use the default method.")
        rows = labelled_rows(column)
        job = self.job(data, device, genes=False)[rows]
        labeller = labeller_of(column.iloc[rows], job.run().embedding, job.design.combined())
        return replace(self, model=replace(self.model, labeller=labeller))

    def diagnostics_of(self, job: Job) -> dict[str, Any]:
        """For a job on other data than the fitted."""
        own = diagnose_mapped(job, self._names())
        return {
            name: self.diagnostics[name] for name in ("composition", "space", "data") if name in self.diagnostics
        } | own

    def _names(self) -> list[str]:
        return self.genes or [f"column {at + 1}" for at in range(len(self.model.skipped))]

    @plain_torch()
    def resumed(self, data: Data, options: Options, device: Any) -> "Correction":
        """With the published network trained further."""
        options = replace(options.checked(data.design, len(self.model.skipped), None), random_state=self.model.seed)
        if not isinstance(self.model, PaperModel) or not options.paper:
            raise ValueError("Only the published network resumes. The default method adapts to new batches instead.")
        check(data.design)
        match = self.match(data)
        if len(match.missing):
            raise ValueError(
                f"To train further, the data needs the genes {listed(np.array(self._names())[match.missing])} too."
            )
        sample = data.sample(sample_size(data.design, len(self.model.skipped)), options.random_state)
        sample.matrix = match.to_model(sample.matrix)
        self.model.check_values(sample.matrix)
        model, fit = self._model_on(choose_device(device)).resume(sample, options.paper)
        return replace(self, options=options, model=to_device(model, "cpu"))._diagnosed(fit, sample, data.design)

    def save(self, path: PathLike) -> None:
        file.save(path, file.content_of(**vars(self)))

    @classmethod
    @plain_torch()
    def load(cls, path: PathLike) -> "Correction":
        return cls(**file.load(path, file.fields_of))
