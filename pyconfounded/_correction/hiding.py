"""How well `hide=True` did, and what it cost.

The fitted samples flatter it. So the whole fit is repeated on a part of them, and a forest is tried on the rest.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier

from .._apply.job import Job
from .._data.sampling import Sample, covering_sample
from .._matrix.values import dense_rows
from .._method.cells.clusters import k_means
from .._method.model import ResidualModel
from .._numerics.threads import each
from .._runtime.devices import to_device
from .diagnostics import BATCHES, detectability

GENES = 1000  # the most variable ones
TREES = 48
REFITTED_ROWS = 1000
HELD_ROWS = 500
CELLS_PER_CLUSTER = 40  # among which the batches are compared


def _split(sample: Sample, model: ResidualModel) -> tuple[np.ndarray, np.ndarray]:
    """Rows to fit on, and rows to hold out: up to a third of each protected group in each of the largest batches."""
    rng = np.random.default_rng(model.seed)
    batch = sample.design.combined().codes.astype(int)
    groups = model.code(sample.design).indicators.places.cpu().numpy()
    stratum = np.unique(np.column_stack([batch, groups]), axis=0, return_inverse=True)[1].ravel()
    order = np.lexsort((rng.random(len(batch)), stratum))
    place = np.empty_like(order)
    place[order] = np.arange(len(order)) - np.searchsorted(stratum[order], stratum[order])
    is_held = (place % 3 == 2) & np.isin(batch, np.argsort(-np.bincount(batch), kind="stable")[:BATCHES])
    fitted, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    return fitted[covering_sample(stratum[fitted], REFITTED_ROWS, rng)], held[
        covering_sample(batch[held], HELD_ROWS, rng)
    ]


def _logs(model: ResidualModel, sample: Sample, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(With hiding, without) x rows x genes; and the embedding."""
    outputs = [Job(one, sample.matrix[rows], sample.design[rows]).run() for one in (model, replace(model, hiders=[]))]
    logs = [model.scale.to_log(torch.as_tensor(dense_rows(output.genes, slice(None)))) for output in outputs]
    return torch.stack([(own - own.nanmean(dim=0)).nan_to_num_() for own in logs]).numpy(), outputs[0].embedding


def hiding_figures(model: ResidualModel, sample: Sample, refit: Callable[[Sample], ResidualModel]) -> dict[str, float]:
    fitted, held = _split(sample, model)
    batch = sample.design[held].combined().codes
    if len(np.unique(batch)) < 2:
        return {"held_out_samples": 0}
    (hidden, plain), _ = _logs(model, sample, held)
    cost = np.square(hidden - plain).sum() / max(np.square(plain).sum(), 1e-30)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of batches with few samples
        trial = refit(Sample(np.arange(len(fitted)), sample.matrix[fitted], sample.design[fitted]))
        both, embedding = _logs(to_device(trial, "cpu"), sample, held)
        points = torch.as_tensor(embedding)
        centres = k_means(points, len(held) // CELLS_PER_CLUSTER + 1, torch.Generator().manual_seed(model.seed))
        clusters = torch.cdist(points, centres).argmin(dim=1).numpy()
        genes = np.argsort(-both[1].var(axis=0), kind="stable")[:GENES]
        forest = RandomForestClassifier(TREES, min_samples_leaf=2, oob_score=True, random_state=model.seed)
        forests = each(lambda logs: clone(forest).fit(logs[:, genes], batch), list(both))
    auc, plain_auc = (detectability(own.oob_decision_function_, batch, clusters) for own in forests)
    return {
        "held_out_samples": len(held),
        "held_out_auc": auc,
        "held_out_auc_default": plain_auc,
        "chance_auc": 0.5,
        "hiding_cost": float(cost),
    }
