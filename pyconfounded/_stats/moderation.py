"""Variances that borrow from the other genes (Smyth 2004). With the prior's degrees of freedom d0 and variance s0²,

moderated = (d0 s0² + d s²) / (d0 + d)
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special
from torch import Tensor

LEAST_EXCESS = 1e-8  # of the variance of log s² over what chance gives; under it, all genes share one variance


@dataclass
class VariancePrior:
    dof: float
    variance: float

    @classmethod
    def fit(cls, variances: np.ndarray, dof: Any) -> "VariancePrior":
        """From the moments of log s², as in limma."""
        if len(variances) < 2:
            return cls(0.0, 1.0)
        variances = np.maximum(variances, 1e-5 * (np.median(variances) or 1))
        logs = np.log(variances) - special.digamma(dof / 2) + np.log(dof / 2)
        excess = logs.var(ddof=1) - np.mean(special.polygamma(1, dof / 2))
        if excess <= LEAST_EXCESS:
            return cls(2 / LEAST_EXCESS, float(variances.mean()))
        half = optimize.brentq(lambda half: special.polygamma(1, half) - excess, 1e-4, 1e9, xtol=1e-12)
        return cls(2 * half, float(np.exp(logs.mean() + special.digamma(half) - np.log(half))))

    def __call__(self, variances: Any, dof: Any) -> Any:
        return (self.dof * self.variance + dof * variances) / (self.dof + dof)


def moderated(variances: Tensor, dof: float) -> Tensor:
    varied = variances[variances > 1e-10 * variances.max()]  # the others are rounding
    if not len(varied):
        return variances * 0 + 1
    return VariancePrior.fit(varied.double().cpu().numpy(), dof)(variances.double(), dof).float()
