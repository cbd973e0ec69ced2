"""The last step on the non-zero scores: align what is left of their shape."""

import math

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..._numerics.linalg import eye
from ..._numerics.normal import normal, normal_cdf
from ..._numerics.pieces import true_entries
from ..._numerics.tables import interpolate, look_up
from .. import settings
from ..rows import Rows
from .decoder import Problem
from .shrink import noise_share

REACH = 2.6  # tables span this many standard deviations on each side; stored models rely on it


def read(table: Tensor, scores: Tensor, gene: Tensor) -> Tensor:
    return look_up(table, gene, (scores + REACH) * ((table.shape[1] - 1) / (2 * REACH)))


def _tallies(scores: Tensor, mask: Tensor, knots: Tensor, rows: Rows, donors: Tensor) -> Tensor:
    """(Own, pooled) x batches x genes x (knots, then all): the scores up to each knot. Only stored values cost work."""
    (index, gene), bins = true_entries(mask > 0), len(knots) + 1
    row = index // mask.shape[1]
    column = gene * bins + torch.bucketize(scores.view(-1).index_select(0, index), knots)
    shape = (len(donors), mask.shape[1], bins)
    own = torch.bincount(rows.batch[row] * (shape[1] * bins) + column, minlength=math.prod(shape))
    places = sp.csr_array(
        (np.ones(len(row), np.float32), (row.cpu().numpy(), column.cpu().numpy())), (len(mask), shape[1] * bins)
    )
    pooled = torch.as_tensor(donors.cpu().numpy() @ places, device=mask.device)
    return torch.stack([own.view(shape).float(), pooled.reshape(shape)]).cumsum(3)


def fit_shape(scores: Tensor, mask: Tensor, problem: Problem) -> Tensor:
    """Batches x genes x knots: what to add to a score so that the batch has its target's distribution.

    That distribution is the pooled one, reweighted to the batch's own mean features, so composition is no difference.
    """
    features, rows, target, generator = problem.inputs.features, problem.rows, problem.target, problem.generator
    sizes = rows.sizes()
    count = max(6, min(int(sizes.mean()) // 4, settings.SHAPE_KNOTS))
    knots = torch.linspace(-REACH, REACH, count, device=scores.device)
    weighted = features if target.reference is None else features * (1 + 9 * (rows.batch == target.reference))[:, None]
    gram = features.double().T @ weighted.double() + 1e-6 * len(features) * eye(features.shape[1], features)
    calibration = torch.linalg.solve(gram, rows.sums(features.double()).T).T.float()
    donors = calibration @ weighted.T

    counts = _tallies(scores, mask, knots, rows, donors)
    counts, totals = counts[..., :-1], counts[..., -1]
    own, goal = (counts + 0.5 * normal_cdf(knots)) / (totals.clamp_min(0) + 0.5)[..., None]
    goal = goal.clamp(0, 1).cummax(-1).values

    # An Anderson-Darling statistic per batch and gene, whose null is a weighted sum of chi-squares.
    donors[rows.batch, torch.arange(len(scores), device=scores.device)] -= 1
    variance = donors.square().sum(1, keepdim=True) / sizes[:, None] / totals[0].clamp_min(1) + 1e-9
    middle, density = (own + goal) / 2, (-knots.square() / 2).softmax(0)
    statistic = ((own - goal).square() / (middle * (1 - middle) + 0.01)) @ density / variance
    order = torch.arange(1, settings.SHAPE_KNOTS + 1, device=scores.device)
    null = normal(generator, scores, scores.shape[1], settings.SHAPE_KNOTS).square() @ (1 / (order * (order + 1)))
    rare, full = settings.SHAPE_NOISE
    share = noise_share(statistic / (rare + (full - rare) * mask.mean(0).square()), null)
    removed = (1 - share.sqrt()) * (target.moves * sizes / (sizes + settings.OFFSET_PRIOR))[:, None]

    tilt = 1e-3 * knots  # makes flat stretches invertible
    mapped = interpolate(own + tilt, goal + tilt, knots.expand_as(goal)).clamp(-REACH - 1, REACH + 1)
    return (mapped - knots) * removed[..., None]
