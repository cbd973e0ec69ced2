"""Fit, extend, store and apply a correction."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from .._apply.job import Job
from .._core import profile
from .._core.design import Design
from .._core.devices import choose_device, plain_torch, to_device
from .._core.files import PathLike
from .._core.genes import GeneMatch
from .._core.lazy import Lazy
from .._core.matrix import Matrix, dense_rows
from .._core.memory import loaded
from .._core.messages import listed, require
from .._core.model import Fit
from .._core.sampling import ADAPT_ROWS, fit_rows, sample_rows
from .._core.spelling import phrase
from .._paper.model import PaperModel
from .._residual.model import FitOptions, ResidualModel
from .._store import file
from .announce import announce, announce_adapted, warn_of_values
from .diagnostics import diagnose
from .options import COMPOSITIONS, Options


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
    def fit(
        cls, data: Data, options: Options, device: Any, *, genes: bool = True, whole: bool = False, alone: bool = False
    ) -> "Correction":
        """With `genes=False`, the model may give the embedding alone. With `whole`, the matrix is an embedding.

        With `alone`, one batch is enough: the model is a reference for others to be mapped onto.
        """
        matrix, design = data.matrix, data.design
        options, device = options.checked(design, matrix.shape[1], data.genes), choose_device(device)
        design.check(options.reference, alone=alone and not options.paper)
        seed, skip = options.random_state, np.array(options.skip_genes or [False] * matrix.shape[1])
        scale = profile.choose(
            matrix[sample_rows(matrix, design, seed)] if isinstance(matrix, Lazy) else matrix, options.scale
        )
        model: ResidualModel | PaperModel
        if options.paper:
            scale = "log" if (options.scale, scale) == ("auto", "fraction") else scale  # its own range is [0, 1]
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
                whole,
            )
            model, fit = ResidualModel.fit(matrix, design, asked, device)
        names = None if data.genes is None else list(data.genes.astype(str))
        return cls(options, to_device(model, device), names, {})._diagnosed(fit, matrix, design, whole=whole)

    def _diagnosed(self, fit: Fit, matrix: Matrix, design: Design, *, whole: bool = False) -> "Correction":
        names = self._names()
        diagnostics = diagnose(self.model, fit, matrix, design, names, whole=whole)
        announce(diagnostics, self.model, fit, design, names)
        warn_of_values(self.model.scale, matrix[fit.rows], names)
        return replace(self, diagnostics=diagnostics)

    def job(self, data: Data, *, genes: bool = True) -> Job:
        match = GeneMatch.of(self.genes, len(self.model.skipped), data.genes, data.matrix.shape[1])
        return Job(self.model, data.matrix, data.design, match, genes)

    def unknown(self, design: Design) -> np.ndarray:
        """The positions of the rows whose batch has to be learnt first."""
        return self.model.unknown(design) if isinstance(self.model, ResidualModel) else np.arange(0)

    @plain_torch()
    def adapted(self, data: Data, composition: str = "auto") -> "Correction":
        """With the batches learnt that the model doesn't know."""
        if isinstance(self.model, PaperModel):
            raise ValueError("The published network corrects any batch as it is, so there is nothing to adapt.")
        require(composition, COMPOSITIONS, "composition")
        match, design, model = self.job(data).match, data.design, self.model
        if not len(new := self.unknown(design)):
            remedy = phrase("Call transform instead", cli="Leave out --adapt", r="Call predict() instead")
            raise ValueError(f"The model knows {listed(design.combined().categories)} already. {remedy}.")
        new = new[sample_rows(data.matrix, design[new], model.seed, ADAPT_ROWS)]
        matrix = data.matrix[new]
        profile.check_alike(model.scale.name, model.scale.profile, matrix)
        filled = fit_rows(matrix, design[new], model.seed)
        values = torch.as_tensor(dense_rows(match.to_model(matrix), filled), device=model.skipped.device)
        values[:, match.missing] = torch.nan
        model, fit = model.adapt(values, design[new[filled]], composition)
        announce_adapted(fit, design[new[filled]], self._names())
        return replace(self, model=to_device(model, model.skipped.device))

    def _names(self) -> list[str]:
        return self.genes or [f"column {at + 1}" for at in range(len(self.model.skipped))]

    @plain_torch()
    def resumed(self, data: Data, options: Options) -> "Correction":
        """With the published network trained further."""
        options = replace(options.checked(data.design, len(self.model.skipped), None), random_state=self.model.seed)
        if not isinstance(self.model, PaperModel) or not options.paper:
            raise ValueError("Only the published network resumes. The default method adapts to new batches instead.")
        data.design.check(None)
        if len((match := self.job(data).match).missing):
            raise ValueError(
                f"To train further, the data needs the genes {listed(np.array(self._names())[match.missing])} too."
            )
        matrix = data.matrix if match.order is None else match.to_model(loaded(data.matrix))
        profile.check_alike(self.model.scale.name, self.model.scale.profile, matrix[fit_rows(matrix, data.design, 0)])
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
