"""A linear mixed model of each gene. With w the values' precision weights,

    y = X b + sum_k Z_k u_k + e        u_k ~ N(0, s² r_k)        e ~ N(0, s² r / w)

It is solved as one least squares, in which each random effect has a further row that says "zero". Each row is of a
class: the samples, or the levels of one key. The classes' ratios r come from all genes together, by REML. A gene's own
variance of what is tested is its MINQUE (Rao 1971), which is unbiased whatever that gene's ratios are, with
Satterthwaite's degrees of freedom. With one class, all this is ordinary least squares.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from .._numerics import blocks

RIDGE = 1e-10  # lets a gene with missing values leave some columns unknown
RATIOS = 1e-3, 1e3  # past these, a ratio changes no estimate
ROUNDS = 60  # of REML, at most
SETTLED = 1e-3  # degrees of freedom, that a round moves between the classes
POOLED_GENES = 20, 400  # the fewest and the most that give the ratios


class Solution(NamedTuple):
    """Each entry has a row per gene."""

    effects: np.ndarray  # x tested columns
    covariance: np.ndarray  # of those, over s²
    variance: np.ndarray  # s², as far as it bears on them
    dof: np.ndarray  # of that
    unknown: np.ndarray  # x classes: the share of their variance that nothing estimates
    squares: np.ndarray  # x classes: the weighted squared residuals
    free: np.ndarray  # x classes: their degrees of freedom
    fitted: np.ndarray  # x samples


@dataclass
class MixedModel:
    rows: np.ndarray  # (samples, then levels) x (fixed columns, then levels)
    classes: np.ndarray  # a code for each row, and 0 for the samples that are tested
    tested: slice  # of the columns
    ratios: np.ndarray

    @classmethod
    def of(cls, fixed: np.ndarray, tested: int, random: list[np.ndarray], is_outside: np.ndarray) -> "MixedModel":
        """The last `tested` columns of `fixed` are. Samples outside the tested groups have a variance of their own."""
        levels = [np.full(key.shape[1], 2 + at) for at, key in enumerate(random)]
        zeros = block_diag(np.zeros((0, fixed.shape[1])), np.eye(sum(map(len, levels))))
        rows = np.vstack([np.hstack([fixed, *random]), zeros.reshape(-1, zeros.shape[1])])
        columns = slice(fixed.shape[1] - tested, fixed.shape[1])
        return cls(rows, np.concatenate([is_outside * 1, *levels]), columns, np.ones(2 + len(random)))

    def with_ratios(self, values: np.ndarray, weights: np.ndarray) -> "MixedModel":
        """By Schall's steps, each of which matches the classes' squares to their degrees of freedom."""
        if not self.classes.any():
            return self
        most = np.clip(blocks.STREAM_VALUES // self.rows.size, *POOLED_GENES)
        some = slice(None, None, -(-len(values) // most))
        unit = np.where(np.arange(len(self.ratios)) < 2, 1, 1 / np.median(weights[some][weights[some] > 0]))
        model, free = replace(self, ratios=unit), 0.0
        for _ in range(ROUNDS):
            found = model.solve(values[some], weights[some])
            variance = found.squares.sum(axis=1) / found.free.sum(axis=1).clip(RIDGE) + 1e-300
            last, free = free, found.free.mean(axis=0)
            if np.abs(free - last).max() < SETTLED:
                break
            steps = ((found.squares / variance[:, None]).mean(axis=0) + 1e-6) / (free + 1e-6)
            model.ratios = unit * (model.ratios / unit * steps / steps[0]).clip(*RATIOS)
        return model

    def solve(self, values: np.ndarray, weights: np.ndarray) -> Solution:
        """Both are genes x samples. A missing value has no weight, and any finite number."""
        is_plain = (weights == 1).all(axis=1)
        plain, others = np.flatnonzero(is_plain), np.flatnonzero(~is_plain)
        parts = [self._solve(values, plain, weights[plain[:1]])] if len(plain) else []
        for block in blocks.row_blocks((len(others), self.rows.size)):
            parts.append(self._solve(values, others[block], weights[others[block]]))
        if len(parts) == 1:
            return parts[0]
        order = np.argsort(np.concatenate([plain, others]))
        return Solution(*(np.concatenate(entries)[order] for entries in zip(*parts, strict=True)))

    def _solve(self, values: np.ndarray, genes: np.ndarray, weights: np.ndarray) -> Solution:
        """`weights` has a row for each of the `genes`, or one for all."""
        samples = values.shape[1]
        levels = ((0, 0), (0, len(self.rows) - samples))
        weights = np.pad(weights, levels, constant_values=1) / self.ratios[self.classes]
        members = self.classes[:, None] == np.arange(len(self.ratios))
        grams = np.stack([(self.rows[own].T * weights[:, None, own]) @ self.rows[own] for own in members.T], axis=1)
        inverse = np.linalg.inv(grams.sum(axis=1) + RIDGE * np.eye(self.rows.shape[1]))

        def fit(own: np.ndarray) -> tuple[np.ndarray, ...]:
            sums = (weights[:, :samples] * own) @ self.rows[:samples]
            slopes = (sums.reshape(len(inverse), -1, sums.shape[1]) @ inverse.swapaxes(1, 2)).reshape(sums.shape)
            fitted = slopes @ self.rows.T
            squares = (weights * np.square(np.pad(own, levels) - fitted)) @ members
            return slopes[:, self.tested].copy(), squares, fitted[:, :samples].astype(np.float32)

        pieces = blocks.row_blocks((len(genes), len(self.rows))) if len(weights) == 1 else [slice(None)]
        effects, squares, fitted = map(np.concatenate, zip(*(fit(values[genes[own]]) for own in pieces), strict=True))
        shares = inverse[:, None] @ grams  # each class's part in each estimate
        spent = np.einsum("gaii->ga", shares)
        free = (weights > 0) @ members.astype(float) - spent
        information = np.einsum("gaij,gbji->gab", shares, shares) + (free - spent)[..., None] * np.eye(len(free.T))
        covariance = inverse[:, self.tested, self.tested]
        parts = shares[:, :, self.tested] @ inverse[:, None, :, self.tested]
        wanted = np.einsum("gij,gaji->ga", np.linalg.inv(covariance), parts) / len(covariance.T)
        mix = _solved(information, wanted)
        terms = mix * squares
        # The estimate is a difference, so chance can make it negative. A tenth of what is subtracted stays.
        variance = np.maximum(terms.sum(axis=1), -terms.clip(max=0).sum(axis=1) / 10)
        unknown = np.abs(wanted - (information @ mix[..., None])[..., 0]) + np.abs(1 - wanted.sum(axis=1))[:, None]
        shared = covariance, 1 / (mix * wanted).sum(axis=1).clip(RIDGE), unknown, free
        covariance, dof, unknown, free = (np.broadcast_to(each, (len(genes), *each.shape[1:])) for each in shared)
        return Solution(effects, covariance, variance, dof, unknown, squares, free, fitted)


def _solved(information: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Classes that the design can't tell apart share their part, and one that it can't see has none."""
    diagonal = np.einsum("gaa->ga", information)
    scale = np.where(diagonal > 10 * RIDGE, diagonal, np.inf) ** -0.5
    inverse = np.linalg.pinv(information * scale[:, None] * scale[..., None], 1e-5, hermitian=True)
    return scale * (inverse @ (scale * wanted)[..., None])[..., 0]
