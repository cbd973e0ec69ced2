"""Tests of a negative binomial model for each gene, which PyDESeq2 fits."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats

from .linear import Tests

FEWEST_READS = 10  # in all samples together


def count_tests(counts: np.ndarray, design: np.ndarray) -> Tests:
    """Of the design's last column. The design has full rank.

    A dispersion is an estimate, so the Wald statistic is read against a t distribution, as in the moderated test.
    Against the normal, small studies give too many hits.
    """
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    found = np.full((3, counts.shape[1]), np.nan)
    tested = (counts.sum(axis=0) >= FEWEST_READS) & ((counts > 0).sum(axis=0) >= 2)
    if tested.sum() < 2:
        return Tests(*found)
    counts = counts[:, tested].round().astype(np.int64)
    columns = pd.DataFrame(design).rename(index=str, columns=str)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        data = DeseqDataSet(
            counts=pd.DataFrame(counts).rename(index=str, columns=str),
            metadata=columns,
            design=columns,
            size_factors_fit_type="poscounts",
            refit_cooks=False,
            n_cpus=1,
            quiet=True,
        )
        data.deseq2()
        result = DeseqStats(
            data, np.eye(design.shape[1])[-1], cooks_filter=False, independent_filter=False, n_cpus=1, quiet=True
        )
        result.summary()
    change, statistic = result.results_df[["log2FoldChange", "stat"]].to_numpy().T
    dof = len(design) - design.shape[1] + 2 / data.uns["prior_disp_var"] + 1
    found[:, tested] = change, statistic, 2 * stats.t.sf(np.abs(statistic), dof)
    return Tests(*found)
