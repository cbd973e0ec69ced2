"""Choose the bounded sample that a model is fitted on."""

import numpy as np


def covering_sample(groups: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Sorted positions of about `size` rows. Small groups are taken whole, and large ones share the rest equally."""
    if len(groups) <= size:
        return np.arange(len(groups))
    sizes = np.bincount(groups)
    ordered = np.sort(sizes)
    fair_shares = (size - (ordered.cumsum() - ordered)) // np.arange(len(ordered), 0, -1)
    cap = max(fair_shares[np.argmax(ordered > fair_shares)], 2)
    order = np.lexsort((rng.random(len(groups)), groups))
    place = np.arange(len(groups)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return np.sort(order[place < cap])
