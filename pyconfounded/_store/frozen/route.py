"""A route of format 2: one step for each batch key. docs/formats.md defines the entries that are read here."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..._method.basis import Basis
from ..._method.study import Corrected, Samples, adversary_losses
from ..._numerics import blocks, draws
from ..._numerics.pieces import by_tiles
from .latent import latent_correction
from .tile import Entries, Tile


def _linear_correction(linear: Entries, tile: Tile, *, genes: bool) -> Corrected:
    """Its embedding needs the genes, whatever `genes` says."""
    batch = tile.batch
    mean = torch.addmm(linear["protect_slopes"][0], tile.protected, linear["protect_slopes"][1:])
    shifted = tile.logs - linear["shift"][batch] - tile.removed @ linear["remove_slopes"]
    residuals = shifted - mean
    bent = residuals - linear["skew"][batch] * (residuals.abs() - linear["size"][batch])
    logs = shifted + (linear["gain"][batch] * bent - residuals)
    if linear["zeros"] != "none":
        logs = torch.maximum(logs, tile.logs / 4)
    if linear["zeros"] == "keep":
        logs = logs * (tile.logs != 0)
    if batch == linear["reference"]:
        logs = tile.logs
    basis = linear["basis"]
    embedding = (logs[:, basis["genes"]] - basis["centre"]).nan_to_num() @ basis["axes"]
    support = linear["linked"][batch] * (1 - tile.groups @ linear["lacking"][batch]).clamp_min(0)
    return Corrected(logs if _corrects(linear) else tile.logs, embedding, support)


def _corrects(correction: Entries) -> bool:
    if correction["kind"] == "linear_correction":
        return bool(correction["shift"].any() or correction["remove_slopes"].any())
    return bool(correction["gene_blocks"]) or correction.get("whole", False)


def _step(step: Entries, tile: Tile, fitted: Tensor | None, *, genes: bool) -> Corrected:
    """`fitted` marks the rows that a model of format 1 was fitted on, which had parameters of their own."""
    correct = _linear_correction if step["correction"]["kind"] == "linear_correction" else latent_correction
    result = correct(step["correction"], tile, genes=genes)
    if fitted is not None and fitted.any():
        own = correct(step["fitted_correction"], tile, genes=genes)
        result = result._replace(logs=torch.where(fitted[:, None], own.logs, result.logs))
    if step.get("absent") is not None:
        result = result._replace(logs=torch.where(step["absent"][tile.batch], tile.logs, result.logs))
    return result


@dataclass
class OldRoute:
    route: Entries
    adapted: bool
    dimensions: int = 0  # of the model's embedding

    @property
    def _corrections(self) -> list[Entries]:
        return [step["correction"] for step in self.route["steps"]]

    @property
    def is_linear(self) -> bool:
        return self._corrections[-1]["kind"] == "linear_correction"

    @property
    def levels(self) -> list[list[str]]:
        return [step["levels"] for step in self.route["steps"]]

    @property
    def reference(self) -> int | None:
        return self._corrections[0]["reference"]

    @property
    def corrects(self) -> bool:
        return any(map(_corrects, self._corrections))

    @property
    def settles_zeros(self) -> bool:
        return not self.is_linear

    @property
    def basis(self) -> Basis:
        last = self._corrections[-1]
        basis = last["basis"] if self.is_linear else last
        return Basis(genes=basis["genes"], centre=basis["centre"], axes=basis["axes"])

    def losses(self) -> dict[str, np.ndarray]:
        networks = [correction.get("encoder", {}).get("network") for correction in self._corrections]
        return adversary_losses(*(network["losses"] for network in networks if network))

    def __call__(self, samples: Samples, given: Tensor, *, genes: bool) -> Corrected:
        fitted_rows = self.route.get("fitted_rows")
        hashes = draws.detection_keys(given) if fitted_rows is None else draws.row_keys(given)
        fitted = None if fitted_rows is None else torch.isin(hashes, fitted_rows)
        logs = samples.logs
        supports = []
        for key in range(len(self.levels)):
            needs_genes = genes or key + 1 < len(self.levels)
            logs, embedding, support = self._apply(key, logs, samples, hashes, fitted, genes=needs_genes)
            supports.append(support)
        if self.adapted and fitted_rows is not None:  # format 1 adapted in a space of its own
            embedding = logs.new_full((len(logs), self.dimensions), torch.nan)
        return Corrected(logs, embedding, torch.stack(supports).amin(dim=0))

    def _apply(
        self, key: int, logs: Tensor, samples: Samples, hashes: Tensor, fitted: Tensor | None, *, genes: bool
    ) -> Corrected:
        step = self.route["steps"][key]
        design = samples.design
        crossed = [one_hot(design.batch[:, other], len(self.levels[other])).float() for other in step["crossed"]]
        protected = torch.cat([design.groups, design.covariates, *crossed], dim=1)
        removed = design.removed if key == 0 else design.removed[:, :0]
        batch, order = design.batch[:, key].sort(stable=True)

        def correct(places: Tensor, code: int) -> Corrected:
            rows = order[places]
            tile = Tile(
                batch=code,
                logs=logs[rows],
                groups=design.groups[rows],
                protected=protected[rows],
                removed=removed[rows],
                depth=samples.log_library_size[rows],
                hashes=hashes[rows],
            )
            return _step(step, tile, None if fitted is None else fitted[rows], genes=genes)

        size = min(self.route["tile"], blocks.tile_rows(logs.shape[1]))
        return Corrected(*(part[order.argsort()] for part in by_tiles(correct, batch, size)))
