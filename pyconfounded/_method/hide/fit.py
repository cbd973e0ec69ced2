"""The steps of hiding's fit."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..._data.sampling import FEWEST_ROWS, FIT_VALUES, covering_sample
from ..._model import Findings
from ..._numerics import blocks
from ..._numerics.pieces import by_blocks, by_columns
from ..absent import absent_genes
from ..bulk.model import BulkPart
from ..bulk.on_off import OnOff
from ..study import Part, Study
from .chance import Contrasts
from .hurdle import fit_hurdle, with_due_detections
from .model import Hider, Scope, row_tiles
from .networks import fit_adversary, fit_bends
from .rows import Reading, Seen
from .shape import fit_shape


def fit_hider(study: Study, part: Part, findings: list[Findings], types_differ: float) -> Hider | None:
    """None if there is nothing to hide. Batches that the default can't link to others stay as it leaves them."""
    combinations, batch = study.design.batch.unique(dim=0, return_inverse=True)
    is_linked = torch.stack([key.linked[codes] for key, codes in zip(findings, combinations.T, strict=True)]).any(dim=0)
    has_removed = bool(study.design.removed.shape[1]) and part.corrects
    is_linked |= has_removed
    if not is_linked.any() or study.skipped.all():
        return None
    codes = torch.where(is_linked, is_linked.cumsum(0) - 1, -1)
    chosen = _fitted_rows(codes[batch], study)
    logs, seen, scope, moved = _read(study, part, chosen, combinations, codes, codes[batch][chosen])
    sizes = seen.batch.bincount()
    mix = sizes.float()
    if study.reference is not None and (is_reference := combinations[is_linked, 0] == study.reference).any():
        mix *= is_reference
    mix /= mix.sum()

    generator = study.generator
    reading = Reading.fit(seen, (mix > 0).float()[seen.batch], types_differ=types_differ, generator=generator)
    rows = reading(seen)
    seed = int(torch.randint(2**31, (1,), generator=generator))
    contrasts = Contrasts.of(rows.batch, rows.given, mix, generator)
    hurdle = fit_hurdle(logs, rows, contrasts, redraws=scope.redraws, seed=seed)
    # Hiding sets in as the default moves the values further than batches differ by chance.
    weight = min(moved * len(logs) / max(len(mix) - 1, 1), 1)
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
        for some in tiles:
            residuals[some].add_(hider.bends(rows.state[some], rows[some])).masked_fill_(logs[some].isnan(), 0)
    hider.adversary, hider.losses = fit_adversary(residuals, rows, mix, generator)
    if hider.bends is not None or hider.adversary is not None:
        weight = 1
    elif not part.corrects:
        return None
    if hider.adversary is not None:
        for some in tiles:
            residuals[some] += hider.adversary(residuals[some], rows[some])
    if hurdle.detection is not None:
        hurdle.detection = with_due_detections(hurdle.detection, residuals, logs, rows, weight)
    del residuals

    def scores(some: slice) -> tuple[Tensor]:
        scores, is_detected = hurdle.scores(logs[some], hider.placed(logs[some], rows[some]))
        return (scores.masked_fill_(~is_detected, torch.nan),)

    contrasts = Contrasts.of(rows.batch, rows.given, mix, generator)
    shape = fit_shape(by_blocks(scores, tiles, logs)[0], rows.batch, contrasts, hider.shape_reach)
    return replace(hider, shape=weight * shape)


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
