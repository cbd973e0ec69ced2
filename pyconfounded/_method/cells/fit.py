"""The steps of the cell model's fit."""

from dataclasses import replace
from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._design.coding import DesignMatrix
from ..._model import Findings
from ..._numerics.linalg import eye
from ..._numerics.pieces import by_blocks
from ..._numerics.threads import each
from .. import settings
from ..basis import Basis
from ..study import Study
from ..target import Target
from .evidence import Evidence, linked_target
from .findings import coverage, findings_of
from .model import CellPart, MainKind, state_logs
from .projection import Projection
from .runs import Runs
from .state import Aligner, Placed
from .sums import Sums
from .terms import Summing, gene_clusters, standardising, usual_molecule, wild_total, with_terms

STATE_VALUES = 2**25  # past this, the state comes from the most variable genes alone
FEWEST_STATE_GENES = 2000


def fit_cells(study: Study) -> tuple[CellPart, list[Findings]]:
    combinations, batch = study.design.batch.unique(dim=0, return_inverse=True)
    batch, order = batch.sort(stable=True)
    runs = Runs(batch)
    design = study.design[order]
    is_reference = combinations[:, 0] == (-1 if study.reference is None else study.reference)

    main_kind = _main_kind(study)
    projection = _projection(study, order, runs, main_kind)
    evidence = Evidence.of(projection, runs, strength=study.options.odds, is_reference=is_reference)
    axes, points, shift = projection.embedded(evidence.technical, runs)
    del projection
    aligner = Aligner.fit(points, design, runs, evidence, shift=shift, generator=study.generator)
    aligner = aligner.guided(points, design, runs, study.labels[order], ~is_reference)
    placed = aligner(points, design, runs)

    own, others = coverage(placed.members, runs, evidence.target)
    part = CellPart(
        levels=study.levels,
        combinations=combinations,
        reference=study.reference,
        tile=runs.tile,
        axes=axes,
        main_kind=main_kind,
        aligner=aligner,
        cover=(others / (settings.COVERED * own).clamp_min(1e-9)).clamp_max(1),
        into=_into(placed.state, axes, study),
    )
    absent = torch.zeros_like(study.skipped)
    if study.options.fits_genes and (evidence.target.moves.any() or design.removed.shape[1]):
        stratum = _strata(design, runs)
        target = linked_target(evidence.technical_odds * (stratum[:, None] == stratum), runs.sizes, is_reference)
        part, absent = _with_gene_terms(part, study, placed, runs, evidence, target, stratum)
    return part, [replace(key, absent=absent) for key in findings_of(part, placed, runs, evidence, order)]


def kinds_of(study: Study) -> list[Tensor]:
    """The genes of each kind of feature that are corrected, the commonest kind first."""
    genes = (~study.skipped).nonzero()[:, 0]
    if study.options.feature_kinds is None:
        return [genes]
    kinds = genes.new_tensor(study.options.feature_kinds)[genes]
    return sorted((genes[kinds == kind] for kind in kinds.unique()), key=len, reverse=True)


def _main_kind(study: Study) -> MainKind | None:
    kinds = kinds_of(study)
    if len(kinds) < 2 or not study.floor.at_zero:
        return None
    logs = study.read(study.row_blocks()[0]).dense().logs[:, kinds[0]]
    return MainKind(
        torch.zeros_like(study.skipped).index_fill_(0, kinds[0], True),
        total=float(logs.clamp_min(0).expm1().nansum(dim=1).median()),
    )


def _projection(study: Study, order: Tensor, runs: Runs, main_kind: MainKind | None) -> Projection:
    if study.options.use_rep is not None or study.skipped.all():
        genes = torch.arange(len(study.skipped), device=order.device)
    else:
        genes = kinds_of(study)[0] if study.embedding_genes is None else study.embedding_genes.nonzero()[:, 0]
    most = max(STATE_VALUES // len(order), FEWEST_STATE_GENES)
    if len(genes) > most:
        genes = genes[_variances(study, genes).topk(most).indices.sort().values]

    def read(rows: slice) -> tuple[Tensor]:
        samples = study.read(order[rows])
        return (samples.layout.chosen(state_logs(samples.logs, samples.layout, main_kind), genes),)

    (logs,) = by_blocks(read, study.cheap_blocks, order)
    logs = logs.contiguous()
    return Projection.of(logs, genes, runs, study)


def _variances(study: Study, genes: Tensor) -> Tensor:
    def moments(rows: slice) -> Tensor:
        samples = study.read(rows)
        layout, logs = samples.layout.stored(samples.logs)
        known, ones = logs.nan_to_num(), logs.new_ones(len(layout), 1)
        missing, total, squares = (
            layout.cross(part, ones)[:, 0] for part in (logs.isnan().float(), known, known * known)
        )
        return torch.stack([len(layout) - missing, total, squares]).double()

    count, total, squares = reduce(torch.add, each(moments, study.cheap_blocks, genes.device))[:, genes]
    return (squares / count - (total / count).square()).nan_to_num()


def _into(states: Tensor, axes: Basis, study: Study) -> Tensor:
    """An embedding's own units; or the leading dimensions.

    Of those, the ones that are hardly larger than the last fade, as chance put them before the cut.
    """
    into = eye(states.shape[1] + 1, states)[:, :-1]
    if study.options.use_rep:
        return into / axes.axes.diag()
    variances = states.var(dim=0) + 1e-30
    fading = (1 - (0.98 * variances.amin() / variances).pow(settings.FADE)).sqrt()
    return (into * fading)[:, : study.options.n_comps]


def _strata(design: DesignMatrix, runs: Runs) -> Tensor:
    """A code for each batch, which those share that lie wholly in the same protected groups."""
    shares = runs.means(design.groups)
    is_nested = ((shares == 0) | (shares == 1)).all(dim=0)
    return pad(shares[:, is_nested], (0, 1)).unique(dim=0, return_inverse=True)[1]


def _with_gene_terms(
    part: CellPart, study: Study, placed: Placed, runs: Runs, evidence: Evidence, target: Target, stratum: Tensor
) -> tuple[CellPart, Tensor]:
    """Also gives a mask of the genes that some batch lacks."""
    kinds = kinds_of(study)
    genes = torch.cat(kinds)
    absent = torch.zeros_like(study.skipped)
    if not len(genes):
        return part, absent
    part = replace(part, gene_centres=gene_clusters(part, placed.state, len(genes), study.generator))
    some = study.read(slice(None, None, len(study.row_blocks())))
    molecule = usual_molecule(some, genes, study.floor)
    into = standardising(placed.state.mean(dim=0), part.aligner.mixture.variance**0.5)
    summing = Summing(genes, into, molecule, wild_total(some), part)
    sums = Sums.total(study.stream(summing), len(part.combinations))
    absent[genes] = sums.absent().any(dim=0)
    return with_terms(part, sums, kinds, study, evidence, runs.sizes, target, stratum), absent
