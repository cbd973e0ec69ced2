"""A comparison in plain words: what was found, and what to do."""

from dataclasses import dataclass

import pandas as pd

from .._anndata.views import RAW
from .._core.messages import listed
from .._core.spelling import how_to_test
from .._metrics.permutation import LEVEL, BatchTest
from ._evidence import Evidence

CLEAR_LEAK = 0.3
LEAST_DETAIL = 0.6
MOST_TRANSFER_LOST = 0.05
LEAST_GAIN = 0.1
LEAK_SAMPLES = 50  # with fewer, a classifier's leak is mostly noise

_TESTING = {
    "nested": "Each batch holds one group, so the batches are the replicates. Our differential test takes them so.",
    "confounded": "Batch and biology are confounded, and no correction or test can mend that. Compare only groups that "
    "share batches, or run some samples again in another batch.",
}


@dataclass
class Verdict:
    best: str | None
    lines: list[str]  # a headline, and the sentences that follow it
    advice: list[str]


def _left(table: pd.DataFrame, shares: pd.DataFrame) -> pd.Series:
    """From 0 to 1, how much of the batch shows: its variance past chance, and with enough samples the two leaks."""
    excess = (shares["batch"] - shares["chance"]).clip(lower=0)
    left = (excess / excess[RAW]).clip(upper=1) if excess[RAW] else excess * float("nan")
    enough = table.loc[RAW, "n_samples"] >= LEAK_SAMPLES or not excess[RAW]
    return pd.concat([left, *([table["forest_leak"], table["neighbour_leak"]] if enough else [])], axis=1).mean(axis=1)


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


def _choice(table: pd.DataFrame, shares: pd.DataFrame, guess: float) -> tuple[str | None, str, list[str]]:
    """The best method, the headline's end, and what that method did."""
    raw, left = table.loc[RAW], _left(table, shares)
    slack = MOST_TRANSFER_LOST if raw["n_samples"] >= LEAK_SAMPLES else 1
    harmful = table["over_corrected"] | (table["detail"] < LEAST_DETAIL) | (table["transfer"] < raw["transfer"] - slack)
    if (helpful := left[~harmful & (left < left[RAW] - LEAST_GAIN)]).empty:
        return None, "no method tried reduces it much without harming the biology", []
    best = table.loc[name := helpful.idxmin()]
    lines = [f"After “{name}”, it explains {shares.loc[name, 'batch']:.1%}."]
    if seen := raw["n_samples"] >= LEAK_SAMPLES:
        lines[0] += (
            f" A random forest names the batch of {raw['batch_forest']:.0%} of samples before, and "
            f"{best['batch_forest']:.0%} after, where the best guess without the genes gets {guess:.0%}."
        )
    if pd.notna(best["detail"]):
        lines.append(
            f"The cost: among like samples, a gene's values before and after correlate at {best['detail']:.2f}."
        )
    some = best["batch_forest"] - guess > CLEAR_LEAK * (1 - guess) if seen else left[name] >= CLEAR_LEAK
    return name, f"“{name}” {'reduces it most, but some is left' if some else 'removes it best'}", lines


def verdict(table: pd.DataFrame, evidence: Evidence, design: str | None) -> Verdict:
    test, shares, strata = evidence.test, evidence.shares, evidence.biology.shape[1] > 1
    best, lines = None, [_finding(test, shares.loc[RAW], " among like samples" * strata)]
    if test.found:
        best, ending, outcome = _choice(table, shares, evidence.guess())
        lines = [f"There is a batch effect, and {ending}.", *lines, *outcome]
        advice = (
            f"Use the result of “{best}” for plots, clusters and models."
            if best
            else "Use none of these corrections. Protect the biology that differs between batches, and try again."
        )
    elif test.can_tell:
        lines.insert(0, "There is no clear batch effect.")
        advice = "Leave the data as it is. A small study can hide an effect, so still keep the batch in your models."
    else:
        why = (
            "Batch and biology are confounded, so this design can't"
            if test.arrangements == 1
            else "This design is too small to"
        )
        lines.insert(0, f"{why} tell whether the batches differ.")
        advice = "Don't read this as no effect. Keep the batch in your models, where the design allows it."
    if flagged := list(table.index[table["over_corrected"]]):
        lines.append(f"Over-correcting, as biology was lost or merged: {listed(flagged)}.")
    if not strata:
        lines.append("No labels were given, so a difference in what the batches hold counts as a batch effect here.")
    elif design in _TESTING:
        lines.append("Some groups share no batch, so what a correction removes may be biology.")
    return Verdict(best, lines, [advice, _TESTING.get(design or "", how_to_test())])
