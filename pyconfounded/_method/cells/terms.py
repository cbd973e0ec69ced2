"""From the cells to the genes' terms: the work on each block of cells, and the fit from its sums."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..._data.floors import Floor
from ..._data.profile import LARGEST_LOG
from ..._design.coding import DesignMatrix
from ..._numerics.layout import Stored
from ..._numerics.linalg import eye
from .. import settings
from ..study import Samples, Study
from ..target import Target
from .clusters import k_means
from .evidence import Evidence
from .genes import GeneFit
from .model import CellPart
from .sums import Sums

SUM_VALUES = 2**27  # bounds batches x clusters x genes


def gene_clusters(part: CellPart, states: Tensor, genes: int, generator: torch.Generator) -> Tensor:
    most = max(SUM_VALUES // (len(part.combinations) * genes), 4)
    return k_means(states, min(len(part.aligner.mixture.centres), settings.GENE_CLUSTERS, most), generator)


def usual_molecule(cells: Samples, genes: Tensor, floor: Floor) -> float | None:
    """A typical cell's least value, on the linear scale. Values without a floor have none."""
    if not floor.at_zero:
        return None
    layout, logs = cells.layout.stored(cells.logs)
    logs = logs.nan_to_num() * (layout.among(genes).gene < len(genes))
    return float(layout.least_positive(logs).median().expm1().nan_to_num(posinf=1))


def wild_total(cells: Samples) -> float:
    """That from which a cell is taken to hold a wrong value, on the linear scale."""
    totals = cells.layout.row_sums(cells.logs.clamp(0, LARGEST_LOG).expm1())
    return settings.WILD_TOTAL * float(totals.quantile(0.9)) + 1e-30


def standardising(origin: Tensor, unit: float) -> Tensor:
    return torch.cat([eye(len(origin), origin), -origin[None]]) / unit


@dataclass
class Summing:
    genes: Tensor
    into: Tensor  # an affine map from the state to the features that genes may follow, with the bias last
    molecule: float | None  # the usual one, for values with a floor
    wild_total: float
    part: CellPart | None = None  # places the cells

    def __call__(self, samples: Samples) -> Sums:
        assert self.part is not None
        batch = self.part.batch_of(samples.design)
        layout, logs = self.part.stored(samples, batch)
        states = self.part.place(logs, layout, samples.design, batch).state
        return self.of(logs, layout, samples.design, batch, states, self.part.gene_members(states))

    def of(
        self, logs: Tensor, layout: Stored, design: DesignMatrix, batch: Tensor, states: Tensor, members: Tensor
    ) -> Sums:
        features = torch.cat(
            [torch.addmm(self.into[-1], states, self.into[:-1]), design.covariates, design.removed], dim=1
        )
        own = layout.among(self.genes)
        values = logs.clone() if self.molecule is None else logs.clamp_min(0).expm1_()
        values.masked_fill_(own.gene == len(self.genes), 0)
        layout = own.without_others()
        return Sums.of(
            values, layout, members, design.indicators, features, batch, molecule=self.molecule, wild=self.wild_total
        )


def with_terms(
    part: CellPart,
    sums: Sums,
    kinds: list[Tensor],
    study: Study,
    evidence: Evidence,
    sizes: Tensor,
    target: Target,
    stratum: Tensor,
) -> CellPart:
    """`sizes` are the batches' in the fit of the state."""
    share = float(sizes @ evidence.share / (sizes @ evidence.target.moves.float() + 1e-9))
    fit = GeneFit(
        sums=sums,
        target=target,
        strata=[(stratum == code).nonzero()[:, 0] for code in stratum.unique()],
        factors=evidence.factors,
        is_reference=part.combinations[:, 0] == (-1 if part.reference is None else part.reference),
        belief=share / (share + settings.FAINT_SHARE),
        strength=evidence.strength,
        removed_columns=study.design.removed.shape[1],
    )
    columns = torch.arange(len(sums.values), device=sizes.device).split([len(kind) for kind in kinds])
    pairs = zip(kinds, columns, strict=True)
    if not sums.has_molecules:
        return replace(part, terms=[fit.shifts(*pair) for pair in pairs])
    return replace(part, terms=[fit.rates(*pair, keeps_totals=study.keeps_totals) for pair in pairs])
