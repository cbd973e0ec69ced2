"""A comparison in plain words: what was found, and what to do."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from .._anndata.views import RAW
from .._metrics.permutation import LEVEL, BatchTest
from .._runtime.messages import listed
from .._runtime.spelling import arg, how_to_test, phrase
from ._evidence import Evidence

CLEAR_LEAK = 0.3
LEAST_DETAIL = 0.6
MOST_TRANSFER_LOST = 0.05
LEAST_GAIN = 0.1
TIE = 1.5  # over the root of the number of samples: about two standard errors of what is left of the batch
LEAK_SAMPLES = 50  # with fewer, a classifier's leak is mostly noise

_CONFOUNDED = (
    "Batch and biology are confounded, and no correction or test can mend that. Compare only groups that share "
    "batches, or run some samples again in another batch."
)


@dataclass
class Verdict:
    best: str | None
    judged: str | None  # the user's result, or else a leading one
    lines: list[str]  # a headline, and the sentences that follow it
    advice: list[str]


def _left(table: pd.DataFrame, shares: pd.DataFrame) -> pd.Series:
    """From 0 to 1, how much of the batch shows: its variance past chance, any drift, and the two leaks."""
    excess = (shares["batch"] - shares["chance"]).clip(lower=0) + shares.get("drift", 0) * (1 - shares["batch"])
    left = (excess / excess[RAW]).clip(upper=1) if excess[RAW] else excess * float("nan")
    enough = table.loc[RAW, "n_samples"] >= LEAK_SAMPLES or not excess[RAW]
    leaks = [table["forest_leak"], table["neighbour_leak"]] if enough else []
    return pd.concat([left, *leaks], axis=1).mean(axis=1)


def _finding(test: BatchTest, share: pd.Series, within: str) -> str:
    size = f"The batch explains {share['batch']:.1%} of the variance, where chance gives {share['chance']:.1%}"
    if test.arrangements == 1:
        return f"Shuffling the batch{within} changes nothing, so there is no test."
    result = f"p = {test.p_value:.2g}, from {test.arrangements:,} shuffles of the batch{within}"
    least = test.p_value * test.arrangements < 1.5
    if test.can_tell:
        return f"{size} ({result}{', and none was as extreme' if least else ''})."
    text = f"{size} ({result}). With so few, p can't fall to {LEVEL}, however large the effect."
    return text + " The real batches differ more than any other split does, which suggests one." * least


def _is_harmful(table: pd.DataFrame) -> pd.Series:
    raw = table.loc[RAW]
    slack = MOST_TRANSFER_LOST if raw["n_samples"] >= LEAK_SAMPLES else 1
    return table["over_corrected"] | (table["detail"] < LEAST_DETAIL) | (table["transfer"] < raw["transfer"] - slack)


def _quoted(names: Sequence[str]) -> str:
    *first, last = (f"“{name}”" for name in names)
    return f"{', '.join(first)} and {last}" if first else last


def _outcome(table: pd.DataFrame, evidence: Evidence, name: str) -> tuple[str, list[str]]:
    """What a sound method did: in a few words, and in figures."""
    raw, own, guess = table.loc[RAW], table.loc[name], evidence.guess()
    lines = [f"After “{name}”, it explains {evidence.shares.loc[name, 'batch']:.1%}."]
    some = _left(table, evidence.shares)[name] >= CLEAR_LEAK
    if raw["n_samples"] >= LEAK_SAMPLES:
        some = own["forest_leak"] >= CLEAR_LEAK and own["batch_forest"] > guess
        lines[0] += (
            f" A random forest names the batch of {raw['batch_forest']:.0%} of the {evidence.units} before, and "
            f"{own['batch_forest']:.0%} after, where the best guess without the genes gets {guess:.0%}."
        )
        if not some and own["forest_leak"] >= CLEAR_LEAK:
            lines[0] += (
                " Under that guess, the batches agree more closely than chance gives, which keeps the leak high."
            )
    if pd.notna(own["detail"]):
        lines.append(f"Inside each batch and group, a gene's values before and after correlate at {own['detail']:.2f}.")
    return "reduces it, but some is left" if some else "removes it", lines


def _ranking(leaders: list[str], *, rivals: int, left_out: list[str]) -> tuple[str | None, list[str]]:
    """A best method is named only if it leads beyond noise, and all its rivals ran."""
    if left_out:
        return None, [f"No method is called best, as {_quoted(left_out)} couldn't run. The warnings say why."]
    if len(leaders) > 1:
        return None, [f"{_quoted(leaders)} tie: they differ by no more than noise."]
    if leaders and rivals:
        return leaders[0], [f"Of the methods compared, “{leaders[0]}” leaves least of the batch without harm."]
    return None, []


def _effect(
    table: pd.DataFrame, evidence: Evidence, own: str | None, left_out: list[str], dissolved: dict[str, list[str]]
) -> Verdict:
    """`own` is the user's result."""
    left, is_harmful = _left(table, evidence.shares), _is_harmful(table)
    is_harmful |= is_harmful.index.isin(dissolved)
    helpful = left[~is_harmful & (left < left[RAW] - LEAST_GAIN)]
    leaders = sorted(helpful.index[helpful <= helpful.min() + TIE / table.loc[RAW, "n_samples"] ** 0.5])
    best, ranking = _ranking(leaders, rivals=len(table) - 2, left_out=left_out)
    judged = own or next(iter(leaders), None)
    call = phrase("pc.pp.confounded", cli="`confounded correct`", r="confounded()")
    if judged in helpful.index:
        words, figures = _outcome(table, evidence, str(judged))
        ending = f"{'your result ' * (own is not None)}“{judged}” {words}"
        advice = f"Use “{judged}” for plots and clusters, and for models of anything that wasn't protected."
        if own is None and len(leaders) > 1:
            ending, figures = f"{_quoted(leaders)} reduce it equally", []
            advice = advice.replace(f"“{judged}”", "either")
        if own is None:
            advice += f" This report stored no result: {call} makes ours."
        hiding = [f"If a classifier must not learn the batch, correct with {arg('hide')}."] * ("is left" in words)
        return Verdict(best, judged, [f"There is a batch effect, and {ending}.", *figures, *ranking], [advice, *hiding])
    if own is None:
        ending, advice = "no method tried reduces it much without harming the biology", _too_much(evidence)
    elif left[own] < left[RAW] - LEAST_GAIN:
        ending, advice = f"your result “{own}” harms the biology", _too_much(evidence)
        if (lost := table.loc[RAW, "transfer"] - table.loc[own, "transfer"]) > MOST_TRANSFER_LOST:
            ranking.insert(0, f"After it, the other batches give {lost:.0%} fewer of the {evidence.units} their label.")
    else:
        ending, advice = f"your result “{own}” hardly reduces it", _too_little(evidence)
    return Verdict(best, judged, [f"There is a batch effect, and {ending}.", advice, *ranking], [advice])


def _too_much(evidence: Evidence) -> str:
    gentler = f", or give {arg('labels')} for some cells, or a lower {arg('strength')}" * evidence.is_cells
    return f"Correct again, and name the biology that differs between batches in {arg('protect')}{gentler}."


def _too_little(evidence: Evidence) -> str:
    if evidence.is_cells:
        return f"If the batches should mix, raise {arg('strength')}, or give {arg('labels')} for some cells."
    return (
        f"If the batches hold the same mix of samples, give {arg('composition', 'same')}. If the rows are cells, give "
        f"{arg('kind', 'cells')}."
    )


def _no_effect(test: BatchTest, own: str | None) -> Verdict:
    if test.can_tell:
        advice = "Leave the data as it is. A small study can hide an effect, so still name the batch in your tests."
        return Verdict(None, own, ["There is no clear batch effect."], [advice])
    why = (
        "Batch and biology are confounded, so this design can't"
        if test.arrangements == 1
        else "This design is too small to"
    )
    advice = "Don't read this as no effect. Name the batch in your tests, where the design allows it."
    return Verdict(None, own, [f"{why} tell whether the batches differ."], [advice])


def verdict(
    table: pd.DataFrame,
    evidence: Evidence,
    design: str | None,
    *,
    own: str | None,
    left_out: list[str],
) -> Verdict:
    """`own` is the user's result. Every method's cell types are held to the same test."""
    test, has_strata = evidence.test, evidence.biology.shape[1] > 1
    judged = [name for name in table.index[1:] if evidence.of_types or (evidence.is_cells and name == own)]
    types = {name: evidence.types(name) for name in judged}
    dissolved = {name: merged for name in types if (merged := list(types[name].query("is_dissolved").index))}
    split = list(types[own].index[types[own]["is_split"]]) if own in types else []
    found = _effect(table, evidence, own, left_out, dissolved) if test.found else _no_effect(test, own)
    within = f" among {evidence.units} of one group" * has_strata
    if evidence.subject_key is not None:
        within += f", with the repeats of each {evidence.subject_key!r} taken as one"
    lines = found.lines
    lines.insert(1, _finding(test, evidence.shares.loc[RAW], within))
    for name, merged in dissolved.items():
        lines.insert(
            1 if name == own else len(lines), f"In “{name}”, these are merged with other cells: {listed(merged)}."
        )
    if "drift" in evidence.shares and own is not None:
        before, after = evidence.shares.loc[[RAW, own], "drift"]
        lines.append(
            f"Inside batches, drift explains {before:.1%} of the variance before, and {after:.1%} after “{own}”."
        )
    if split:
        lines.append(f"In “{own}”, these are still split by batch: {listed(split)}.")
        if len(split) > len(types[own]) / 2 and _too_little(evidence) not in lines:
            lines.append(_too_little(evidence))
        found.advice += [_too_little(evidence)] * (_too_little(evidence) not in found.advice)
    if flagged := sorted(table.index[table["over_corrected"]]):
        lines.append(f"Over-correcting, as biology was lost or merged: {listed(flagged)}.")
    if not has_strata:
        lines.append("No labels were given, so a difference in what the batches hold counts as a batch effect here.")
    elif design in ("confounded", "nested"):
        lines.append("Some groups share no batch, so what a correction removes may be biology.")
    found.advice.append(_CONFOUNDED if design == "confounded" else how_to_test())
    return found
