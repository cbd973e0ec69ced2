"""A comparison in plain words."""

import pandas as pd

from .._anndata.views import RAW

CLEAR_LEAK = 0.3
LEAST_DETAIL = 0.6
MOST_TRANSFER_LOST = 0.05
LEAST_GAIN = 0.1


def _leak(table: pd.DataFrame) -> pd.Series:
    """The mean of the two leaks or, where no label is in two batches, the batch accuracy's rise over chance."""
    excess = ((table["batch_forest"] - table["batch_chance"]) / (1 - table["batch_chance"])).clip(lower=0)
    return table[["forest_leak", "neighbour_leak"]].mean(axis=1).fillna(excess)


def verdict(table: pd.DataFrame, design: str | None) -> tuple[str | None, list[str]]:
    """The best method, if one helps, and a headline with the sentences that follow it."""
    raw, leak = table.loc[RAW], _leak(table)
    accuracy = (
        f"Before correction, a random forest names the batch of {raw['batch_forest']:.0%} of samples, "
        f"where always guessing the largest batch gets {raw['batch_chance']:.0%}."
    )
    caveats = {
        None: ["No labels were given, so a difference in the batches' composition counts as a batch effect here."],
        "nested": ["Each batch holds one biological group, so what a correction removes may be biology."],
        "confounded": ["Batch and biology are confounded in this design, so what a correction removes may be biology."],
    }.get(design, [])
    if not max(leak[RAW], raw["forest_leak"]) >= CLEAR_LEAK:
        return None, ["There is no clear batch effect. Leave the data as it is.", accuracy, *caveats]
    harmful = (table["detail"] < LEAST_DETAIL) | (table["transfer"] < raw["transfer"] - MOST_TRANSFER_LOST)
    helpful = leak[~harmful & (leak < leak[RAW] - LEAST_GAIN)]
    if helpful.empty:
        headline = "There is a batch effect, and no method tried reduces it much without harming the biology."
        return None, [headline, accuracy, *caveats]
    name = helpful.idxmin()
    best = table.loc[name]
    outcome = "removes it best" if leak[name] < CLEAR_LEAK else "reduces it most, but some is left"
    lines = [
        f"There is a batch effect, and “{name}” {outcome}.",
        f"{accuracy} After it, the forest names {best['batch_forest']:.0%}. The leak, from 0 for none to 1 for a "
        f"perfect tell, falls from {leak[RAW]:.2f} to {leak[name]:.2f}.",
    ]
    if pd.notna(best["detail"]):
        lines.append(
            f"The cost: among like samples, a gene's values before and after correlate at {best['detail']:.2f}."
        )
    if pd.notna(best["transfer"]):
        lines.append(
            f"Labels predicted from the other batches are right for {best['transfer']:.0%} of samples, "
            f"against {raw['transfer']:.0%} before."
        )
    return name, [*lines, *caveats]
