"""Values as tests and factors read them: log2, less each sample's size."""

from typing import NamedTuple

import numpy as np

FEWEST_READS = 10  # of a gene that is tested, in all samples together


class Log2(NamedTuple):
    values: np.ndarray  # samples x genes, with NaN for one that is missing
    sizes: np.ndarray | None = None  # samples x 1, which were subtracted; given if the variance follows the level

    @classmethod
    def of_counts(cls, counts: np.ndarray, factors: np.ndarray | None) -> "Log2":
        """A gene with too few reads is missing throughout."""
        sizes = log2_sizes(counts, factors)
        is_seen = (np.nansum(counts, axis=0) >= FEWEST_READS) & ((counts > 0).sum(axis=0) > 1)
        return cls(np.where(is_seen, np.log2(counts + 0.5) - sizes, np.nan), sizes)


def log2_sizes(values: np.ndarray, factors: np.ndarray | None) -> np.ndarray:
    """Samples x 1, centred. Without `factors`, a sample's size is its median ratio to the mean profile.

    That is over the higher half of the genes. Where even those have few reads, it is the ratio of their sums.
    """
    if factors is None:
        known = np.nan_to_num(values)
        profile = (known / known.sum(axis=1, keepdims=True).clip(1e-30)).mean(axis=0)
        factors = np.ones(len(values))
        for at, row in enumerate(values):
            is_known = (profile > 0) & (row >= 0)
            is_high = is_known & (profile >= np.median(profile[is_known]))
            own, due = row[is_high], profile[is_high]
            factors[at] = np.median(own / due) if np.median(own) >= FEWEST_READS else (own.sum() + 0.5) / due.sum()
    sizes = np.log2(factors)[:, None]
    return sizes - sizes.mean()
