"""Tell the user what a correction assumed, what it did, and what it left."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._data.description import Description
from .._data.sampling import Sample
from .._data.scale import Scale
from .._design.checks import kept_in_genes
from .._design.coding import Coding
from .._design.columns import is_continuous
from .._design.design import Design
from .._design.formula import is_formula
from .._matrix.values import Matrix
from .._model import Fit
from .._options.options import Options
from .._runtime.messages import listed, log, warn
from .._runtime.spelling import arg, how_to_test, missing_mark
from .data import Data

ASSUMPTIONS = {
    "same": "the batches hold the same mix of samples, so their whole difference is removed",
    "different": "only what the batches share can show an effect",
}


def _outcome(diagnostics: dict[str, Any]) -> str:
    names = listed(diagnostics["batches"]["key"].unique())
    moved = f"moved by {diagnostics['moved']:.1%} of their variance"
    if not diagnostics["batches"]["linked"].any() and not diagnostics["corrected"]:
        return f"Nothing was corrected, as this data can't tell an effect of {names} from biology."
    if not diagnostics["effect_found"]:
        return (
            f"Found no clear effect of {names}. That doesn't show that there is none: small batches can hide one. "
            f"The values {moved if diagnostics['corrected'] else 'are unchanged'}."
        )
    text = f"Corrected {names}. The values {moved}"
    text += f", {listed(diagnostics['most_moved'])} most." if len(diagnostics["most_moved"]) else "."
    if diagnostics["zeros_filled"] or diagnostics["values_zeroed"]:
        text += " {zeros_filled:.1%} of zeros were filled and {values_zeroed:.1%} of other values zeroed.".format(
            **diagnostics
        )
    split = diagnostics["split_clusters"]
    if split:
        text += (
            "\nThese clusters don't mix with other batches, so each is a batch's own cell type, or is still split: "
            f"{'; '.join(split[:5])}{f'; and {len(split) - 5} more' * (len(split) > 5)}. If they should mix, raise "
            f"{arg('strength')}."
        )
    return text


def _hiding(figures: dict[str, float]) -> str:
    if not figures["held_out_samples"]:
        return "There are too few samples to check how well the batch is hidden."
    return (
        "On {held_out_samples} samples that a second fit never saw, a random forest tells the batch with an AUC of "
        "{held_out_auc:.2f}, and {held_out_auc_default:.2f} without hiding; chance is {chance_auc}. "
        "Hiding moved the values by {hiding_cost:.1%} of their variance."
    ).format(**figures)


def _protected(term: str, design: Design) -> str:
    if is_formula(term):
        return f"the formula {term!r}"
    column = design.protect[term]
    return f"{term!r} as {'a continuous covariate' if is_continuous(column) else f'{column.nunique()} groups'}"


def announce(diagnostics: dict[str, Any], fit: Fit, design: Design, genes: list[str], sample: Sample) -> None:
    batches = diagnostics["batches"]
    removed = [*design.remove, *design.order]
    if len(batches) == design.batch.shape[1] and removed:
        outcome = (
            f"The values moved by {diagnostics['moved']:.1%} of their variance" if fit.corrects else "It shows none"
        )
        log.info(f"Removed the effect of {listed(removed)} from one batch. {outcome}.")
        return
    if len(batches) == design.batch.shape[1]:
        log.info("One batch needs no correction. The model is a reference for others to be mapped onto.")
        return
    lines = [f"Took {arg('composition', fit.composition)}, as {fit.reason}: {ASSUMPTIONS[fit.composition]}."]
    if design.protect.shape[1]:
        lines.append(f"Protected {', '.join(_protected(term, design) for term in design.terms)}.")
    if fit.findings[0].weights and (where := kept_in_genes(design)):
        lines.append(where)
    if design.order.shape[1]:
        lines.append(f"{'Removed' if fit.drifts else 'Found no'} drift along {listed(design.order)}.")
    lines.append(_outcome(diagnostics))
    if fit.hiding:
        lines.append(_hiding(fit.hiding))
    if fit.corrects:
        lines.append(
            f"What is taken for a batch effect is removed, biology too, unless it is protected. {how_to_test()}"
        )
    common = _common(fit.absent, sample)
    if fit.corrects and (rare := len(fit.absent) - len(common)):
        lines.append(f"{rare:,} rarer genes are absent from a whole batch, and stay zero there.")
    log.info("\n".join(lines))
    _warn_of_what_stays(replace(fit, absent=common), list(batches["batch"][~batches["linked"]]), genes)


def _common(genes: list[int], sample: Sample) -> list[int]:
    """Those that most samples of some batch detect. Any large study lacks a few of the others in a batch."""
    batch = sample.design.combined().codes
    sums = sp.csr_array((1 / np.bincount(batch)[batch], (batch, np.arange(len(batch))))) @ (sample.matrix[:, genes] > 0)
    return np.array(genes, int)[sp.csr_array(sums).toarray().max(axis=0) > 0.5].tolist()


def announce_description(description: Description, options: Options) -> None:
    log.info(description)
    if description.is_cells and options.use_rep is None and options.fits_genes and description.scale.floor is None:
        warn(
            "These cells were scaled, which hides their zeros, so the genes will still show the batch. Correct "
            "the log-normalised values, and scale the result."
        )


def announce_left_out(data: Data, fitted: np.ndarray, coding: Coding) -> None:
    if coding.blanks:
        names = [name for groups in coding.blanks.values() for name in groups]
        log.info(f"The samples of {listed(names)} are taken as blanks. They aren't fitted, and stay as they are.")
    rows = np.setdiff1d(np.flatnonzero(~coding.is_blank(data.design)), fitted)
    if not len(rows):
        return
    log.info(
        f"The fit leaves out {listed(data.names(rows))}, as each would settle a part of it alone. "
        "They are corrected as new samples are."
    )
    if len(far := rows[coding.is_far(data.design[rows])]):
        columns = coding.columns["protect"] + coding.columns["remove"]
        warn(f"In {listed(columns)}, {listed(data.names(far))} lie far from all other samples. Check their values.")


def announce_adapted(fit: Fit, names: list[str], genes: list[str]) -> None:
    outcome = "and moved them to the reference" if fit.corrects else "and found no effect to remove"
    log.info(f"Learnt the batches {listed(names)}, {outcome}.")
    if new := [f"{each.share:.0%} with {listed(genes[at] for at in each.markers)}" for each in fit.findings[0].split]:
        log.info(
            f"Some cells seem to be of a type that the reference lacks, so their support is low: {'; '.join(new)}."
        )
    _warn_of_what_stays(fit, np.array(names)[~fit.findings[0].linked.cpu().numpy()].tolist(), genes)


def _warn_of_what_stays(fit: Fit, left: list[str], genes: list[str]) -> None:
    if fit.corrects and fit.absent:
        warn(
            f"The genes {listed(genes[at] for at in fit.absent)} are zero throughout a batch, and present in others. "
            "There is nothing to correct from there, so those zeros stay, and still show the batch."
        )
    if left:
        warn(
            f"The batches {listed(left)} share too little with the others for batch and biology to be told "
            f"apart, so they stay as they are. If they hold the same mix of samples, give "
            f"{arg('composition', 'same')}, and name what must stay with {arg('protect')}."
        )


def warn_of_values(scale: Scale, matrix: Matrix, genes: list[str]) -> None:
    """Of values that are no measurements on the scale."""
    values = matrix.data if sp.issparse(matrix) else matrix
    low, high = scale.bounds or (-np.inf, np.inf)
    places = np.flatnonzero((values < low) | (values > high))
    if len(places):
        columns = matrix.indices[places] if sp.issparse(matrix) else places % matrix.shape[1]
        warn(
            f"The values {listed(f'{value:g}' for value in np.unique(values.flat[places]))}, in "
            f"{listed(genes[at] for at in np.unique(columns))}, lie far outside the others on the {scale.name} "
            "scale. They are left out of the fit, and stay as they are. "
            f"If they mark missing values, set them to {missing_mark()}."
        )
