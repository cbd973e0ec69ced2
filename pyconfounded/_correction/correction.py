"""Fit, extend, store and apply a correction."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .._apply.job import Job
from .._core import scale as scales
from .._core.design import Design
from .._core.devices import choose_device, to_device
from .._core.files import PathLike
from .._core.genes import GeneMatch
from .._core.lazy import Lazy
from .._core.matrix import Matrix
from .._core.memory import loaded
from .._core.model import Fit
from .._core.sampling import sample_rows
from .._paper.model import PaperModel
from .._residual.model import ResidualModel
from .._store import file
from .diagnostics import announce, diagnose
from .options import Options


@dataclass
class Data:
    matrix: Matrix  # samples x genes, in memory or `Lazy`
    genes: pd.Index | None
    design: Design


@dataclass(frozen=True)
class Correction:
    options: Options
    model: ResidualModel | PaperModel
    genes: list[str] | None
    diagnostics: dict[str, Any]

    @classmethod
    def fit(cls, data: Data, options: Options, device: Any, *, genes: bool = True) -> "Correction":
        """With `genes=False`, the model may give the embedding alone."""
        matrix, design = data.matrix, data.design
        options, device = options.checked(design, matrix.shape[1]), choose_device(device)
        design.check(options.reference)
        seed = options.random_state
        sample = matrix[sample_rows(matrix, design, seed)] if isinstance(matrix, Lazy) else matrix
        shared: dict[str, Any] = {"scale": scales.choose(sample, options.scale), "seed": seed, "device": device}
        mask = None if options.mask_var is None else np.array(options.mask_var)
        model, fit = (
            PaperModel.fit(matrix, design, options.paper, **shared)
            if options.paper
            else ResidualModel.fit(
                matrix, design, reference=options.reference, latent_genes=mask, genes=genes, **shared
            )
        )
        names = None if data.genes is None else list(data.genes.astype(str))
        return cls(options, to_device(model, device), names, {})._diagnosed(fit, matrix, design)

    def _diagnosed(self, fit: Fit, matrix: Matrix, design: Design) -> "Correction":
        genes = isinstance(self.model, PaperModel) or self.model.anchors is not None
        diagnostics = diagnose(self.model, fit, matrix, design)
        announce(diagnostics, self.model.scale.name, genes=genes)
        return replace(self, diagnostics=diagnostics)

    def job(self, data: Data, *, genes: bool = True) -> Job:
        match = GeneMatch.of(self.genes, len(self.model.skipped), data.genes, data.matrix.shape[1])
        return Job(self.model, data.matrix, data.design, match, genes)

    def _in_fitted_order(self, data: Data) -> Matrix:
        match = self.job(data).match
        if isinstance(data.matrix, Lazy) and match.order is None:
            return data.matrix
        scales.choose(matrix := loaded(data.matrix), self.model.scale.name)
        return match.to_model(matrix)

    def adapted(self, data: Data) -> "Correction":
        """With the batches learnt that the model doesn't know."""
        if isinstance(self.model, PaperModel):
            raise ValueError("The published network corrects any batch as it is, so there is nothing to adapt.")
        model = self.model.adapt(self._in_fitted_order(data), data.design)
        return replace(self, model=to_device(model, model.skipped.device))

    def resumed(self, data: Data, options: Options) -> "Correction":
        """With the published network trained further."""
        options = replace(options.checked(data.design, len(self.model.skipped)), random_state=self.model.seed)
        if not isinstance(self.model, PaperModel) or not options.paper:
            raise ValueError("Only the published network resumes. The default method adapts to new batches instead.")
        data.design.check(None)
        matrix = self._in_fitted_order(data)
        model, fit = self.model.resume(matrix, data.design, options.paper)
        return replace(self, options=options, model=model)._diagnosed(fit, matrix, data.design)

    def on(self, device: Any) -> "Correction":
        device = choose_device(device)
        return (
            self
            if device.type == self.model.skipped.device.type == "cpu"
            else replace(self, model=to_device(self.model, device))
        )

    def save(self, path: PathLike) -> None:
        diagnostics = self.diagnostics | {"batches": self.diagnostics["batches"].to_dict("list")}
        file.save(
            {"options": vars(self.options), "genes": self.genes, "diagnostics": diagnostics, "model": self.model}, path
        )

    @classmethod
    def load(cls, path: PathLike, device: Any) -> "Correction":
        device, content = choose_device(device), file.load(path)
        diagnostics = content["diagnostics"] | {
            "batches": pd.DataFrame(content["diagnostics"]["batches"]).rename(index=str)
        }
        return cls(Options(**content["options"]), to_device(content["model"], device), content["genes"], diagnostics)
