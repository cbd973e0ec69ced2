"""How confounded a batch and a grouping are."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from natsort import natsorted
from scipy.stats.contingency import association

from .._design.checks import UNEVEN

_ADVICE = {
    "balanced": "The groups are spread about evenly over the batches, so batch and biology can be told apart. Tests "
    "lose little by having the batch in the model.",
    "uneven": "The groups are spread unevenly over the batches. A correction removes a part of their difference unless "
    "it is protected, and tests on protected, corrected values give too many hits. Test the raw values, with the batch "
    "in the model.",
    "nested": "Each batch holds one group. A correction removes the groups' difference unless it is protected. The "
    "batches are the replicates: test their means, or take the batch as a random effect.",
    "confounded": "Some groups share no batch with the others, so their difference can't be told from a batch effect. "
    "No correction or test can mend that. Compare only groups that share batches.",
}


@dataclass(frozen=True, eq=False, repr=False)
class DesignCheck:
    """What `tl.check_design` found. Print it for a summary.

    Attributes
    ----------
    table
        The number of samples of each batch and group.
    cramers_v
        From 0, for the same mix in every batch, to 1, where batch and group tell each other.
    information
        The share of information left for the worst-off comparison of groups, with the batch in the model.
    verdict
        `"balanced"`, `"uneven"`, `"nested"` or `"confounded"`.
    advice
        What that means for later tests.
    """

    table: pd.DataFrame
    cramers_v: float
    information: float
    verdict: str
    advice: str

    def __repr__(self) -> str:
        table = self.table.loc[natsorted(self.table.index), natsorted(self.table.columns)]
        return (
            f"{table.to_string(max_rows=40, max_cols=15)}\n\nThe design is {self.verdict}: Cramér's V is "
            f"{self.cramers_v:.2f}, and {self.information:.0%} of the information is left.\n{self.advice}"
        )


def check(table: pd.DataFrame) -> DesignCheck:
    counts = table.to_numpy()
    # The first canonical correlation of the two factors is the trivial one, of their intercepts.
    correlations = np.linalg.svd(counts / np.sqrt(np.outer(counts.sum(1), counts.sum(0))), compute_uv=False)
    information, strength = round(max(0.0, 1 - float(correlations[1]) ** 2), 9), float(association(counts))
    if information > 0:
        verdict = "uneven" if strength > UNEVEN or information < 0.75 else "balanced"
    else:
        replicated = ((counts > 0).sum(1) == 1).all() and ((counts > 0).sum(0) > 1).any()
        verdict = "nested" if replicated else "confounded"
    return DesignCheck(table, strength, information, verdict, _ADVICE[verdict])
