"""What the cell model tells the user."""

import torch
from torch import Tensor

from ..._model import Findings, SplitCluster
from ..._numerics.pieces import group_means
from ..target import Target
from .clusters import k_means
from .evidence import Evidence
from .model import CellPart
from .runs import Runs
from .state import Placed

CHECKED_CELLS = 2000
NEIGHBOURS = 15
CLUSTERS = 20
SPLIT = 0.1  # of the neighbours from other batches that mixed cells would have


def coverage(members: Tensor, runs: Runs, target: Target) -> tuple[Tensor, Tensor]:
    """Batches x clusters: each batch's shares, and those of its peers together."""
    counts = runs.sums(members)
    others = target.peers.float().fill_diagonal_(0) @ counts
    return counts / runs.sizes[:, None], others / others.sum(dim=1, keepdim=True).clamp_min(1e-9)


def findings_of(part: CellPart, placed: Placed, runs: Runs, evidence: Evidence, order: Tensor) -> list[Findings]:
    """For each key. A level has the mean of its combinations."""
    target = evidence.target
    figures = {
        "overlap": torch.minimum(*coverage(placed.members, runs, target)).sum(dim=1),
        "link": 1 - 1 / (1 + evidence.technical_odds.amax(dim=1).float()),
        "evidence": evidence.share,
        "reach": evidence.shared_types,
    }
    clusters = placed.members.argmax(dim=1)[order.argsort()]
    gap_over_chance = float(evidence.gap_over_chance.sum() / target.moves.sum().clamp_min(1))
    found = bool(evidence.size.any()) or part.corrects
    split = _split_clusters(part, placed.state, runs) if found else []
    findings = []
    for codes in part.combinations.T:
        weights = {name: group_means(figure[:, None], codes)[:, 0] for name, figure in figures.items()}
        overlap = weights.pop("overlap")
        findings.append(
            Findings(found, gap_over_chance, overlap, clusters, weights["link"] > 0, weights=weights, split=split)
        )
    return findings


def _split_clusters(part: CellPart, states: Tensor, runs: Runs) -> list[SplitCluster]:
    """Clusters whose cells have hardly a neighbour from another batch."""
    every = len(states) // CHECKED_CELLS + 1
    states = states[::every]
    batch = runs.batch[::every]
    if len(states) <= 2 * NEIGHBOURS:
        return []
    near = torch.cdist(states, states).fill_diagonal_(torch.inf).topk(NEIGHBOURS, largest=False).indices
    foreign = (batch[near] != batch[:, None]).float().mean(dim=1)
    due = 1 - runs.sizes[batch] / runs.sizes.sum()
    clusters = min(CLUSTERS, len(states) // (2 * NEIGHBOURS) + 1)
    centres = k_means(states, clusters, torch.Generator().manual_seed(0))
    cluster = torch.cdist(states, centres).argmin(dim=1)
    found = []
    for code in cluster.bincount().argsort(descending=True, stable=True).tolist():
        own = cluster == code
        if own.sum() >= NEIGHBOURS and foreign[own].sum() < SPLIT * due[own].sum():
            loadings = part.axes.axes @ (centres[code] - states.mean(dim=0))
            markers = part.axes.genes[loadings.topk(min(2, len(loadings))).indices].tolist()
            found.append(SplitCluster(share=float(own.float().mean()), markers=markers))
    return found
