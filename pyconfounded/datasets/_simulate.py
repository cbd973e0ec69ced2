"""Data with a known batch effect."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from .._runtime.messages import require


def simulate(
    n_samples: int = 600,
    n_genes: int = 300,
    *,
    n_batches: int = 2,
    n_types: int = 3,
    imbalance: float = 0.0,
    linear: float = 0.5,
    nonlinear: float = 0.0,
    scale: str = "log",
    random_state: int | None = 0,
) -> AnnData:
    """Simulate cell types, with continuous variation inside them, measured in several batches.

    Parameters
    ----------
    n_samples, n_genes, n_batches, n_types
        The sizes. Batches are equally large.
    imbalance
        From 0, where all batches have the same mix of types, to 1, where each holds one type alone.
    linear
        The standard deviation of each batch's shift of each gene, on the natural log scale. Its gain varies a fifth as
        much.
    nonlinear
        The same for an effect that depends on the sample's state, and for a bend in the gene's response.
    scale
        `"log"` for dense values, as from arrays, or `"counts"` for sparse counts with a depth per sample.
    random_state
        The seed.

    Returns
    -------
    The measured values in `X`, the same samples without a batch effect in `layers["truth"]`, and the obs columns
    `batch` and `label`.
    """
    require(scale, ("log", "counts"), "scale")
    if min(n_genes, n_batches, n_types) < 1 or n_samples < n_batches or not 0 <= imbalance <= 1:
        raise ValueError("Sizes must be positive, with a sample per batch at least, and `imbalance` from 0 to 1.")
    rng = np.random.default_rng(random_state)
    batch = rng.permutation(n_samples) % n_batches
    label = np.where(rng.random(n_samples) < imbalance, batch % n_types, rng.integers(n_types, size=n_samples))
    markers = rng.normal(0, 1.5, (n_types, n_genes)) * (rng.random((n_types, n_genes)) < 0.2)
    factors = rng.normal(size=(n_samples, 3))
    biology = markers[label] + factors @ rng.normal(0, 0.15, (3, n_genes)) + rng.normal(0, 0.4, (n_samples, n_genes))

    shift, gain, bend, reach = (rng.normal(size=(n_batches, n_genes))[batch] for _ in range(4))
    state = np.column_stack([factors[:, 0], np.eye(n_types)[label]])
    response = np.tanh((state * rng.normal(size=(n_batches, n_types + 1))[batch]).sum(1, keepdims=True))
    effect = linear * (shift + 0.2 * gain * biology) + nonlinear * (
        reach * response + 0.3 * bend * np.tanh(biology) ** 2
    )

    base = rng.normal(0, 1.2, n_genes)
    if scale == "log":
        truth, values = ((7 + base + biology + extra).astype(np.float32) for extra in (0, effect))
    else:
        rate, ratio = np.exp(base + biology - 0.5 + rng.normal(0, 0.3, (n_samples, 1))), np.exp(effect)
        # Thinning and topping up the true counts keeps each measured count tied to its true one.
        counts = rng.poisson(rate)
        measured = rng.binomial(counts, ratio.clip(max=1)) + rng.poisson(rate * (ratio - 1).clip(min=0))
        truth, values = (sp.csr_matrix(matrix.astype(np.int32)) for matrix in (counts, measured))
    obs = pd.DataFrame({"batch": batch, "label": label}).map(str).radd(["batch", "type"]).astype("category")
    var = pd.DataFrame(index=[f"gene{at}" for at in range(n_genes)])
    return AnnData(values, obs=obs.rename(index="sample{}".format), var=var, layers={"truth": truth})
