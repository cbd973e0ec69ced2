"""Variances that borrow from the other genes (Smyth 2004)."""

import math

import torch
from torch import Tensor


def moderated(variances: Tensor, dof: float) -> Tensor:
    """(d0 s0² + dof s²) / (d0 + dof), where the prior's d0 and s0² come from the moments of log s², as in limma."""
    logs = variances[variances > 1e-10 * variances.max()].double().log()  # the others are rounding
    if not len(logs):
        return torch.ones_like(variances)
    logs = logs.clamp_min(logs.median() - math.log(1e5))
    half_dof = logs.new_tensor(dof / 2)
    excess = (logs.var(correction=min(len(logs) - 1, 1)) - half_dof.polygamma(1)).clamp_min(1e-4)
    half_prior = 0.5 + 1 / excess
    for _ in range(12):  # Newton's steps for trigamma(d0 / 2) = excess
        trigamma = half_prior.polygamma(1)
        half_prior = half_prior + trigamma * (1 - trigamma / excess) / half_prior.polygamma(2)
    log_typical = logs.mean() - half_dof.digamma() + half_dof.log() + half_prior.digamma() - half_prior.log()
    return ((half_prior * log_typical.exp() + half_dof * variances) / (half_prior + half_dof)).float()
