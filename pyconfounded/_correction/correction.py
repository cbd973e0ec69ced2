"""Fit, extend, store and apply a correction."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .._apply.job import Job
from .._core import profile
from .._core.design import Design
from .._core.devices import choose_device, plain_torch, to_device
from .._core.files import PathLike
from .._core.genes import GeneMatch
from .._core.lazy import Lazy
from .._core.matrix import Matrix
from .._core.memory import loaded
from .._core.model import Fit
from .._core.sampling import sample_rows
from .._paper.model import PaperModel
from .._residual.model import FitOptions, ResidualModel
from .._store import file
from .announce import announce, warn_of_values
from .diagnostics import diagnose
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
    @plain_torch()
    def fit(cls, data: Data, options: Options, device: Any, *, genes: bool = True) -> "Correction":
        """With `genes=False`, the model may give the embedding alone."""
        matrix, design = data.matrix, data.design
        options, device = options.checked(design, matrix.shape[1], data.genes), choose_device(device)
        design.check(options.reference)
        seed, skip = options.random_state, np.array(options.skip_genes or [False] * matrix.shape[1])
        scale = profile.choose(
            matrix[sample_rows(matrix, design, seed)] if isinstance(matrix, Lazy) else matrix, options.scale
        )
        model: ResidualModel | PaperModel
        if options.paper:
            model, fit = PaperModel.fit(matrix, design, options.paper, scale=scale, skip=skip, seed=seed, device=device)
        else:
            asked = FitOptions(
                scale,
                options.composition,
                options.zeros,
                options.reference,
                skip,
                options.mask_var,
                options.n_comps,
                seed,
                genes,
            )
            model, fit = ResidualModel.fit(matrix, design, asked, device)
        names = None if data.genes is None else list(data.genes.astype(str))
        return cls(options, to_device(model, device), names, {})._diagnosed(fit, matrix, design)

    def _diagnosed(self, fit: Fit, matrix: Matrix, design: Design) -> "Correction":
        names = self.genes or [f"column {at + 1}" for at in range(matrix.shape[1])]
        diagnostics = diagnose(self.model, fit, matrix, design, names)
        announce(diagnostics, self.model, fit, design, names)
        warn_of_values(self.model.scale, matrix[fit.rows], names)
        return replace(self, diagnostics=diagnostics)

    def job(self, data: Data, *, genes: bool = True) -> Job:
        match = GeneMatch.of(self.genes, len(self.model.skipped), data.genes, data.matrix.shape[1])
        return Job(self.model, data.matrix, data.design, match, genes)

    def _in_fitted_order(self, data: Data) -> Matrix:
        match = self.job(data).match
        if isinstance(data.matrix, Lazy) and match.order is None:
            return data.matrix
        profile.check_alike(self.model.scale.name, self.model.scale.profile, matrix := loaded(data.matrix))
        return match.to_model(matrix)

    @plain_torch()
    def adapted(self, data: Data) -> "Correction":
        """With the batches learnt that the model doesn't know."""
        if isinstance(self.model, PaperModel):
            raise ValueError("The published network corrects any batch as it is, so there is nothing to adapt.")
        model = self.model.adapt(self._in_fitted_order(data), data.design)
        return replace(self, model=to_device(model, model.skipped.device))

    @plain_torch()
    def resumed(self, data: Data, options: Options) -> "Correction":
        """With the published network trained further."""
        options = replace(options.checked(data.design, len(self.model.skipped), None), random_state=self.model.seed)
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
