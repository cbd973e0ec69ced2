"""The default method's model: a scale, the design's coding, and a part for the fit and for each adaptation."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .._data.scale import Scale
from .._design.coding import Coding, DesignMatrix
from .._design.columns import labels
from .._design.design import Design
from .._matrix.values import Matrix
from .._model import Block, squared_change
from .._numerics.indicators import Indicators
from .._numerics.layout import DENSE, Layout
from .._runtime.messages import listed
from .._runtime.spelling import phrase
from .basis import Basis
from .cells.model import CellPart
from .drift.model import Drift
from .hide.model import Hider
from .labels import Labeller, is_new
from .mapping.reference import Reference
from .study import Part, Samples, adversary_losses


def in_key_order(design: Design, keys: list[str]) -> Design:
    """Batch keys are matched by name where the names are the model's, and else by position."""
    return replace(design, batch=design.batch[keys]) if set(design.batch) == set(keys) else design


def as_one_key(design: Design, keys: list[str]) -> Design:
    """An adapted part has a batch for each combination of the keys."""
    return replace(design, batch=pd.DataFrame({"batch": in_key_order(design, keys).combined()}))


@dataclass
class ResidualModel:
    scale: Scale
    coding: Coding
    skipped: Tensor  # genes: true for those that stay as they are
    seed: int
    family: str  # as the fit took it, and an adaptation takes too; so too the next two
    composition: str
    keeps_zeros: bool
    parts: list[Part]
    reference: Reference | None = None  # of a model that is kept
    labeller: Labeller | None = None
    hides: bool = False
    hiders: list[Hider | None] = field(default_factory=list)  # each goes on from a part's result
    strength: float = 1.0
    drifts: list[Drift] = field(default_factory=list)  # one before each part, if there is an order
    weighs_samples: bool = False  # a bulk sample's support falls as it is unlike the reference; this isn't stored

    @property
    def columns(self) -> dict[str, list[str]]:
        return self.coding.columns

    @property
    def basis(self) -> Basis:
        return self.parts[0].basis

    @property
    def is_sparse(self) -> bool:
        are_sparse = all(isinstance(part, CellPart) and part.is_sparse for part in self.parts)
        return are_sparse and self.scale.zero_is_floor and not any(hider and hider.moves for hider in self.hiders)

    def losses(self) -> dict[str, np.ndarray]:
        """The cell model's objective, and the adversary's losses, which are empty where it was not trained."""
        return self.parts[0].losses() | (
            adversary_losses(self.hiders[0].losses) if self.hiders and self.hiders[0] else {}
        )

    def _locate(self, design: Design) -> tuple[np.ndarray, np.ndarray]:
        """For each sample, the first part that knows its batch, or -1; and samples x keys of its codes there."""
        keys = self.coding.batch_keys
        if design.batch.shape[1] != len(keys):
            raise ValueError(f"The model was fitted with the batch keys {listed(keys)}. Give the same.")
        design = in_key_order(design, keys)
        fitted = zip(design.batch.items(), self.parts[0].levels, strict=True)
        codes = np.column_stack([labels(column).set_categories(levels).codes for (_, column), levels in fitted])
        codes = codes.astype(int)
        part = np.where((codes >= 0).all(axis=1), 0, -1)
        for at, adapted in enumerate(self.parts[1:], start=1):
            own = design.combined().set_categories(adapted.levels[0]).codes
            taken = (part < 0) & (own >= 0)
            part[taken] = at
            codes[taken, 0] = own[taken]
        return part, codes

    def check_values(self, matrix: Matrix, *, is_new: bool = False) -> None:
        """The shift of a bulk batch that is mapped can be that of centring."""
        may_be_centred = self.family == "bulk" and (is_new or len(self.parts) > 1)
        self.scale.check_alike(matrix, may_be_centred=may_be_centred)

    def check_whole(self) -> None:
        """Raises for a model whose parts don't fit together, by correcting a made-up sample with each."""
        groups, protected, removed = self.coding.widths
        limits = self.coding.limits
        if len(self.drifts) != len(self.parts) * len(self.columns["order"]):
            raise ValueError("expected a drift for each part")
        if len(self.parts[0].levels) != len(self.columns["batch"]):
            raise ValueError("expected the batches of each key")
        if limits and np.shape(limits) != (len(self.parts), protected - groups + removed):
            raise ValueError("expected limits for each part")
        if not self.coding.blanks.keys() <= set(self.columns["protect"]):
            raise ValueError("expected blanks of the protected columns")
        for at, part in enumerate(self.parts):
            design = replace(
                DesignMatrix.empty(1, self.skipped.device),
                part=torch.tensor([at]),
                batch=torch.tensor([[len(names) - 1 for names in part.levels]]),
                indicators=Indicators.of(torch.zeros(1, groups)),
                covariates=torch.zeros(1, protected - groups),
                removed=torch.zeros(1, removed),
                order=torch.zeros(1, len(self.coding.order)).double(),
            )
            block = self(values := torch.ones(1, len(self.skipped)), design, genes=True)
        if self.reference is not None:
            self.reference.summary.unexplained(Samples.of(values, DENSE, design, self.scale), block.embedding)
        if self.labeller is not None:
            self.labeller(block.embedding.nan_to_num(), block.support)

    def unknown(self, design: Design) -> np.ndarray:
        """The positions of the samples whose batch the model hasn't learnt."""
        part, _ = self._locate(design)
        return np.flatnonzero(part < 0)

    def check(self, design: Design) -> None:
        self.code(design)

    def code(self, design: Design) -> DesignMatrix:
        part, batch = self._locate(design)
        if (part < 0).any():
            names = listed(design[np.flatnonzero(part < 0)].combined().categories)
            remedy = phrase("Call adapt with them", cli="Add --adapt to learn them", r="Call adaptModel() with them")
            raise ValueError(f"The model has not seen the batches {names}. {remedy} first.")
        return self.coding(design, part=part, batch=batch, device=self.skipped.device)

    def __call__(self, values: Tensor, design: DesignMatrix, *, genes: bool, layout: Layout = DENSE) -> Block:
        part = self.parts[int(design.part[0])]
        design = replace(design, batch=design.batch[:, : len(part.levels)])
        samples = Samples.of(values, layout, design, self.scale)
        given = samples.logs
        drift = self.drifts[int(design.part[0])] if self.drifts else None
        if drift is not None:
            samples = drift(samples)
        corrected = part(samples, values, genes=genes)
        if self.weighs_samples and self.reference is not None and self.family == "bulk":
            unexplained = self.reference.summary.unexplained(replace(samples, logs=corrected.logs), corrected.embedding)
            corrected.support.mul_(1 - is_new(unexplained.square().nanmean(dim=1).nan_to_num()))
        if not genes:
            return Block(corrected.embedding, corrected.support)
        hider = next((own for own in self.hiders[int(design.part[0]) :][:1] if own and own.moves), None)
        if hider is not None:
            corrected = corrected._replace(logs=hider(samples, corrected, part.basis))
        corrects = part.corrects or hider is not None or (drift is not None and drift.corrects)
        still = (layout.row_sums(values.abs()) == 0) | design.is_blank | (not corrects)
        if part.reference is not None:
            still |= design.batch[:, 0] == part.reference
        change = squared_change(given, corrected.logs, ~still, layout)
        keep_detected = self.keeps_zeros or part.settles_zeros or hider is not None
        restored = self.scale.restore(
            corrected.logs,
            values,
            self.seed,
            self.skipped,
            keep_detected=keep_detected,
            keep_wholes=hider is None or self.keeps_zeros,
            layout=layout,
            factors=design.size_factors,
        )
        return Block(corrected.embedding, corrected.support, genes=restored, still=still, change=change)
