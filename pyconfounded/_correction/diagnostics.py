"""Measure what a correction did."""

import hashlib
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import one_hot

from .._apply.job import Job
from .._data.sampling import Sample, covering_sample
from .._design.columns import labels
from .._design.design import Design
from .._matrix.genes import GeneMatch
from .._matrix.values import dense_rows, detected_genes
from .._method.model import ResidualModel
from .._metrics.scores import rank_wins
from .._model import Findings, Fit
from .._numerics import blocks
from .._numerics.pieces import group_means
from .._options.options import Options
from .._paper.model import PaperModel
from .._runtime.devices import plain_torch, to_device

ROWS = 900
GENES = 512
BATCHES = 12
FERNS = 256


def detectability(votes: np.ndarray, batch: np.ndarray, clusters: np.ndarray) -> float:
    """The AUC of samples x batches of votes, for each batch against the rest, among samples of one cluster."""
    names = np.unique(batch)
    if len(names) < 2:
        return np.nan
    for strata in (clusters, np.zeros_like(clusters)):  # clusters that each hold one batch leave no pair to compare
        wins, inside, outside = rank_wins(votes, batch[:, None] == names, strata)
        pairs = (inside * outside).sum()
        if pairs:
            break
    return float(wins.sum() / pairs)


def _fern_votes(values: np.ndarray, batch: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Samples x batches, by a forest of random trees of two cuts (Ozuysal 2007). No sample votes on itself."""
    genes = rng.integers(values.shape[1], size=(2, FERNS))
    is_above = values[:, genes] > values[rng.integers(len(values), size=genes.shape), genes]
    leaves = torch.as_tensor(is_above[:, 0] + 2 * is_above[:, 1] + 4 * np.arange(FERNS))
    in_leaf = torch.zeros(len(values), 4 * FERNS, device="cpu").scatter_(1, leaves, 1)
    own = one_hot(torch.as_tensor(np.unique(batch, return_inverse=True)[1])).float()
    counts, sizes = in_leaf.T @ own, own.sum(dim=0)
    prior = counts.mean(dim=1, keepdim=True) / sizes.mean() * 8 + 1e-3  # eight samples' worth of the pooled shares
    with_own, without_own = (
        in_leaf @ (((counts - less).clamp_min(0) + prior) / (sizes - less + 8)).log() for less in (0, 1)
    )
    votes = with_own.lerp(without_own, own)
    return (votes - votes.mean(dim=1, keepdim=True)).numpy()


class _Change:
    """Sums over blocks of samples, of each gene's logs, or of each dimension of an embedding."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.sums: Any = 0  # (count, sum, sum of squares, squared change) x genes
        self.chosen: np.ndarray | None = None
        self.some_genes: list[np.ndarray] = []  # (before, after) x samples x the chosen genes

    def add(self, before: np.ndarray, after: np.ndarray) -> None:
        if self.chosen is None:
            self.chosen = self.rng.permutation(before.shape[1])[:GENES]
        self.some_genes.append(np.stack([before[:, self.chosen], after[:, self.chosen]]))
        parts = (~np.isnan(before), before, np.square(before, dtype=float), np.square(after - before))
        self.sums += np.stack([np.nansum(part, axis=0, dtype=float) for part in parts])

    @property
    def squared(self) -> np.ndarray:
        return self.sums[3]

    def share_of_variance(self) -> float:
        count, total, squares, change = self.sums
        variance = squares - total**2 / np.maximum(count, 1)
        return float(change.sum() / max(variance.sum(), 1e-30))

    def before_and_after(self) -> np.ndarray:
        """The chosen genes, centred, with missing values at the mean."""
        means = self.sums[1] / np.maximum(self.sums[0], 1)
        return np.nan_to_num(np.concatenate(self.some_genes, axis=1) - means[self.chosen]).astype(np.float32)


def diagnose(
    model: ResidualModel | PaperModel, fit: Fit, sample: Sample, names: list[str], options: Options
) -> dict[str, Any]:
    """Figures for `uns`."""
    job = Job(model, sample.matrix, sample.design, genes=options.fits_genes or isinstance(model, PaperModel))
    clusters = fit.findings[-1].clusters.cpu().numpy()
    return {
        "data": fit.description,
        "corrected": fit.corrects,
        "effect_found": any(found.found for found in fit.findings),
        "composition": fit.composition,
        "composition_reason": fit.reason,
        **_measured(job, clusters, names, is_embedding=options.use_rep is not None),
        "split_clusters": [
            f"{cluster.share:.0%} of the cells, high in {' and '.join(names[at] for at in cluster.markers)}"
            for cluster in fit.findings[0].split
        ],
        "batches": _batches(sample.design, fit),
        **fit.hiding,
    }


@plain_torch()
def diagnose_mapped(job: Job, names: list[str]) -> dict[str, Any]:
    """The same figures, of samples that a stored model corrects."""
    design = job.design if job.design.batch.shape[1] else Design(pd.DataFrame({"batch": ["all"] * len(job.design)}))
    rows = covering_sample(design.combined().codes.astype(int), ROWS, np.random.default_rng(0))
    order = job.match.order
    match = GeneMatch(None if order is None else np.where(order < 0, -1, np.arange(len(order))), len(names))
    model = to_device(job.model, "cpu") if job.model.skipped.is_cuda else job.model
    some = Job(model, job.match.to_model(job.matrix[rows]), design[rows], match)
    figures = _measured(some, np.zeros(len(rows), int), names, is_embedding=False)
    support = torch.as_tensor(replace(some, genes=False).run().support)[:, None]
    findings = []
    for _, column in some.design.batch.items():
        overlap = group_means(support, torch.tensor(labels(column).codes).long())[:, 0]
        findings.append(Findings(True, np.nan, overlap, overlap, linked=overlap != 0))
    return figures | {
        "corrected": figures["moved"] > 0,
        "effect_found": figures["moved"] > 0,
        "composition_reason": "the model was fitted so",
        "split_clusters": [],
        "batches": _batches(some.design, Fit(findings, corrects=True)),
    }


def space_of(model: ResidualModel | PaperModel) -> str:
    """A name for the model's embedding, which another fit doesn't share."""
    table = model.basis.axes if isinstance(model, ResidualModel) else model.history
    return hashlib.sha256(table.numpy().tobytes()).hexdigest()[:16]


def _measured(whole: Job, clusters: np.ndarray, names: list[str], *, is_embedding: bool) -> dict[str, Any]:
    """On at most 900 samples, from the 12 largest batches."""
    model, has_genes = whole.model, whole.genes
    rng = np.random.default_rng(model.seed)
    batch = whole.design.combined().codes.astype(int)
    rows = np.flatnonzero(np.isin(batch, np.argsort(-np.bincount(batch), kind="stable")[:BATCHES]))
    rows = rows[covering_sample(batch[rows], ROWS, rng)]
    change = _Change(rng)
    zeros = Counter[str]()
    genes = np.arange(len(names))
    if has_genes and model.is_sparse:  # the others have no variance, and don't change
        genes = detected_genes(whole.matrix[rows])
        zeros["zeros"] = len(rows) * (len(names) - len(genes))
    for block in blocks.row_blocks((len(rows), len(names)), blocks.STREAM_VALUES):
        job = whole[rows[block]]
        given = dense_rows(job.matrix[:, genes], slice(None))
        logs = model.scale.to_log(torch.as_tensor(given))
        output = job.run()
        if output.genes is not None:
            fixed = dense_rows(output.genes[:, genes], slice(None))
            change.add(logs.numpy(), model.scale.to_log(torch.as_tensor(fixed)).numpy())
            zeros.update(_count_zeros(given == 0, fixed == 0))
        elif isinstance(model, ResidualModel) and not is_embedding:
            change.add(model.basis(logs).numpy(), output.embedding)
        else:
            change.add(given, output.embedding)
    votes = (
        _fern_votes(values, batch[rows], np.random.default_rng(model.seed)) for values in change.before_and_after()
    )
    before, after = (detectability(own, batch[rows], clusters[rows]) for own in votes)
    return {
        "most_moved": [
            names[genes[at]] for at in np.argsort(-change.squared)[:5] if has_genes and change.squared[at] > 0
        ],
        "auc_before": before,
        "auc_after": after,
        "moved": change.share_of_variance(),
        "zeros_filled": zeros["filled"] / max(zeros["zeros"], 1),
        "values_zeroed": zeros["made"] / max(zeros["others"], 1),
    }


def _count_zeros(before: np.ndarray, after: np.ndarray) -> dict[str, int]:
    masks = {"zeros": before, "others": ~before, "filled": before & ~after, "made": ~before & after}
    return {name: int(mask.sum()) for name, mask in masks.items()}


def _batches(design: Design, fit: Fit) -> pd.DataFrame:
    tables = []
    for (name, column), found in zip(design.batch.items(), fit.findings, strict=True):
        table = {
            "key": name,
            "batch": labels(column).categories,
            "signature": found.gap_over_chance,
            "overlap": found.overlap.cpu().numpy(),
            "linked": found.linked.cpu().numpy(),
            "fitted_samples": labels(column).value_counts().to_numpy(),
        }
        table |= {name: weight.cpu().numpy() for name, weight in found.weights.items()}
        tables.append(pd.DataFrame(table))
    return pd.concat(tables, ignore_index=True).rename(index=str)
