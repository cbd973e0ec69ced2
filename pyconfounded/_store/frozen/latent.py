"""Format 2's latent correction: a batch-free state for each sample, which the hurdles of its genes then read."""

import math

import torch
from torch import Tensor
from torch.nn.functional import silu

from ..._method.study import Corrected
from .hurdle import Inputs, hurdle
from .tile import Entries, Tile


def _logits(mixture: Entries, points: Tensor, centres: Tensor, groups: Tensor) -> Tensor:
    logits = (points @ centres.T - centres.square().sum(dim=1) / 2) / mixture["variance"]
    makeup = mixture["groups"]
    if makeup.shape[1]:
        logits += 16 * (groups @ makeup.T - makeup.square().sum(dim=1) / 2)
    return logits


def _membership(mixture: Entries, latent: Tensor, tile: Tile) -> Tensor:
    return _logits(mixture, latent, mixture["centres"], tile.groups).softmax(dim=1)


def _move(mixture: Entries, points: Tensor, tile: Tile) -> Tensor:
    shift = mixture["shift"][tile.batch]
    offsets = mixture["offsets"][tile.batch]
    logits = _logits(mixture, points, mixture["centres"] + shift + offsets, tile.groups)
    return shift + (logits + mixture["log_weights"][tile.batch]).softmax(dim=1) @ offsets


def _dense(values: Tensor, layer: Tensor) -> Tensor:
    return torch.addmm(layer[-1], values, layer[:-1])


def _encode(encoder: Entries, points: Tensor, tile: Tile) -> tuple[Tensor, Tensor]:
    """The latent state, and its soft clusters."""
    kept = tile.protected @ encoder["protect_slopes"]
    points = points - kept - tile.removed @ encoder["remove_slopes"]
    latent = points - torch.stack([_move(mixture, points, tile) for mixture in encoder["mixtures"]]).mean(dim=0)
    first = encoder["mixtures"][0]
    weight = encoder["weights"][tile.batch]
    if encoder.get("transport") is not None:
        residuals = latent - _membership(first, latent, tile) @ first["centres"]
        latent = latent + weight * (residuals @ encoder["transport"][tile.batch])
    network = encoder.get("network")
    if network is not None:
        hidden = _dense(latent / encoder["unit"] / 2, network["hidden"]) + 3 * network["batches"][tile.batch]
        latent = latent - weight * encoder["unit"] * _dense(silu(hidden), network["output"])
    return latent + kept, _membership(first, latent, tile)


def _decode(correction: Entries, tile: Tile, *, points: Tensor, latent: Tensor, member: Tensor) -> Tensor:
    known = tile.logs.nan_to_num()
    sd = correction["latent_sd"]
    move = (points - latent - correction["mean_move"][tile.batch]) / sd
    inputs = Inputs(
        tile=tile,
        features=torch.cat([torch.ones_like(latent[:, :1]), latent / sd, member, tile.protected, tile.depth], dim=1),
        nuisance=torch.cat([move, tile.removed], dim=1),
        limit=torch.threshold(known, 0, torch.inf).amin(dim=1) + math.log(10),
    )
    hurdles = correction["gene_blocks"]
    runs = zip(hurdles, known.tensor_split(len(hurdles), dim=1), strict=True)
    logs = torch.cat([hurdle(entries, run, inputs) for entries, run in runs], dim=1)
    return torch.where(tile.logs.isnan(), tile.logs, logs)


def latent_correction(correction: Entries, tile: Tile, *, genes: bool) -> Corrected:
    chosen = tile.logs[:, correction["genes"]]
    chosen = torch.where(chosen.isnan(), correction["fill"][tile.batch], chosen)
    points = (chosen - correction["centre"]) @ correction["axes"]
    latent, member = _encode(correction["encoder"], points, tile)
    cover = correction.get("cover")
    support = torch.full_like(latent[:, 0], torch.nan) if cover is None else (member @ cover[tile.batch]).clamp(0, 1)
    if correction.get("whole"):
        embedding = tile.logs + (latent - points) @ correction["axes"].T
        return Corrected(embedding, embedding, support)
    embedding = latent if correction.get("into") is None else _dense(latent, correction["into"])
    stays = tile.batch in (*correction.get("still", ()), correction["reference"])
    if stays or not genes or not correction["gene_blocks"]:
        return Corrected(tile.logs, embedding, support)
    return Corrected(_decode(correction, tile, points=points, latent=latent, member=member), embedding, support)
