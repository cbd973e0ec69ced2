"""Each optimizer minimises the class-balanced mean log-loss plus `penalty` times the coefficients' summed size."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.utils.class_weight import compute_sample_weight

from .. import _rbridge

EPOCHS, TOLERANCE, GLMNET_TOLERANCE = 1000, 1e-3, 1e-7
COSTS, ALPHAS = np.logspace(-3, 7, 21), np.logspace(3, -7, 21)
SEARCHED = (1e-5, 1e-4, 1e-3, 1e-2)
SCHEDULES = {
    "sgd": ("constant", SEARCHED),
    "sgd_constant": ("constant", (0.0005,)),
    "sgd_optimal": ("optimal", (np.nan,)),
    "sgd_invscaling": ("invscaling", (0.1,)),
    "sgd_adaptive": ("adaptive", (0.1,)),
}
OPTIMIZERS = ("liblinear", *SCHEDULES, "glmnet", "torch")


@dataclass
class Fit:
    step: int  # the penalty's place in the grid, from the strongest
    penalty: float
    native: float
    learning_rate: float
    intercept: float
    coefficients: np.ndarray
    converged: bool
    seconds: float


def default_penalties(optimizer: str, count: int) -> np.ndarray:
    return 1 / (count * COSTS) if optimizer in ("liblinear", "glmnet") else ALPHAS


def _timed(model: Any, values: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray, bool, float]:
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        warnings.filterwarnings("ignore", ".*deprecated in version 1.10", FutureWarning)  # liblinear and its C
        model.fit(values, labels)
    return model.intercept_[0], model.coef_[0], np.max(model.n_iter_) < model.max_iter, time.perf_counter() - start


def liblinear(values: np.ndarray, labels: np.ndarray, penalties: np.ndarray, seed: int, **matched: float) -> list[Fit]:
    # scikit-learn 1.8 renamed the choice of penalty, and older releases ignore the new name.
    lasso = {"penalty": "l1"} if LogisticRegression().get_params().get("penalty") == "l2" else {"l1_ratio": 1}
    options = {"solver": "liblinear", "class_weight": "balanced", "max_iter": EPOCHS, "tol": TOLERANCE, **lasso}
    fits = []
    for step, penalty in enumerate(penalties):
        model = LogisticRegression(C=1 / (len(labels) * penalty), random_state=seed, **options | matched)
        fits.append(Fit(step, penalty, model.C, np.nan, *_timed(model, values, labels)))
    return fits


def glmnet(values: np.ndarray, labels: np.ndarray, penalties: np.ndarray, tol: float = GLMNET_TOLERANCE) -> list[Fit]:
    """The path ends early where glmnet doesn't converge, or has fitted the labels whole."""
    _rbridge.require("glmnet")
    start, weights = time.perf_counter(), compute_sample_weight("balanced", labels)
    path, _ = _rbridge.call(
        "glmnet",
        values=values.astype(float),
        labels=labels.astype(float),
        weights=weights,
        penalties=penalties,
        tolerance=tol,
    )
    seconds = (time.perf_counter() - start) / len(path)
    return [Fit(at, penalties[at], row[0], np.nan, row[1], row[2:], True, seconds) for at, row in enumerate(path)]


def _sgd(values: np.ndarray, labels: np.ndarray, pairs: list[Any], schedule: str, seed: int) -> list[Fit]:
    options = {"penalty": "l1", "class_weight": "balanced", "max_iter": EPOCHS, "tol": TOLERANCE, "random_state": seed}
    fits = []
    for step, alpha, rate in pairs:
        model = SGDClassifier(
            "log_loss", alpha=alpha, learning_rate=schedule, eta0=np.nan_to_num(rate, nan=1), **options
        )
        fits.append(Fit(step, alpha, alpha, rate, *_timed(model, values, labels)))
    return fits


def _torch(values: np.ndarray, labels: np.ndarray, pairs: list[Any], seed: int, device: str | None) -> list[Fit]:
    import torch

    from .._numerics.threads import all_threads
    from .._runtime.devices import choose_device, plain_torch
    from .grid import descend

    start, place = time.perf_counter(), choose_device(device, values.size)
    arrays = (values, labels, compute_sample_weight("balanced", labels), *np.array(pairs).T[1:])
    with plain_torch(), all_threads():
        tensors = [torch.as_tensor(array, dtype=torch.float32, device=place) for array in arrays]
        found = [part.cpu().numpy() for part in descend(*tensors, epochs=EPOCHS, tol=TOLERANCE, seed=seed)]
    seconds = (time.perf_counter() - start) / len(pairs)
    return [
        Fit(step, alpha, alpha, rate, intercept, slopes, converged, seconds)
        for (step, alpha, rate), intercept, slopes, converged in zip(pairs, *found, strict=True)
    ]


def fit(
    optimizer: str,
    values: np.ndarray,
    labels: np.ndarray,
    penalties: Sequence[float] | None,
    seed: int,
    device: str | None,
    rate: float | None = None,
) -> list[Fit]:
    """A model for each penalty, strongest first, and for each learning rate that is searched, or for `rate`."""
    grid = default_penalties(optimizer, len(labels)) if penalties is None else np.array(penalties)
    if optimizer in ("liblinear", "glmnet"):
        return liblinear(values, labels, grid, seed) if optimizer == "liblinear" else glmnet(values, labels, grid)
    schedule, rates = SCHEDULES.get(optimizer, SCHEDULES["sgd"])
    pairs = [(step, alpha, each) for step, alpha in enumerate(grid) for each in (rates if rate is None else [rate])]
    if optimizer == "torch":
        return _torch(values, labels, pairs, seed, device)
    return _sgd(values, labels, pairs, schedule, seed)
