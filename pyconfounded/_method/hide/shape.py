"""The last step on the non-zero scores: align what is left of their shape."""

import math

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..._numerics.entries import look_up, non_zero
from ..._numerics.linalg import eye
from ..._numerics.normal import normal, normal_cdf
from ..._numerics.pieces import by_columns
from ..._numerics.tables import interpolate
from . import settings
from .decoder import Problem
from .rows import Rows
from .shrink import noise_share

REACH = 2.6  # tables span this many standard deviations on each side; stored models rely on it


def read(table: Tensor, scores: Tensor, gene: Tensor) -> Tensor:
    start, step, slope = (
        table.new_full((len(table),), value) for value in (-REACH, 2 * REACH / (table.shape[1] - 1), 0)
    )
    return look_up(table, start, step, slope, gene, scores)


def knot_count(rows: Rows) -> int:
    return max(6, min(len(rows.batch) // len(rows.slices) // 4, settings.SHAPE_KNOTS))


def bin_of(scores: Tensor, knots: int) -> Tensor:
    """From 1: the first knot that a score doesn't exceed, or one past the last."""
    return (scores + REACH).mul_((knots - 1) / (2 * REACH)).ceil_().clamp_(0, knots).add_(1)


def _tallies(bins: Tensor, knots: int, rows: Rows, weighted: Tensor, calibration: Tensor) -> Tensor:
    """(Own, pooled) x batches x genes x (knots, then all): the scores up to each knot. Only stored values cost work."""
    entries, shape = non_zero(bins), (len(calibration), bins.shape[1], knots + 1)
    row, column = entries.row, entries.column * shape[2] + entries.of(bins) - 1
    own = torch.bincount(rows.batch.index_select(0, row) * (shape[1] * shape[2]) + column, minlength=math.prod(shape))
    places = sp.coo_array(
        (np.ones(len(row), np.float32), (column.cpu().numpy(), row.cpu().numpy())), (shape[1] * shape[2], len(bins))
    )
    sums = torch.as_tensor(places @ weighted.cpu().numpy(), device=bins.device)
    return torch.stack([own.view(shape).float(), (calibration @ sums.T).view(shape)]).cumsum_(3)


def _donors(features: Tensor, rows: Rows, reference: int | None) -> tuple[Tensor, Tensor, Tensor]:
    """Weights that give the pooled samples each batch's summed features, as `calibration @ weighted.T`.

    Last comes their squared distance from the batch's own indicator, per sample.
    """
    features, sizes = features.double(), rows.sizes
    weighted = features if reference is None else features * (1 + 9 * (rows.batch == reference))[:, None]
    root = torch.linalg.cholesky(features.T @ weighted + 1e-6 * len(features) * eye(features.shape[1], features))
    whiten = torch.linalg.inv(root).T
    weighted, calibration = weighted @ whiten, rows.sums(features) @ whiten
    distance = ((calibration @ (weighted.T @ weighted) - 2 * rows.sums(weighted)) * calibration).sum(1) + sizes
    if len(calibration) < weighted.shape[1]:  # a column per batch is then the cheaper form
        weighted, calibration = weighted @ calibration.T, eye(len(calibration), calibration)
    return weighted.float(), calibration.float(), (distance.clamp_min(0) / sizes).float()


def fit_shape(bins: Tensor, problem: Problem) -> Tensor:
    """Batches x genes x knots: what to add to a score so that the batch has its target's distribution.

    That distribution is the pooled one, reweighted to the batch's own mean features, so composition is no difference.
    """
    features, rows, target = problem.inputs.features, problem.rows, problem.target
    knots = torch.linspace(-REACH, REACH, knot_count(rows), device=bins.device)
    weighted, calibration, distance = _donors(features, rows, target.reference)
    density, table = (-knots.square() / 2).softmax(0), knots.new_empty(len(distance), bins.shape[1], len(knots))

    def compare(bins: Tensor, genes: slice) -> tuple[Tensor, Tensor]:
        """Fills the table. Gives an Anderson-Darling statistic per batch and gene, and the rate of detection."""
        counts = _tallies(bins, len(knots), rows, weighted, calibration)
        counts, totals = counts[..., :-1], counts[..., -1]
        own, goal = (counts + 0.5 * normal_cdf(knots)) / (totals.clamp_min(0) + 0.5)[..., None]
        goal = goal.clamp(0, 1).cummax(-1).values
        tilt = 1e-3 * knots  # makes flat stretches invertible
        table[:, genes] = interpolate(own + tilt, goal + tilt, knots.expand_as(goal)).clamp_(-REACH - 1, REACH + 1)
        middle, variance = (own + goal) / 2, distance[:, None] / totals[0].clamp_min(1) + 1e-9
        statistic = ((own - goal).square() / (middle * (1 - middle) + 0.01)) @ density / variance
        return statistic, totals[0].sum(0) / len(bins)

    statistic, rate = by_columns(compare, bins)
    order = torch.arange(1, settings.SHAPE_KNOTS + 1, device=bins.device)  # the null is a weighted sum of chi-squares
    null = normal(problem.generator, knots, len(rate), settings.SHAPE_KNOTS).square() @ (1 / (order * (order + 1)))
    (rare, full), sizes = settings.SHAPE_NOISE, rows.sizes
    share = noise_share(statistic / (rare + (full - rare) * rate.square()), null)
    removed = (1 - share.sqrt()) * (target.moves * sizes / (sizes + settings.OFFSET_PRIOR))[:, None]
    return table.sub_(knots).mul_(removed[..., None])
