"""What a row is, as far as the values tell. docs/method.md gives the rules."""

import re

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .._numerics.pieces import least_positive
from .families import Scores
from .scale import Scale

DROPOUT = 0.25  # a gene seen in one sample is zero in another this often in cells, and less in bulk RNA-seq
FAINT_DROPOUT = 0.15  # in the best-seen genes of deep cells; all genes of bulk RNA-seq have less
SMALL_PANEL = 100  # features; fewer, as antibodies are, were chosen for being seen, and have fewer zeros still
RESIDUAL_SKEW = 1.2  # that of Pearson residuals is higher in cells, and lower in bulk counts
RESIDUAL_SD = 1.25  # theirs is larger where zeros are few; z-scores of linear bulk values are skewed too
DEEP_LIBRARY = 50_000  # molecules; a droplet holds fewer, and a bulk library far more
SMALL_LIBRARY = 6000, 30_000  # molecules, under which fewer zeros show cells; the second for many rows
FEW_ROWS = 100  # no study of cells has fewer
MANY_ROWS = 1000  # and hardly a bulk study with so many zeros has more
DROPLET_DEPTH = 30  # molecules of each gene that is detected; a microbiome has more
PLATE_GENES = 500  # are detected in a deeply read cell; a microbiome has fewer taxa
UNEQUAL_TOTALS = 1.25  # between the quartiles of totals that aren't those of shares
TAXON = re.compile(r"[kpcofgs]__|^(z?otu|asv|sv)[-_. ]?\d+$", re.IGNORECASE)
GROUPS = 5, 6  # of genes, and genes in each: more than the covariates that are commonly regressed out
FLAT = 0.1  # of the spread of undetected values lies off the plane that those covariates give them


def kind_of(values: np.ndarray, scale: Scale, rows: int, genes: pd.Index | None) -> tuple[str | None, str]:
    """From some of the `rows`. Gives None where both kinds fit, and the reason."""
    if genes is not None and np.mean([bool(TAXON.search(str(name))) for name in genes[:MANY_ROWS]]) > 0.5:
        return "bulk", "the features are taxa"
    logs = scale.to_log(torch.as_tensor(values))
    floor = scale.floor_in()
    if not floor.at_zero:
        if rows > FEW_ROWS and _are_components(values):
            return "cells", "the columns are principal components"
        if rows > FEW_ROWS and floor(logs).isinf().all() and _stands_for_zeros(logs, rows, isinstance(scale, Scores)):
            return "cells", "the values stand for the many zeros of single cells"
        return "bulk", "genes don't drop out as they do in single cells"
    linear = logs.nan_to_num().clamp_min_(0).expm1_()
    molecules = float((linear.sum(dim=1) / least_positive(linear, 1)).median())  # if the least value stands for one
    detected = float(linear.sign().sum(dim=1).median())
    if dropout(logs <= 0, ~logs.isnan()) <= DROPOUT * min(molecules / SMALL_LIBRARY[rows >= MANY_ROWS / 2], 1):
        return "bulk", "genes don't drop out as they do in single cells"
    if rows <= FEW_ROWS:
        return "bulk", f"there are only {rows}, though with many zeros"
    is_like_cells = molecules <= DROPLET_DEPTH * detected if molecules <= DEEP_LIBRARY else detected >= PLATE_GENES
    if is_like_cells or rows >= MANY_ROWS or (scale.name == "log" and _are_some_genes(linear)):
        return "cells", "genes drop out as they do in single cells"
    return None, "they have the many zeros of cells, and the depth of bulk samples such as microbiomes"


def _are_some_genes(linear: Tensor) -> bool:
    """Of normalised cells. A microbiome has counts or shares."""
    low, high = linear.sum(dim=1).quantile(linear.new_tensor([0.25, 0.75]))
    return bool(high > UNEQUAL_TOTALS * low) and not torch.allclose(linear, linear.round(), rtol=1e-3)


def dropout(undetected: Tensor, measured: Tensor) -> float:
    """The chance that a gene which one sample detects is undetected in another. Both are masks of samples x genes."""
    missed, count = undetected.sum(dim=0), measured.sum(dim=0)
    detected = (count - missed) / count.clamp_min(1)
    return float((detected * missed / (count - 1).clamp_min(1)).sum() / detected.sum().clamp_min(1e-9))


def _stands_for_zeros(logs: Tensor, rows: int, are_centred: bool) -> bool:
    """In cells that were scaled, a gene's zeros tie at its least value. Residuals of counts lean to the right.

    Bulk data is seldom centred, and seldom has very many rows. Where both hold, a fainter sign is enough.
    """
    is_least = logs == logs.nan_to_num(torch.inf).amin(dim=0)
    tied = dropout(is_least & (is_least.sum(dim=0) > 1), ~logs.isnan())
    sds = logs.nan_to_num().std(dim=0)
    scores = ((logs - logs.nanmean(dim=0)) / sds).nan_to_num_(0, 0, 0).double()
    are_residuals = bool(scores.pow(3).mean(dim=0).median() > RESIDUAL_SKEW and sds.median() > RESIDUAL_SD)
    is_faint = tied > FAINT_DROPOUT * min(logs.shape[1] / SMALL_PANEL, 1) or are_residuals
    return tied > DROPOUT or (are_centred and ((is_faint and rows >= MANY_ROWS) or _hides_zeros(scores)))


def _hides_zeros(scores: Tensor) -> bool:
    """A residual of a zero is a function of the cell's depth, so the zeros of several genes lie on a plane.

    The genes that reach least far under their mean are those with the most zeros.
    """
    ordered = scores.sort(dim=0).values
    low = ordered[len(scores) // 50].masked_fill(ordered[0] == ordered[len(scores) // 10], -torch.inf)
    off_plane = []
    for genes in low.argsort(descending=True)[: GROUPS[0] * GROUPS[1]].split(GROUPS[1]):
        zeros = scores[:, genes][(scores[:, genes] < 0).all(dim=1)]
        if len(zeros) < 4 * GROUPS[1] or len(genes) < GROUPS[1]:
            return False
        for _ in range(2):  # a few counts lie under the mean too
            left, sizes, _ = torch.linalg.svd((zeros - zeros.mean(dim=0)) / (zeros.std(dim=0) + 1e-30), False)
            zeros = zeros[left[:, -1].abs() <= left[:, -1].abs().quantile(0.9)]
        off_plane.append(float(sizes[-1] / (sizes[0] + 1e-30)))
    return bool(np.median(off_plane) < FLAT)


def _are_components(values: np.ndarray) -> bool:
    """They are centred and uncorrelated, and each varies less than the one before."""
    if not 5 <= values.shape[1] <= len(values) / 4 or not values.std(axis=0).min() > 0:
        return False
    falls = np.mean(np.diff(values.std(axis=0)) < 0) > 0.8
    return bool(falls and np.abs(np.corrcoef(values.T) - np.eye(values.shape[1])).mean() < FLAT)
