"""Variances that borrow from the other genes (Smyth 2004)."""

import math

import torch
from torch import Tensor


def moderated(variances: Tensor, dof: float) -> Tensor:
    """(d0 s0² + dof s²) / (d0 + dof), where the prior's d0 and s0² come from the moments of log s², as in limma."""
    logs, half = variances[variances > 0].double().log(), variances.new_tensor(dof / 2, dtype=torch.float64)
    if not len(logs):
        return torch.ones_like(variances)
    logs = logs.clamp_min(logs.median() - math.log(1e5))
    excess = (logs.var() - half.polygamma(1)).clamp_min(1e-4) if len(logs) > 1 else half * 0 + 1e-4
    prior = 0.5 + 1 / excess
    for _ in range(12):  # Newton's steps for trigamma(d0 / 2) = excess
        prior = prior + prior.polygamma(1) * (1 - prior.polygamma(1) / excess) / prior.polygamma(2)
    typical = (logs.mean() - half.digamma() + half.log() + prior.digamma() - prior.log()).exp()
    return ((prior * typical + half * variances) / (prior + half)).float()
