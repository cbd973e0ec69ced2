"""The state's last step, where some cells have a label. Each label l is a Gaussian, which each batch b moves:

    state ~ sum_l share[b, l] N(centre[l] + move[b, l], covariance)

A label is right, or else drawn by lot. The chance of that is learnt, so labels that say nothing move nothing. A move
rests on the labels that its batch uses, so a batch may have finer labels than another, or none.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..._numerics.linalg import eye, matrix_power
from .. import settings
from .mixture import Mixture, posterior_moves
from .runs import Runs


@dataclass
class Guidance:
    whitening: Tensor  # takes the covariance to the identity
    colouring: Tensor  # and back, as far as the labels are trusted
    mixture: Mixture

    def move(self, states: Tensor, runs: Runs) -> Tensor:
        return self.mixture.move(states @ self.whitening, runs) @ self.colouring

    @classmethod
    def fit(cls, states: Tensor, labels: Tensor, runs: Runs, may_move: Tensor) -> "Guidance":
        """By EM. `labels` has a code for each cell, or -1, and `may_move` a flag for each batch."""
        said = one_hot(labels + 1)[:, 1:].float()
        said = said[:, said.any(dim=0)]
        is_labelled = labels >= 0
        by_lot = said @ (said.sum(dim=0) / said.sum())  # the chance of a cell's label, if it is a wrong one
        kernel = torch.lerp(torch.ones_like(eye(said.shape[1], said)), eye(said.shape[1], said), settings.LABEL_MOVE)
        members, wrong, moves = said, 0.2, said.new_zeros(len(may_move), said.shape[1], states.shape[1])
        for _ in range(settings.LABEL_ROUNDS):
            counts = runs.sums(members)
            aligned = states - runs.times(members, moves)
            centres = members.T @ aligned / (counts.sum(dim=0)[:, None] + 1e-6)
            rest = (aligned - members @ centres) * members.sum(dim=1, keepdim=True)
            covariance = rest.T @ rest / counts.sum() + 1e-3 * states.var() * eye(states.shape[1], states)
            whitening, colouring = (matrix_power(covariance, power) for power in (-0.5, 0.5))
            points = states @ whitening
            means = runs.cross(members, points) / (counts[..., None] + 1e-6)
            used = runs.sums(members * said)
            errors = (1 + 1 / (used + 1e-4)) / (counts + 1e-4)
            white = posterior_moves(means, errors, settings.LABEL_PRIOR * may_move, kernel)
            moves = white @ colouring
            centres = (counts[..., None] * (means - white)).sum(dim=0) / (counts.sum(dim=0)[:, None] + 1e-6)
            mixture = Mixture(centres, 1.0, white, log_shares=(counts + 1).log())
            chances = mixture.own_members(points, runs)
            stray = wrong * by_lot
            wrong = float((stray / (stray + (1 - wrong) * (chances * said).sum(dim=1) + 1e-30))[is_labelled].mean())
            wrong = max(wrong, settings.LEAST_WRONG)
            members = chances * ((1 - wrong) * said + (stray + ~is_labelled)[:, None]) + 1e-30
            members /= members.sum(dim=1, keepdim=True)
        trust = min(2 * (1 - wrong), 1) ** 2  # whole, while most labels are right
        return cls(whitening, trust * colouring, mixture)
