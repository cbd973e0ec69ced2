"""Scores of one corrected matrix or embedding. Batches and labels are integer codes."""

import warnings

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.naive_bayes import GaussianNB

FOLDS = 4
SMALL = 300  # up to this many samples, cross-validation is done three times over


def rank_wins(votes: np.ndarray, member: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Per stratum and class: Mann-Whitney's U of the class's votes against the rest, its size, and the rest's."""
    inside = pd.DataFrame(member).groupby(strata)
    count, ranks = inside.sum().to_numpy(), pd.DataFrame(votes).groupby(strata).rank()
    wins = (ranks * member).groupby(strata).sum().to_numpy() - count * (count + 1) / 2
    return np.array([wins, count, inside.size().to_numpy()[:, None] - count])


def leak(votes: np.ndarray, batch: np.ndarray, labels: np.ndarray) -> float:
    """Root mean square of 2 AUC - 1 for each batch against the rest within each label, less its chance part."""
    wins, inside, outside = rank_wins(votes, batch[:, None] == np.arange(votes.shape[1]), labels)
    wins, inside, outside = (part[np.minimum(inside, outside) >= 3] for part in (wins, inside, outside))
    if not len(wins):
        return np.nan
    chance = (inside + outside + 1) / (3 * inside * outside)
    excess = ((2 * wins / (inside * outside) - 1) ** 2 - chance) / (1 - chance)
    return float(np.sqrt(max(np.average(excess, weights=np.minimum(inside, outside)), 0)))


def mmd(values: np.ndarray, batch: np.ndarray) -> float:
    """The root of the biased squared MMD at the RBF kernel's default gamma, averaged over pairs of batches."""
    shares = np.eye(batch.max() + 1)[batch] / np.bincount(batch)
    means = shares.T @ rbf_kernel(values.astype(float)) @ shares
    squares = means.diagonal()[:, None] + means.diagonal() - 2 * means
    return float(np.sqrt(squares[np.triu_indices(len(means), 1)].clip(0)).mean())


def classify(values: np.ndarray, classes: np.ndarray, strata: np.ndarray, seed: int) -> tuple[float, float, np.ndarray]:
    """The cross-validated accuracies of naive Bayes and a forest, and the forest's votes."""
    repeats, jobs = (3, 1) if len(values) <= SMALL else (1, -1)
    hits, votes = np.zeros(2), np.zeros((len(values), classes.max() + 1))
    splitter = StratifiedKFold if np.bincount(strata).max() >= FOLDS else KFold
    for repeat in range(repeats):
        with warnings.catch_warnings(action="ignore"):  # rare classes can't fill every fold, and constant genes
            for train, test in splitter(FOLDS, shuffle=True, random_state=seed + repeat).split(values, strata):
                forest = RandomForestClassifier(60, min_samples_leaf=2, n_jobs=jobs, random_state=seed + repeat)
                chances = forest.fit(values[train], classes[train]).set_params(n_jobs=1).predict_proba(values[test])
                votes[np.ix_(test, forest.classes_)] += chances
                guesses = GaussianNB().fit(values[train], classes[train]).predict(values[test])
                hits += (np.stack([guesses, forest.classes_[chances.argmax(1)]]) == classes[test]).sum(1)
    bayes, trees = hits / (repeats * len(values))
    return float(bayes), float(trees), votes


def below_chance(accuracy: float, classes: np.ndarray) -> bool:
    """Two standard errors under what guessing in proportion to the classes' sizes gets."""
    guessing = np.square(np.bincount(classes) / len(classes)).sum()
    return bool(accuracy < guessing - 2 * np.sqrt(guessing * (1 - guessing) / len(classes)))


def leading_components(values: np.ndarray, seed: int) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # constant input has no shares of variance
        return PCA(min(30, max(len(values) // 4, 2), values.shape[1]), random_state=seed).fit_transform(values)


def _neighbour_votes(distances: np.ndarray, classes: np.ndarray) -> np.ndarray:
    nearest = np.argsort(distances, axis=1)[:, : int(np.clip(len(classes) // 12, 3, 15))]
    weights = np.isfinite(np.take_along_axis(distances, nearest, 1)) * (1 - 1e-3 * np.arange(nearest.shape[1]))
    return np.einsum("nk,nkc->nc", weights, np.eye(classes.max() + 1)[classes[nearest]])


def neighbourhoods(points: np.ndarray, batch: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The leak to a vote of nearest neighbours, and the balanced accuracy of labels voted by other batches alone."""
    distances = euclidean_distances(points)
    np.fill_diagonal(distances, np.inf)
    leaked = leak(_neighbour_votes(distances, batch).round(), batch, labels)
    distances[batch[:, None] == batch] = np.inf
    right = pd.Series(_neighbour_votes(distances, labels).argmax(1) == labels)
    shared = pd.Series(batch).groupby(labels).transform("nunique") > 1
    return leaked, float(right[shared].groupby(labels[shared]).mean().mean())


def detail(before: np.ndarray, after: np.ndarray, groups: np.ndarray) -> float:
    """The mean correlation per gene of before and after, among samples of one batch and label."""
    first, second = (x - pd.DataFrame(x).groupby(groups).transform("mean").to_numpy() for x in (before, after))
    norms = np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0)
    varies = (norms[0] > 1e-4) & ((before != 0).sum(0) >= min(10, len(before) // 2))
    correlations = (first * second).sum(0) / np.maximum(norms[0] * norms[1], 1e-12)
    return float(correlations[varies].mean()) if varies.any() else np.nan
