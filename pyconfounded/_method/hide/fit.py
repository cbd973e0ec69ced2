"""The steps of hiding's fit."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._data.sampling import FEWEST_ROWS, FIT_VALUES, covering_sample
from ..._model import Findings
from ..._numerics import blocks
from ..._numerics.normal import normal
from ..._numerics.pieces import by_blocks, by_columns
from ..absent import absent_genes
from ..basis import Basis
from ..bulk.model import BulkPart
from ..bulk.on_off import OnOff
from ..study import Part, Study
from .chance import Contrasts
from .hurdle import fit_hurdle, with_due_detections
from .model import Hider, Scope, row_tiles
from .networks import fit_adversary, fit_bends
from .rows import Reading, Seen
from .shape import fit_shape


def fit_hider(
    study: Study, part: Part, findings: list[Findings], types_differ: float, toward: Hider | None = None
) -> Hider | None:
    """Batches that the default can't link to others stay as it leaves them.

    New batches are hidden `toward` the first fit's target. Samples drawn from that are their reference.
    """
    combinations, batch = study.design.batch.unique(dim=0, return_inverse=True)
    places = combinations.T - (combinations.amin() if toward else 0)  # new batches of cells count from 1
    is_linked = torch.stack([key.linked[codes] for key, codes in zip(findings, places, strict=True)]).any(dim=0)
    is_linked |= bool(study.design.removed.shape[1]) and part.corrects
    is_needed = bool(is_linked.any())
    if study.skipped.all() or not (is_needed or study.options.keep_model):
        return None
    is_linked[batch.bincount().argmax()] |= not is_needed
    codes = torch.where(is_linked, is_linked.cumsum(0) - 1, -1)
    chosen = _fitted_rows(codes[batch], study)
    logs, seen, scope, moved = _read(study, part, chosen, combinations, codes, codes[batch][chosen])
    if toward is not None and toward.scope.bounds is not None and scope.bounds is not None:
        scope.bounds = scope.bounds.clamp(*toward.scope.bounds)  # the target was fitted to no other values
        logs.masked_fill_((logs < scope.bounds[0]) | (logs > scope.bounds[1]), torch.nan)
    mix = seen.batch.bincount().float()
    if study.reference is not None and (is_reference := combinations[is_linked, 0] == study.reference).any():
        mix *= is_reference
    if toward is not None:
        logs, seen = _with_drawn(logs, seen, toward, part.basis, study.generator)
        mix, scope.absent, moved = pad(mix * 0, (0, 1), value=1), pad(scope.absent, (0, 0, 0, 1)), 1
    # Hiding sets in as the default moves the values further than batches differ by chance.
    weight = min(moved * len(logs) / max(len(mix) - 1, 1), 1)
    hider = _fitted(logs, seen, scope, mix / mix.sum(), weight, types_differ, study.generator, is_drawn=bool(toward))
    if not (is_needed and (part.corrects or hider.bends or hider.adversary or toward)):
        scope.codes = codes * 0 - 1
    return hider


def _fitted(
    logs: Tensor,
    seen: Seen,
    scope: Scope,
    mix: Tensor,
    weight: float,
    types_differ: float,
    generator: torch.Generator,
    *,
    is_drawn: bool,
) -> Hider:
    """`mix` has the batches' shares of the target. Drawn genes are independent, so no adversary aims at them."""
    reading = Reading.fit(seen, (mix > 0).float()[seen.batch], types_differ=types_differ, generator=generator)
    rows = reading(seen)
    seed = int(torch.randint(2**31, (1,), generator=generator))
    contrasts = Contrasts.of(rows.batch, rows.given, mix, generator)
    hurdle = fit_hurdle(logs, rows, contrasts, redraws=scope.redraws, seed=seed)
    for linear in (hurdle.level, hurdle.detection):
        if linear is not None:
            linear.target = linear.own.lerp(linear.target, weight)
    hider = Hider(scope, reading, hurdle, losses=logs.new_zeros(0, 3))
    if len(mix) == 1:
        return hider

    tiles = row_tiles(logs)
    (residuals,) = by_blocks(lambda some: (hider.placed(logs[some], rows[some]).residuals,), tiles, logs)
    hider.bends = fit_bends(residuals, rows, mix, generator)
    if hider.bends is not None:
        weight = 1
        for some in tiles:
            residuals[some].add_(hider.bends(rows.state[some], rows[some])).masked_fill_(logs[some].isnan(), 0)
    if not is_drawn:
        hider.adversary, hider.losses = fit_adversary(residuals, rows, mix, generator)
    if hider.adversary is not None:
        weight = 1
        for some in tiles:
            residuals[some] += hider.adversary(residuals[some], rows[some])
    if hurdle.detection is not None:
        hurdle.detection = with_due_detections(hurdle.detection, residuals, logs, rows, weight)
    del residuals

    def scores(some: slice) -> tuple[Tensor]:
        scores, is_detected = hurdle.scores(logs[some], hider.placed(logs[some], rows[some]))
        return (scores.masked_fill_(~is_detected, torch.nan),)

    shape = fit_shape(by_blocks(scores, tiles, logs)[0], rows.batch, contrasts, hider.shape_reach)
    return replace(hider, shape=weight * shape)


def _with_drawn(
    logs: Tensor, seen: Seen, known: Hider, basis: Basis, generator: torch.Generator
) -> tuple[Tensor, Seen]:
    """With a last batch, which has a twin of each sample, drawn from the known target at the sample's state.

    Where the target doesn't follow the state, a twin takes its sample's place along the embedding's axes.
    """
    hurdle = known.hurdle
    batch = torch.randint(len(hurdle.level.target), (len(logs),), generator=generator).to(logs.device)
    placed = hurdle.placed(logs, known.reading(replace(seen, batch=batch)))
    axes = basis.axes.new_zeros(int(max(basis.genes.max(), known.scope.genes.max())) + 1, basis.axes.shape[1])
    axes = axes.index_copy_(0, basis.genes, basis.axes)[known.scope.genes]
    follows = hurdle.curve.sd > 1e-6
    if known.scope.bounds is not None:  # within one of its two states, a gene doesn't follow the axes
        follows &= known.scope.bounds.isinf().all(dim=0)
    span = torch.linalg.qr(torch.where(follows[:, None], axes / hurdle.curve.sd[:, None], 0)).Q
    own = placed.residuals @ span @ span.T * (1 - known.reading.say)
    noise = normal(generator, logs, *logs.shape) * (1 - own.square().mean(dim=0)).clamp_min(0.1).sqrt()
    twins = known.values(*hurdle.scores(logs, placed._replace(residuals=own + noise, beyond=placed.beyond * 0)))
    twins = torch.where(logs.isnan(), logs, twins)
    twice = torch.arange(len(logs), device=logs.device).repeat(2)
    return torch.cat([logs, twins]), Seen(
        design=seen.design[twice],
        batch=pad(seen.batch, (0, len(logs)), value=int(seen.batch.max()) + 1),
        log_library_size=seen.log_library_size[twice],
        keys=torch.cat([seen.keys, seen.keys + 1]),
        embedding=seen.embedding[twice],
        lag=torch.cat([seen.lag, seen.lag + (twins - logs).nan_to_num_() @ axes]),
    )


def _fitted_rows(batch: Tensor, study: Study) -> Tensor:
    """Sorted by batch. They are held densely, with all their genes, so they may be fewer than the default had."""
    among = np.flatnonzero(batch.cpu().numpy() >= 0)
    codes = batch.cpu().numpy()[among]
    size = max(FIT_VALUES // int((~study.skipped).sum()), FEWEST_ROWS)
    chosen = covering_sample(codes, size, np.random.default_rng(study.options.random_state))
    return torch.as_tensor(among[chosen[codes[chosen].argsort(kind="stable")]], device=batch.device)


def _read(
    study: Study, part: Part, chosen: Tensor, combinations: Tensor, codes: Tensor, batch: Tensor
) -> tuple[Tensor, Seen, Scope, float]:
    """The default's result for the chosen samples, as far as it may move. Last comes its share of the variance."""
    genes = (~study.skipped).nonzero()[:, 0]
    redraws = study.floor.at_zero and study.options.zeros != "keep"
    absent = torch.zeros(int(codes.amax()) + 1, len(genes), dtype=torch.bool, device=genes.device)
    scope = Scope(combinations, codes, genes, absent, floor=study.floor, redraws=redraws)

    def correct(some: slice) -> tuple[Tensor, ...]:
        samples = study.read(chosen[some]).dense()
        corrected = part(samples, samples.logs, genes=True)
        seen = Seen.of(samples, corrected, part.basis, batch[some])
        change = (corrected.logs - samples.logs).square_().nansum(dim=1)
        return scope(corrected.logs, seen.batch), change, seen.log_library_size, seen.keys, seen.embedding, seen.lag

    logs, change, *columns = by_blocks(correct, blocks.row_blocks((len(chosen), len(study.skipped))), chosen)
    (squares,) = by_columns(lambda strip, _: ((strip - strip.nanmean(dim=0)).square_().nansum(dim=0),), logs)
    if redraws:
        scope.absent = absent_genes(logs, batch, study.floor)
        logs.masked_fill_(scope.absent[batch], torch.nan)
    if isinstance(part, BulkPart):
        scope.bounds = _common_states(logs, batch)
        logs.masked_fill_((logs < scope.bounds[0]) | (logs > scope.bounds[1]), torch.nan)
    return logs, Seen(study.design[chosen], batch, *columns), scope, float(change.sum() / (squares.sum() + 1e-30))


def _common_states(logs: Tensor, batch: Tensor) -> Tensor:
    """The bounds of each gene's commoner state. Evening out the states of a Y gene would turn men into women."""

    def measure(strip: Tensor, _: slice) -> tuple[Tensor, ...]:
        entries = OnOff.measure(strip.nan_to_num(), (~strip.isnan()).float(), batch)
        return *entries, (strip - entries[0]).sign().nansum(dim=0) > 0

    *entries, is_mostly_on = by_columns(measure, logs)
    states = OnOff(*entries)
    has_two = states.chance() > 0
    return torch.stack(
        [
            states.threshold.masked_fill(~(has_two & is_mostly_on), -torch.inf),
            states.threshold.masked_fill(~has_two | is_mostly_on, torch.inf),
        ]
    )
