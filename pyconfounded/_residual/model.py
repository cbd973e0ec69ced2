"""The default method's model: the scale, the design's coding and the chains put together."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .._core.design import Coding, Design, encode, is_continuous, labels
from .._core.matrix import Matrix, dense_rows
from .._core.messages import listed, progress, warn
from .._core.model import Block, Fit, Plan, constant_genes, squared_change
from .._core.profile import STRAY
from .._core.sampling import fit_rows
from .._core.scale import Scale
from .._core.spelling import arg, phrase
from .._numerics import draws
from . import composition, settings
from .absent import absent_genes
from .chain import Chain
from .composition import Composition
from .linear.stage import LinearStage
from .request import Basis, Request
from .rows import Rows
from .stage import Stage

ANCHOR_ROWS = 1500
ANCHOR_VALUES = 2**24


def _has_zeros(logs: Tensor) -> bool:
    """Whether zero is the floor of the values, and so means that a gene was not detected. No stray value decides."""
    some = logs[:: logs.numel() // 2**20 + 1]
    strays = max(2, STRAY * some.numel())
    return bool((some == 0).sum() > strays >= (some < 0).sum())


@dataclass
class FitOptions:
    scale: str
    composition: str
    zeros: str
    reference: str | None
    skipped: np.ndarray  # a mask of genes, as is the next
    latent_genes: list[bool] | None
    rank: int | None
    seed: int
    genes: bool  # False may fit the embedding alone
    whole: bool  # the matrix is an embedding


@dataclass
class Anchors:
    """Corrected samples on the log scale, to which `adapt` aligns a new batch."""

    values: Tensor
    groups: Tensor
    kept: Tensor
    depth: Tensor
    points: Tensor | None = None  # their embedding


@dataclass
class ResidualModel:
    scale: Scale
    batch_names: list[str]
    protected: list[Coding]
    removed: list[Coding]
    skipped: Tensor
    latent_genes: Tensor | None
    seed: int
    chains: list[Chain]  # the first from `fit`, with a link per batch key; then one for each `adapt`
    anchors: Anchors | None = None
    composition: str = "auto"  # what the fit took, and `adapt` takes too
    keeps_zeros: bool = False

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.skipped.device)

    def _covariates(self, design: Design) -> list[Tensor]:
        coded = list(zip(self.protected, encode(self.protected, design.protect, "protect"), strict=True))
        groups, kept = ([values for coding, values in coded if bool(coding.levels) == kind] for kind in (True, False))
        none = np.zeros((len(design.batch), 0), np.float32)
        parts = (groups, kept, encode(self.removed, design.remove, "remove"))
        return [self._tensor(np.hstack([none, *part])) for part in parts]

    def _rows(self, values: Tensor, groups: Tensor, kept: Tensor, removed: Tensor, *, by_value: bool = False) -> Rows:
        # Which genes a row detects doesn't change when its values are rounded. Release 0.1.0 hashed the values.
        keys = draws.row_keys(values) if by_value else draws.detection_keys(values)
        return Rows(torch.zeros_like(keys), groups, kept, removed, self.scale.depth(values), keys)

    def _request(self, logs: Tensor, taken: Composition, *, bridged: bool, **options: Any) -> Request:
        if bridged and taken.cells:
            raise ValueError(
                f"{arg('replicates')} is for bulk samples, and these look like cells. Leave it out, and name the "
                f"column in {arg('protect')} if its effect must stay."
            )
        linear = bridged or (taken.name == "same" and not taken.cells)
        zeros = "none" if not _has_zeros(logs) and self.scale.name == "log" else "keep" if self.keeps_zeros else "fill"
        generator = torch.Generator().manual_seed(self.seed)
        return Request(
            linear, taken.name, zeros, self.skipped, self.latent_genes, generator, has_types=taken.has_types, **options
        )

    @classmethod
    def fit(
        cls, matrix: Matrix, design: Design, options: FitOptions, device: torch.device
    ) -> tuple["ResidualModel", Fit]:
        chosen = fit_rows(matrix, design, options.seed)
        values = torch.as_tensor(dense_rows(matrix, chosen), device=device)
        scale = Scale.fit(options.scale, values)
        self = cls(
            scale,
            list(design.batch),
            [Coding.fit(column, continuous=is_continuous(column)) for _, column in design.protect.items()],
            [Coding.fit(column, continuous=True) for _, column in design.remove.items()],
            constant_genes(scale.usable(values)) | torch.as_tensor(options.skipped, device=device),
            None if options.latent_genes is None else torch.tensor(options.latent_genes, device=device),
            options.seed,
            [],
            keeps_zeros=options.zeros == "keep",
        )
        batches, design = len(design.combined().categories), design[chosen]
        keys, rows = (
            [labels(column) for _, column in design.batch.items()],
            self._rows(values, *self._covariates(design)),
        )
        logs, subject = scale.to_log(values), self._tensor(design.subjects())
        has_zeros, absent = _has_zeros(logs) and not options.whole, torch.zeros_like(self.skipped)
        for key in keys if has_zeros else ():
            batch = self._tensor(key.codes.astype(int))
            lacking = absent_genes(logs, batch) & ~self.skipped
            absent |= lacking.any(0)
            self.skipped |= batch.bincount().float() @ lacking.float() >= settings.ABSENT_SHARE * len(batch)

        some = slice(None, None, len(logs) // 4000 + 1)
        first, generator = self._tensor(keys[0].codes.astype(int)), torch.Generator().manual_seed(self.seed)
        taken = composition.choose(
            options.composition,
            logs,
            matrix.shape[0],
            batches,
            has_zeros=has_zeros,
            has_types=lambda: composition.types_differ(logs[some], first[some], rows.protected[some], generator),
            bridges=design.bridges(),
            protects=bool(self.protected),
            embedding=options.whole,
        )
        reference = None if options.reference is None else keys[0].categories.get_loc(options.reference)
        if scale.name == "log" and taken.cells and not has_zeros and not options.whole:
            warn(
                "These look like cells that were scaled, or turned into z-scores, which hides their zeros. The genes "
                "will still show the batch. Correct the log-normalised values, and scale the result."
            )
        request = self._request(
            logs,
            taken,
            bridged=design.bridges() > 0,
            reference=reference,
            rank=options.rank,
            genes=options.genes,
            whole=options.whole,
        )
        with progress("Fitting") as done:
            chain, findings = Chain.fit(logs, keys, rows, subject, request, done)
        self.chains.append(chain)
        self.composition = taken.name
        if options.genes:
            size = min(ANCHOR_ROWS, max(ANCHOR_VALUES // logs.shape[1], 200))
            picked = self._tensor(np.random.default_rng(self.seed).permutation(len(logs))[:size])
            corrected, points, _ = chain(logs[picked], self._route(design)[1][picked], rows[picked])
            self.anchors = Anchors(corrected, rows.groups[picked], rows.kept[picked], rows.depth[picked], points)
        corrects = chain.corrects if options.genes else any(found.found for found in findings) or bool(self.removed)
        return self, Fit(chosen, findings, corrects, taken.name, taken.reason, absent.nonzero()[:, 0].tolist())

    def losses(self) -> dict[str, np.ndarray]:
        """The adversary's losses, for one batch key after another. They are empty where it was not trained."""
        movers = [link.stage.encoder.mover for link in self.chains[0].links if isinstance(link.stage, Stage)]
        losses = np.vstack([np.zeros((0, 3)), *(mover.losses.cpu().numpy() for mover in movers if mover)])
        return dict(zip(("discriminator", "composition", "move"), losses.T, strict=True))

    def unknown(self, design: Design) -> np.ndarray:
        """The positions of the rows whose batch the model hasn't learnt."""
        return np.flatnonzero(self._route(design)[0].cpu().numpy() < 0)

    def adapt(self, values: Tensor, design: Design, asked: str) -> tuple["ResidualModel", Fit]:
        """This model with a further chain, which moves samples of new batches to the anchors, in their space."""
        assert self.anchors is not None
        anchors, batch, count = self.anchors, design.combined(), len(self.anchors.values)
        rows = self._rows(values, *self._covariates(design))
        # Labels are never blank, so the anchors can have the blank one.
        key = pd.Categorical.from_codes(
            np.r_[np.zeros(count, int), batch.codes.astype(int) + 1], ["", *batch.categories]
        )
        blank = rows.keys.new_zeros(count)
        known = Rows(
            blank, anchors.groups, anchors.kept, rows.removed.new_zeros(count, len(self.removed)), anchors.depth, blank
        )
        both = Rows(*(torch.cat(pair) for pair in zip(known.columns(), rows.columns(), strict=True)))
        logs = self.scale.to_log(values)
        basis, logs = self.basis.without(logs.isnan().all(0)), torch.cat([anchors.values, logs])
        taken = composition.choose(
            self.composition if asked == "auto" else asked,
            logs,
            len(logs),
            len(key.categories),
            has_zeros=_has_zeros(logs),
        )
        if asked == "auto" and self.composition != "auto":
            taken.reason = "the model was fitted so"
        request = self._request(logs, taken, bridged=False, reference=0, basis=basis)
        request.anchor_points = self.basis(anchors.values) if anchors.points is None else anchors.points
        request.measured = len(basis.genes) / len(self.basis.genes)
        request.linear |= isinstance(self.chains[0].links[-1].stage, LinearStage)
        with progress("Adapting") as done:
            chain, findings = Chain.fit(logs, [key], both, torch.arange(len(logs), device=logs.device), request, done)
        absent = [] if chain.links[0].absent is None else chain.links[0].absent[1:].any(0).nonzero()[:, 0].tolist()
        fit = Fit(np.arange(len(values)), findings, chain.corrects, taken.name, taken.reason, absent)
        return replace(self, chains=[*self.chains, chain]), fit

    def _route(self, design: Design) -> tuple[Tensor, Tensor]:
        """For each row, the first chain that knows its batch, or -1, and its batch codes in that chain."""
        if design.batch.shape[1] != len(self.batch_names):
            raise ValueError(f"The model was fitted with the batch keys {listed(self.batch_names)}. Give the same.")
        if set(design.batch) == set(self.batch_names):
            design = replace(design, batch=design.batch[self.batch_names])
        keys = zip(design.batch.items(), self.chains[0].links, strict=True)
        codes = np.stack([labels(column).set_categories(link.levels).codes for (_, column), link in keys], 1).astype(
            int
        )
        route = np.where((codes >= 0).all(1), 0, -1)
        for at, chain in enumerate(self.chains[1:], 1):
            own = design.combined().set_categories(chain.links[0].levels).codes
            taken = (route < 0) & (own >= 0)
            route[taken], codes[taken, 0] = at, own[taken]
        return self._tensor(route), self._tensor(codes)

    @property
    def columns(self) -> dict[str, list[str]]:
        protect, remove = ([coding.name for coding in part] for part in (self.protected, self.removed))
        return {"batch": self.batch_names, "protect": protect, "remove": remove}

    def plan(self, design: Design) -> Plan:
        route, codes = self._route(design)
        if (unknown := (route < 0).cpu().numpy()).any():
            names = listed(design[np.flatnonzero(unknown)].combined().categories)
            remedy = phrase("Call adapt with them", cli="Add --adapt to learn them", r="Call adaptModel() with them")
            raise ValueError(f"The model has not seen the batches {names}. {remedy} first.")
        return Plan(route, codes, *self._covariates(design))

    def __call__(self, values: Tensor, plan: Plan, *, genes: bool) -> Block:
        chain = self.chains[int(plan.route[0])]
        rows = self._rows(values, plan.groups, plan.amounts, plan.removed, by_value=chain.fitted_keys is not None)
        corrected, latent, support = chain(logs := self.scale.to_log(values), plan.codes, rows, genes=genes)
        if chain is not self.chains[0] and chain.fitted_keys is not None:  # release 0.1.0 adapted in a space of its own
            latent = values.new_full((len(values), self.basis.axes.shape[1]), torch.nan)
        if not genes:
            return Block(latent, support)
        empty = ~(values.sum(1).abs() > 0)  # a quick look, which signed values can pass too
        empty[empty.clone()] = values[empty].abs().nansum(1) == 0
        still = chain.is_reference(plan.codes) | empty | (not chain.corrects)
        change = squared_change(logs, corrected, ~still)
        exact = self.keeps_zeros or isinstance(chain.links[-1].stage, Stage)  # the stage itself settled what is zero
        return Block(
            latent,
            support,
            self.scale.restore(corrected, values, self.seed, self.skipped, keep_detected=exact),
            still,
            change,
        )

    @property
    def basis(self) -> Basis:
        basis = self.chains[0].links[-1].stage.basis
        assert basis is not None
        return basis
