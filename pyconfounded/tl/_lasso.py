"""The study of LASSO optimizers."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import psutil
import scipy.sparse as sp
from anndata import AnnData
from joblib import Parallel, delayed, effective_n_jobs

from .. import __version__, _rbridge
from .._anndata.entries import entry_of
from .._anndata.inputs import Names, matrix_of, obs_columns
from .._design.checks import check_batches
from .._design.columns import as_names, labels
from .._design.design import Design
from .._design.formula import columns_of
from .._lasso import fold, targets
from .._lasso.features import CORRECTIONS, Samples
from .._lasso.optimizers import OPTIMIZERS
from .._lasso.store import KEYS, Store
from .._matrix.values import stored_values
from .._runtime.files import PathLike
from .._runtime.messages import listed, log, progress, require, warn
from .._runtime.spelling import arg

BYTES_PER_VALUE = 24  # of one fit at a time, most of it liblinear's two copies of the training half


def _digest(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else str(part).encode())
    return digest.hexdigest()


def _text(adata: AnnData, key: str) -> np.ndarray:
    return np.asarray(labels(obs_columns(adata, [key]).iloc[:, 0]), object)


def samples_of(adata: AnnData, settings: dict[str, Any]) -> Samples:
    covariates = obs_columns(adata, settings["covariates"])
    if (key := settings["stratify_key"]) is not None:
        covariates[key] = _text(adata, key)
    batch = _text(adata, settings["batch_key"]) if settings["correct"] else None
    return Samples(matrix_of(adata, settings["layer"]), covariates, batch)


def check_complete(adata: AnnData, rows: np.ndarray, keys: Sequence[str | None]) -> None:
    columns = obs_columns(adata, list(dict.fromkeys(key for key in keys if key))).iloc[rows]
    Design(columns)


def truth_of(adata: AnnData, target: str, settings: dict[str, Any]) -> np.ndarray:
    truth = targets.binary(obs_columns(adata, [target]).iloc[:, 0])
    if settings["filter_groups"]:
        truth = targets.in_valid_groups(truth, adata.obs[settings["stratify_key"]], target)
    known, keys = np.flatnonzero(~np.isnan(truth)), [settings[key] for key in ("stratify_key", "batch_key", "hold_out")]
    if target in (*keys, *settings["covariates"]):
        raise ValueError(f"{target!r} is the label, so it can't also be a feature or a grouping.")
    entry = entry_of(adata, settings["layer"]) if settings["layer"] else None
    if entry and target in columns_of(list(entry["params"].get("protect", ()))):
        raise ValueError(
            f"The layer {settings['layer']!r} was corrected with {target!r} protected, which writes the label into "
            f"the values. Study the raw ones, with {arg('correct')}."
        )
    check_complete(adata, known, [*settings["covariates"], *keys])
    if settings["correct"]:
        check_batches(settings["batch_key"], labels(adata.obs[settings["batch_key"]].iloc[known]))
    return truth


def _check(settings: dict[str, Any], names: list[str], optimizers: list[str]) -> None:
    if not names or not optimizers:
        raise ValueError("The study needs at least one label and one optimizer.")
    for name in optimizers:
        require(name, OPTIMIZERS, "optimizer")
    if "glmnet" in optimizers:
        _rbridge.require("glmnet")
    require(settings["correct"] or CORRECTIONS[0], CORRECTIONS, "correction")
    if bool(settings["correct"]) != bool(settings["batch_key"]):
        raise ValueError(
            f"{arg('correct')} and {arg('batch_key')} go together. To test on whole batches, give {arg('hold_out')}."
        )
    if settings["filter_groups"] and not settings["stratify_key"]:
        raise ValueError(f"{arg('filter_groups')} needs the groups. Name their column with {arg('stratify_key')}.")
    if settings["n_folds"] < 2 or settings["n_repeats"] < 1 or settings["random_state"] < 0:
        raise ValueError(
            f"{arg('n_folds')} must be 2 or more, {arg('n_repeats')} 1 or more, and {arg('random_state')} 0 or more."
        )
    if (grid := settings["penalties"]) is not None and not (grid and all(0 < value < np.inf for value in grid)):
        raise ValueError(f"{arg('penalties')} must be numbers above 0.")


def _device(asked: str | None, optimizers: list[str], values: int) -> str:
    """Unasked, a GPU is taken for the torch grid alone, as the other optimizers gain more from the CPU's cores."""
    if asked is None and optimizers != ["torch"]:
        return "cpu"
    from .._runtime.devices import choose_device

    return str(choose_device(asked, values))


def _tidy(tables: list[pd.DataFrame], settings: dict[str, Any], failed: dict[str, str]) -> pd.DataFrame:
    table = pd.concat(tables).sort_values([*KEYS, "step"], ignore_index=True)
    table.attrs = {"settings": settings, "failed": failed}
    return table


def lasso_study(
    adata: AnnData,
    label_key: Names,
    *,
    stratify_key: str | None = None,
    optimizers: Names = ("liblinear", "sgd"),
    covariates: Names = (),
    filter_groups: bool = False,
    layer: str | None = None,
    penalties: Sequence[float] | None = None,
    n_folds: int = 4,
    n_repeats: int = 2,
    correct: str | None = None,
    batch_key: str | None = None,
    hold_out: str | None = None,
    path: PathLike | None = None,
    n_jobs: int | None = -1,
    device: str | None = None,
    random_state: int = 0,
) -> pd.DataFrame:
    """Predict binary labels from expression by L1 logistic regression, with each optimizer over a grid of penalties.

    Parameters
    ----------
    adata
        Samples x genes.
    label_key
        An obs column with two classes, or several. Samples whose label is missing are left out. Among several, one that
        can't be studied is skipped with a warning.
    stratify_key
        Groups, such as cancer types. They stratify the splits, and are features.
    optimizers
        Of `"liblinear"`, `"glmnet"` (needs R), `"sgd"` (a constant rate, searched), `"torch"` (the same, all at once),
        `"sgd_constant"`, `"sgd_optimal"`, `"sgd_invscaling"` and `"sgd_adaptive"`.
    covariates
        obs columns that are further features.
    filter_groups
        Keep only the groups with more than 15, and more than 5%, positives. The loaders of `datasets` have done so.
    layer
        The layer to use, instead of `X`.
    penalties
        A grid for every optimizer, as glmnet's lambda. The default is each one's published grid.
    n_folds, n_repeats
        The folds, and how many times they are drawn.
    correct, batch_key
        `"confounded"` or `"combat"`, fitted on the training rows of each fold, and the obs column of the batch.
    hold_out
        An obs column whose groups are each the test set in turn, instead of folds.
    path
        A folder that keeps results as they finish. The same call resumes.
    n_jobs
        Splits to fit at a time, through joblib. -1 takes as many as there are cores and memory for.
    device
        For `"torch"` and `"confounded"`. `None` takes a GPU for a large study of `"torch"` alone. A GPU fits one split
        at a time.
    random_state
        The first seed.

    Returns
    -------
    A row per target, optimizer, split and penalty; docs/lasso.md defines the columns. `attrs["failed"]` says why any
    target was skipped.
    """
    names, optimizers = (list(dict.fromkeys(as_names(given))) for given in (label_key, optimizers))
    settings: dict[str, Any] = {
        "stratify_key": stratify_key,
        "covariates": as_names(covariates),
        "filter_groups": bool(filter_groups),
        "layer": layer,
        "penalties": None if penalties is None else sorted(set(np.ravel(penalties).astype(float).tolist()))[::-1],
        "n_folds": int(n_folds),
        "n_repeats": int(n_repeats),
        "correct": correct,
        "batch_key": batch_key,
        "hold_out": hold_out,
        "random_state": int(random_state),
    }
    _check(settings, names, optimizers)
    device = _device(device, optimizers, adata.n_obs * adata.n_vars)
    samples, groups = samples_of(adata, settings), None if hold_out is None else _text(adata, hold_out)
    strata = np.zeros(adata.n_obs) if stratify_key is None else pd.factorize(_text(adata, stratify_key))[0]
    seeds, plans, failed = range(random_state, random_state + n_repeats), {}, {}
    for name in names:
        try:
            truth = truth_of(adata, name, settings)
            plans[name] = truth, list(targets.splits(name, truth, strata, n_folds, seeds, groups))
        except ValueError as error:
            failed[name] = str(error)
            continue
        left = f" {np.isnan(truth).sum():,} with an unknown or filtered label are left out." * bool(
            np.isnan(truth).any()
        )
        log.info(f"{name}: {(~np.isnan(truth)).sum():,} samples, {np.nansum(truth):,.0f} positive.{left}")

    store, tables, tasks, matrix = None if path is None else Store(path), [], [], samples.matrix
    if store and plans:
        places = (matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)) if sp.issparse(matrix) else ()
        design = samples.covariates.assign(_batch=samples.batch, _held=groups).to_csv()
        if correct == "confounded":
            settings["correction"] = __version__  # whose method another release may change
        settings["data"] = _digest(matrix.shape, *stored_values(matrix), *places, design)
        store.begin(settings, {name: _digest(np.nan_to_num(truth, nan=-1)) for name, (truth, _) in plans.items()})
    for name, (truth, splits) in plans.items():
        for split in splits:
            parts = {each: store.part(name, each, split.seed, split.fold) for each in optimizers} if store else {}
            kept = [each for each, part in parts.items() if part.exists()]
            tables += [store.read(parts[each]) for each in kept] if store else []
            if todo := [each for each in optimizers if each not in kept]:
                tasks.append(delayed(fold.run)(name, samples, truth, split, todo, settings, device))
    if tables:
        log.info(f"Resuming: {len(tables):,} grids of models are done already.")
    if device != "cpu":
        n_jobs = 1  # each process would open the card, and take its memory
    elif n_jobs == -1:
        room = psutil.virtual_memory().available // (BYTES_PER_VALUE * adata.n_obs * adata.n_vars)
        n_jobs = n_jobs if room >= psutil.cpu_count() else max(min(room, effective_n_jobs(-1)), 1)
    with progress("Studying") as done:
        for result in Parallel(n_jobs, return_as="generator_unordered")(tasks) if tasks else ():
            if isinstance(result, tuple):
                failed[result[0]] = result[1]
                continue
            for table in result if store else ():
                store.add(table)  # type: ignore[union-attr]
            tables += result
            done(1 / len(tasks))
    if len(failed) == len(names):
        raise ValueError(
            next(iter(failed.values())) + f" None of the {len(names)} targets can be studied." * (len(names) > 1)
        )
    for name, reason in failed.items():
        warn(f"{name} is skipped. {reason}")
    return _tidy([table for table in tables if table["target"][0] not in failed], settings, failed)


def lasso_results(path: PathLike) -> pd.DataFrame:
    """All that a study has finished in its folder, as `lasso_study` returns it."""
    store = Store(path)
    settings, tables = store.manifest()["settings"], store.tables()
    if not tables:
        raise ValueError(f"The study in {store.folder} has no results yet. Run it again to resume.")
    return _tidy(tables, settings, {})


def of_target(results: pd.DataFrame, target: str | None) -> pd.DataFrame:
    studied = results["target"].unique()
    if target is None and len(studied) > 1:
        raise ValueError(f"The study has the targets {listed(studied)}. Choose one with {arg('target')}.")
    require(target := studied[0] if target is None else target, studied, "target")
    return results[results["target"] == target]


def lasso_summary(results: pd.DataFrame) -> pd.DataFrame:
    """A row per target and optimizer, with means over the splits.

    `aupr_test` is that of the models that the holdout chose, and `aupr_weakest` that of the least regularised.
    `overfit` is their difference, and `gap` how far `aupr_test` lies above liblinear's, or else the first optimizer's.
    """
    by, chosen = ["target", "optimizer"], results[results["chosen"]]
    table = chosen.groupby(by)[["aupr_test", "aupr_chance", "n_nonzero"]].mean()
    table["aupr_weakest"] = results.sort_values("step").groupby(KEYS).tail(1).groupby(by)["aupr_test"].mean()
    table["overfit"] = table["aupr_test"] - table["aupr_weakest"]
    wide = table["aupr_test"].unstack()
    table["gap"] = table["aupr_test"].sub(wide["liblinear"] if "liblinear" in wide else wide.iloc[:, 0], level="target")
    table["converged"], table["seconds"] = results.groupby(by)["converged"].mean(), results.groupby(by)["seconds"].sum()
    return table.reset_index()
