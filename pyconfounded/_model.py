"""A fitted correction of whole matrices: scale, design and chains put together, a block of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from . import _transfer
from ._chain import Chain
from ._design import Coding, Design, encode, is_continuous, label, labels
from ._matrix import Matrix, dense_rows
from ._messages import listed, progress
from ._residual import draws
from ._residual.linalg import cached
from ._residual.rows import Rows
from ._residual.stage import Findings, Settings
from ._sampling import covering_sample
from ._scale import Scale

FIT_ROWS = 16_000
FIT_ROWS_PER_BATCH = 80
FIT_VALUES = 2**27
ANCHOR_ROWS = 1500
ANCHOR_VALUES = 2**24


def sample_rows(matrix: Matrix, design: Design, seed: int) -> np.ndarray:
    """A bounded sample that covers every batch."""
    batch = design.combined()
    size = min(max(FIT_ROWS, FIT_ROWS_PER_BATCH * len(batch.categories)), max(FIT_VALUES // matrix.shape[1], 1000))
    return covering_sample(batch.codes.astype(int), size, np.random.default_rng(seed))


def fit_rows(matrix: Matrix, design: Design, seed: int) -> np.ndarray:
    """That sample, without empty rows where their batch has others."""
    batch, rows = design.combined(), sample_rows(matrix, design, seed)
    filled = np.asarray((abs(matrix[rows]) > 0).sum(1)).ravel() > 0
    return rows[filled | ~np.isin(batch.codes[rows], batch.codes[rows[filled]])]


def constant_genes(values: Tensor) -> Tensor:
    parts = cached(values)
    high = torch.stack([part.nan_to_num(-torch.inf).amax(0) for part in parts]).amax(0)
    return ~(high > torch.stack([part.nan_to_num(torch.inf).amin(0) for part in parts]).amin(0))


@dataclass
class Anchors:
    """Corrected samples on the log scale, to which `adapt` aligns a new batch."""

    values: Tensor
    groups: Tensor
    kept: Tensor
    depth: Tensor


@dataclass
class Fit:
    """The rows that a model was fitted on, and what each stage found in them."""

    rows: np.ndarray
    findings: list[Findings]
    corrects: bool


@dataclass
class Model:
    scale: Scale
    batch_names: list[str]
    protected: list[Coding]
    removed: list[Coding]
    constant: Tensor  # genes that come back as they are
    state_genes: Tensor | None
    seed: int
    chains: list[Chain]  # the first from `fit`, with a link per batch key; then one for each `adapt`
    anchors: Anchors | None = None

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.constant.device)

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
        generator = torch.Generator(self.constant.device).manual_seed(self.seed)
        # Fading would make other batches unlike a reference, and counts have no values between 0 and 1 to fade to.
        return Settings(
            reference, self.state_genes, reference is None and self.scale.name != "counts", genes, generator
        )

    @classmethod
    def fit(
        cls,
        matrix: Matrix,
        design: Design,
        *,
        scale: str,
        reference: object,
        state_genes: np.ndarray | None,
        seed: int,
        device: torch.device,
        genes: bool,
    ) -> tuple["Model", Fit]:
        """With `genes=False`, the model gives the state alone."""
        chosen = fit_rows(matrix, design, seed)
        values = torch.as_tensor(dense_rows(matrix, chosen), device=device)
        self = cls(
            Scale.fit(scale, values),
            list(design.batch),
            [Coding.fit(column, continuous=is_continuous(column)) for _, column in design.protect.items()],
            [Coding.fit(column, continuous=True) for _, column in design.remove.items()],
            constant_genes(values),
            None if state_genes is None else torch.tensor(state_genes, device=device),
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

    def adapt(self, matrix: Matrix, design: Design) -> "Model":
        """This model with a further chain, which moves the batches that it doesn't know to the anchors."""
        new = np.flatnonzero(self._route(design)[0].cpu().numpy() < 0)
        if not len(new) or self.anchors is None:
            raise ValueError(f"The model knows {listed(design.combined().categories)} already. Call transform instead.")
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

    def _correct(self, chain: Chain, values: Tensor, codes: Tensor, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """The corrected values, a mask of the rows that must come back as they are instead, and the state."""
        corrected, state = chain(self.scale.to_log(values), codes, rows)
        empty = values.nansum(1) == 0  # a quick look, which signed values can pass too
        empty[empty.clone()] = values[empty].abs().nansum(1) == 0
        still = chain.is_reference(codes) | empty | (not chain.corrects)
        return self.scale.restore(corrected, values, self.seed, keep_detected=True), still, state

    def _plan(self, design: Design) -> tuple[Tensor, Tensor, list[Tensor]]:
        route, codes = self._route(design)
        if (unknown := (route < 0).cpu().numpy()).any():
            names = listed(design[np.flatnonzero(unknown)].combined().categories)
            raise ValueError(f"The model has not seen the batches {names}. Call adapt with them first.")
        return route, codes, self._covariates(design)

    def check(self, design: Design) -> None:
        """Refuse a design that the model can't correct."""
        self._plan(design)

    def _each_block(
        self, work: Callable[[np.ndarray, Chain, Tensor, Tensor, Rows], None], matrix: Matrix, design: Design, what: str
    ) -> None:
        """A block has one chain, and is sorted by batch, so that shuffled data fills its tiles as sorted data does."""
        route, codes, covariates = self._plan(design)
        order, device = np.lexsort(torch.cat([codes.flip(1), route[:, None]], 1).cpu().numpy().T), route.device
        size = _transfer.block_rows(matrix.shape[1], device)
        groups = np.split(order, route.bincount().cumsum(0)[:-1].tolist())
        parts = [rows[start : start + size] for rows in groups for start in range(0, len(rows), size)]

        def block(part: np.ndarray, values: Tensor) -> None:
            own, chain = self._tensor(part), self.chains[int(route[part[0]])]
            work(part, chain, values, codes[own], self._rows(values, *(column[own] for column in covariates)))

        with progress(what) as done:
            _transfer.each_block(block, matrix, parts, device, done)

    @property
    def rank(self) -> int:
        return self.chains[0].links[-1].stage.axes.shape[1]

    def uncorrected_state(self, values: Tensor) -> Tensor:
        """Log values on the axes of the state, before any correction."""
        stage = self.chains[0].links[-1].stage
        return (values.to(stage.axes.device)[:, stage.state_genes] - stage.centre).nan_to_num() @ stage.axes

    def embed(self, matrix: Matrix, design: Design) -> np.ndarray:
        """The state of rows from the fitted batches."""
        states = np.zeros((matrix.shape[0], self.rank), np.float32)

        def embed(part: np.ndarray, chain: Chain, values: Tensor, codes: Tensor, rows: Rows) -> None:
            states[part] = chain(self.scale.to_log(values), codes, rows, genes=False)[1].cpu().numpy()

        self._each_block(embed, matrix, design, "Embedding")
        return states

    def transform(self, matrix: Matrix, design: Design) -> tuple[Callable[[], Matrix], np.ndarray]:
        """What joins the corrected blocks into a matrix of the input's kind, and the state, NaN for adapted batches."""
        result = _transfer.Result(matrix, self.scale.dtype(matrix), self.constant)
        states = np.full((matrix.shape[0], self.rank), np.nan, np.float32)

        def correct(part: np.ndarray, chain: Chain, values: Tensor, codes: Tensor, rows: Rows) -> None:
            fixed, still, state = self._correct(chain, values, codes, rows)
            result.add(part, fixed, still)
            if chain is self.chains[0]:
                states[part] = state.cpu().numpy()

        with result:
            self._each_block(correct, matrix, design, "Correcting")
        return result.whole, states
