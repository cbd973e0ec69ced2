"""Format 2's hurdle: a value's quantile under its own batch, read off the distribution under the target."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._numerics import draws
from ..._numerics.normal import normal_cdf, normal_quantile
from .tile import Entries, Tile

SHAPE_REACH = 2.6  # the tables `shape` and `fade` span this many SDs on each side


@dataclass
class Inputs:
    tile: Tile
    features: Tensor
    nuisance: Tensor
    limit: Tensor  # samples: the largest value that may become zero


def _interpolate(table: Tensor, gene: Tensor, position: Tensor) -> Tensor:
    last = table.shape[1] - 1
    inside = position.clamp(0, last)
    left = inside.int().clamp(0, last - 1)
    return torch.lerp(table[gene, left], table[gene, left + 1], inside - left)


def _curve(curve: Entries, values: Tensor, gene: Tensor) -> Tensor:
    """Past its ends, a curve goes on at its mean slope."""
    table = curve["table"]
    last = table.shape[1] - 1
    position = (values - curve["start"][gene]) / curve["step"][gene]
    slope = (table[:, -1] - table[:, 0]) / last
    return _interpolate(table, gene, position) + (position - position.clamp(0, last)) * slope[gene]


def _by_score(table: Tensor, scores: Tensor, gene: Tensor) -> Tensor:
    return _interpolate(table, gene, (scores + SHAPE_REACH) * (table.shape[1] - 1) / (2 * SHAPE_REACH))


def _predict(predictor: Entries, inputs: Inputs) -> list[Tensor]:
    """Samples x genes, under the batch and under its target."""
    batch = inputs.tile.batch
    shared = inputs.features @ predictor["biology"]
    own = shared + predictor["batch"][batch] + inputs.nuisance @ predictor["nuisance"]
    return [own, shared + predictor["target"][batch]]


def _interactions(predictor: Entries, inputs: Inputs, reference: int | None) -> list[Tensor]:
    """Format 1's further terms: under the batch, and under the reference if there is one."""
    entries = predictor.get("interaction")
    if entries is None:
        return []
    codes = [inputs.tile.batch] if reference is None else [inputs.tile.batch, reference]
    return [inputs.features @ entries["directions"][code] @ entries["loadings"][code] for code in codes]


def _chances(entries: Entries, inputs: Inputs) -> tuple[Tensor, Tensor]:
    """Of detection, under the batch and under its target."""
    detection = entries["detection"]
    chances = [logit.sigmoid() for logit in _predict(detection["logit"], inputs)]
    for chance, term in zip(chances, _interactions(detection["logit"], inputs, entries["reference"]), strict=False):
        least = -0.8 * chance
        chance += (term * (chance + 0.02 - chance.square()).sqrt()).clamp(least, least + 0.8)
    own, target = (chance.clamp_min(1e-6) for chance in chances)
    return own, torch.lerp(own, target, detection["varies"])


def hurdle(entries: Entries, logs: Tensor, inputs: Inputs) -> Tensor:
    """`logs` is samples x the hurdle's genes, and holds no NaN."""
    batch = inputs.tile.batch
    present = logs != 0 if entries["zero_is_undetected"] else torch.ones_like(logs, dtype=torch.bool)
    if entries["detection"] is not None:
        own_chance, target_chance = _chances(entries, inputs)
        drawn = draws.uniform(inputs.tile.hashes, entries["draw_keys"]).lerp_(logs.new_ones(()), own_chance)
        present = (logs != 0) | (drawn < target_chance)
    places = row, gene = present.nonzero(as_tuple=True)
    value = logs[places]

    level = entries["level"]
    means = _predict(level["mean"], inputs)
    for mean, term in zip(means, _interactions(level["mean"], inputs, entries["reference"]), strict=False):
        mean += term
    residual = (_curve(entries["to_scores"], value, gene) - means[0][places]) / level["batch_sd"][batch][gene]
    stays = torch.ones_like(value, dtype=torch.bool)
    if entries["detection"] is not None:
        bounded = residual.clamp(-3, 4)
        tail = torch.where(value != 0, own_chance[places] * normal_cdf(-bounded), drawn[places]) / target_chance[places]
        residual = (residual - bounded) * (value != 0) - normal_quantile(tail.clamp_max(0.999))
        stays = tail < 1
        if not entries.get("zeroes_any"):
            stays |= value > inputs.limit[row]

    scores = means[1][places] + residual * level["target_sd"][batch][gene]
    if entries.get("shape") is not None:
        scores += _by_score(entries["shape"][batch], scores, gene)
    result = _curve(entries["to_values"], scores, gene)
    if entries["floor"] is not None:
        result = result.maximum(entries["floor"][gene])
    if entries.get("fade") is not None:
        result *= _by_score(entries["fade"], scores, gene)
    return torch.zeros_like(logs).index_put_(places, result * stays)
