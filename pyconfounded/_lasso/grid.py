"""Stochastic gradient descent on many L1 logistic regressions at once: one per penalty and learning rate."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

MINIBATCH = 16
PATIENCE = 5


def descend(
    values: Tensor,
    labels: Tensor,
    weights: Tensor,
    penalties: Tensor,
    rates: Tensor,
    *,
    epochs: int,
    tol: float,
    seed: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """The models' intercepts and coefficients, and whether each converged.

    A minibatch's gradients are summed, so that a rate means what it does per sample. The penalty is the cumulative one
    of Tsuruoka, Tsujii and Ananiadou (2009). A model stops after five epochs without a gain of `tol`.
    """
    (count, width), generator = values.shape, torch.Generator().manual_seed(seed)
    final = values.new_zeros(len(rates), width + 1)
    converged = torch.zeros_like(rates, dtype=torch.bool)
    active = torch.arange(len(rates), device=values.device)
    slopes, paid, intercepts = (
        values.new_zeros(len(rates), width),
        values.new_zeros(len(rates), width),
        final[:, :1] * 0,
    )
    best, stale, seen = torch.full_like(rates, torch.inf), torch.zeros_like(rates), 0
    for _ in range(epochs):
        rate, penalty, loss = rates[active, None], penalties[active, None], torch.zeros_like(best)
        for rows in torch.randperm(count, generator=generator).to(values.device).split(MINIBATCH):
            part, truth = values[rows], labels[rows]
            logits = torch.addmm(intercepts, slopes, part.T)
            loss += binary_cross_entropy_with_logits(logits, truth.expand_as(logits), reduction="none").sum(1)
            steps = (truth - logits.sigmoid()) * weights[rows] * rate
            slopes.addmm_(steps, part)
            intercepts += steps.sum(1, keepdim=True)
            seen += len(rows)
            due = rate * penalty * seen
            shrink = slopes.clamp(paid - due, paid + due)
            slopes -= shrink
            paid -= shrink
        loss = loss / count + penalty[:, 0] * slopes.abs().sum(1)
        stale, best = torch.where(loss > best - tol, stale + 1, 0), torch.minimum(best, loss)
        final[active], converged[active] = torch.cat([intercepts, slopes], 1), stale >= PATIENCE
        if (done := stale >= PATIENCE).all():
            break
        if done.any():
            active, slopes, paid, intercepts, best, stale = (
                state[~done] for state in (active, slopes, paid, intercepts, best, stale)
            )
    return final[:, 0], final[:, 1:], converged
