"""The default method's model: the scale, the design's coding and the chains put together."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .._core.design import Coding, Design, encode, is_continuous, label, labels
from .._core.matrix import Matrix, dense_rows
from .._core.messages import listed, progress
from .._core.model import Block, Fit, Plan, constant_genes
from .._core.sampling import fit_rows, sample_rows
from .._core.scale import Scale
from .._core.spelling import phrase
from .._numerics import draws
from .chain import Chain
from .rows import Rows
from .stage import Settings

ANCHOR_ROWS = 1500
ANCHOR_VALUES = 2**24


@dataclass
class Anchors:
    """Corrected samples on the log scale, to which `adapt` aligns a new batch."""

    values: Tensor
    groups: Tensor
    kept: Tensor
    depth: Tensor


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

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.skipped.device)

    def _covariates(self, design: Design) -> list[Tensor]:
        coded = list(zip(self.protected, encode(self.protected, design.protect, "protect"), strict=True))
        groups, kept = ([values for coding, values in coded if bool(coding.levels) == kind] for kind in (True, False))
        none = np.zeros((len(design.batch), 0), np.float32)
        parts = (groups, kept, encode(self.removed, design.remove, "remove"))
        return [self._tensor(np.hstack([none, *part])) for part in parts]

    def _rows(self, values: Tensor, groups: Tensor, kept: Tensor, removed: Tensor) -> Rows:
        keys = draws.row_keys(values)
        return Rows(torch.zeros_like(keys), groups, kept, removed, self.scale.depth(values), keys)

    def _settings(self, reference: int | None, *, genes: bool) -> Settings:
        generator = torch.Generator(self.skipped.device).manual_seed(self.seed)
        # Fading would make other batches unlike a reference, and counts have no values between 0 and 1 to fade to.
        return Settings(
            reference, self.latent_genes, reference is None and self.scale.name != "counts", genes, generator
        )

    @classmethod
    def fit(
        cls,
        matrix: Matrix,
        design: Design,
        *,
        scale: str,
        reference: object,
        latent_genes: np.ndarray | None,
        seed: int,
        device: torch.device,
        genes: bool,
    ) -> tuple["ResidualModel", Fit]:
        """With `genes=False`, the model gives the latent alone."""
        chosen = fit_rows(matrix, design, seed)
        values = torch.as_tensor(dense_rows(matrix, chosen), device=device)
        self = cls(
            Scale.fit(scale, values),
            list(design.batch),
            [Coding.fit(column, continuous=is_continuous(column)) for _, column in design.protect.items()],
            [Coding.fit(column, continuous=True) for _, column in design.remove.items()],
            constant_genes(values),
            None if latent_genes is None else torch.tensor(latent_genes, device=device),
            seed,
            [],
        )
        design = design[chosen]
        keys, rows = (
            [labels(column) for _, column in design.batch.items()],
            self._rows(values, *self._covariates(design)),
        )
        settings = self._settings(
            None if reference is None else keys[0].categories.get_loc(label(reference)), genes=genes
        )
        values = self.scale.to_log(values)
        with progress("Fitting") as done:
            chain, findings = Chain.fit(values, keys, rows, settings, done)
        self.chains.append(chain)
        if genes:
            size = min(ANCHOR_ROWS, max(ANCHOR_VALUES // values.shape[1], 200))
            some = self._tensor(np.random.default_rng(seed).permutation(len(values))[:size])
            corrected, _ = chain(values[some], self._route(design)[1][some], rows[some])
            self.anchors = Anchors(corrected, rows.groups[some], rows.kept[some], rows.depth[some])
        return self, Fit(chosen, findings, any(found.found for found in findings) or bool(self.removed))

    def losses(self) -> dict[str, np.ndarray]:
        """The adversary's losses, for one batch key after another. They are empty where it was not trained."""
        movers = [link.stage.encoder.mover for link in self.chains[0].links]
        losses = np.vstack([np.zeros((0, 3)), *(mover.losses.cpu().numpy() for mover in movers if mover)])
        return dict(zip(("discriminator", "composition", "move"), losses.T, strict=True))

    def adapt(self, matrix: Matrix, design: Design) -> "ResidualModel":
        """This model with a further chain, which moves the batches that it doesn't know to the anchors."""
        new = np.flatnonzero(self._route(design)[0].cpu().numpy() < 0)
        if not len(new) or self.anchors is None:
            remedy = phrase("Call transform instead", cli="Leave out --adapt", r="Call predict() instead")
            raise ValueError(f"The model knows {listed(design.combined().categories)} already. {remedy}.")
        new = new[sample_rows(matrix, design[new], self.seed)]
        new = new[fit_rows(matrix[new], design[new], self.seed)]
        design, values, anchors = design[new], self._tensor(dense_rows(matrix, new)), self.anchors
        batch, rows, count = design.combined(), self._rows(values, *self._covariates(design)), len(anchors.values)
        # Labels are never blank, so the anchors can have the blank one.
        key = pd.Categorical.from_codes(
            np.r_[np.zeros(count, int), batch.codes.astype(int) + 1], ["", *batch.categories]
        )
        blank = rows.keys.new_zeros(count)
        known = Rows(
            blank, anchors.groups, anchors.kept, rows.removed.new_zeros(count, len(self.removed)), anchors.depth, blank
        )
        both = Rows(*(torch.cat(pair) for pair in zip(vars(known).values(), vars(rows).values(), strict=True)))
        values = torch.cat([anchors.values, self.scale.to_log(values)])
        with progress("Adapting") as done:
            chain, _ = Chain.fit(values, [key], both, self._settings(0, genes=True), done)
        return replace(self, chains=[*self.chains, chain])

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
        chain, rows = self.chains[int(plan.route[0])], self._rows(values, plan.groups, plan.amounts, plan.removed)
        corrected, latent = chain(self.scale.to_log(values), plan.codes, rows, genes=genes)
        if chain is not self.chains[0]:
            latent = values.new_full((len(values), self.chains[0].links[-1].stage.axes.shape[1]), torch.nan)
        if not genes:
            return Block(latent)
        empty = values.nansum(1) == 0  # a quick look, which signed values can pass too
        empty[empty.clone()] = values[empty].abs().nansum(1) == 0
        still = chain.is_reference(plan.codes) | empty | (not chain.corrects)
        return Block(latent, self.scale.restore(corrected, values, self.seed, keep_detected=True), still)

    def uncorrected_latent(self, values: Tensor) -> Tensor:
        """Log values on the axes of the latent, before any correction."""
        stage = self.chains[0].links[-1].stage
        return (values.to(stage.axes.device)[:, stage.latent_genes] - stage.centre).nan_to_num() @ stage.axes
