"""The scikit-learn estimator."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from . import _dask, _diagnostics, _scale, _store
from ._design import Design, as_columns, as_names, label
from ._devices import choose_device
from ._files import PathLike
from ._matrix import (
    Lazy,
    Matrix,
    as_matrix,
    check_finite,
    check_memory,
    is_dask,
    loaded,
    same_format,
    stack,
    stream_blocks,
)
from ._messages import listed, progress, require
from ._model import Fit, Model, sample_rows
from ._paper.options import Paper
from ._paper_model import PaperModel

METHODS = ("residual", "paper")


class Confounded(TransformerMixin, BaseEstimator):
    """Remove batch effects from a samples x genes matrix: an array, a DataFrame, sparse, on disk or in dask.

    Give the design either as values, to the `batch`, `protect` and `remove` arguments of the methods, or as the names
    of columns of a DataFrame, here. Named columns are left out of the output, and reach the estimator in any Pipeline.
    `transform` needs the same design columns as `fit`, the protected ones too. So never protect what a later step
    of a Pipeline predicts.

    Parameters
    ----------
    batch_key
        The column or columns that hold the batch.
    method
        `"residual"`, or the published network: `"paper"`, or a `Paper` with its settings.
    protect
        Columns whose effect must stay. Numbers are taken as amounts, and anything else as groups.
    remove
        Columns of continuous confounders, whose linear effect is taken out.
    reference
        A batch, of the first key, that stays as it is. The others move to it.
    scale
        `"counts"`, `"linear"`, `"log"` or `"auto"`. The output is on the scale of the input.
    mask_var
        A boolean per gene: those that define the state. Every gene is corrected.
    device
        A torch device. `None` takes a GPU if there is one.
    random_state
        The seed.

    Attributes
    ----------
    scale_ : str
        The scale that was taken.
    diagnostics_ : dict
        What the correction did to the fitted data; see `pp.confounded`.
    losses_ : dict
        The training losses, as arrays by name.
    """

    _model: Model | PaperModel
    scale_: str

    def __init__(
        self,
        batch_key: str | Sequence[str] | None = None,
        *,
        method: str | Paper = "residual",
        protect: str | Sequence[str] = (),
        remove: str | Sequence[str] = (),
        reference: object = None,
        scale: str = "auto",
        mask_var: Any = None,
        device: str | torch.device | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.batch_key = batch_key
        self.method = method
        self.protect = protect
        self.remove = remove
        self.reference = reference
        self.scale = scale
        self.mask_var = mask_var
        self.device = device
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _split(self, data: Any, batch: Any, protect: Any, remove: Any) -> tuple[Matrix, pd.Index | None, Design]:
        """The matrix, its gene names if it has any, and the design."""
        given = {"batch": batch, "protect": protect, "remove": remove}
        for role, names in zip(given, map(as_names, (self.batch_key, self.protect, self.remove)), strict=True):
            if isinstance(data, pd.DataFrame):
                for name in names if given[role] is None else ():
                    require(name, data.columns, "column")
                given[role] = data[names] if names and given[role] is None else given[role]
                data = data.drop(columns=names, errors="ignore")
            elif names and given[role] is None:
                raise TypeError(f"To take {listed(names)} from a column, X must be a DataFrame. Or pass `{role}=`.")
        if given["batch"] is None:
            raise TypeError("Pass `batch=` with a label per sample, or name its column with Confounded(batch_key=...).")
        matrix = as_matrix(data)
        design = Design(*(as_columns(values, role, matrix.shape[0]) for role, values in given.items()))
        check_finite(matrix)
        return matrix, data.columns if isinstance(data, pd.DataFrame) else None, design

    def _fit(self, matrix: Matrix, genes: pd.Index | None, design: Design, *, state_only: bool = False) -> Self:
        paper = self._paper(design)
        require(self.scale, _scale.SCALES, "scale")
        mask = None if self.mask_var is None else np.asarray(self.mask_var)
        if mask is not None and (mask.dtype != bool or mask.shape != matrix.shape[1:] or not mask.any()):
            raise ValueError(f"`mask_var` needs a boolean for each of the {matrix.shape[1]:,} genes, and one True.")
        device, seed = choose_device(self.device), self.random_state
        if not isinstance(seed, int | np.integer):
            seed = (np.random.RandomState() if seed is None else check_random_state(seed)).randint(2**31)
        design.check(self.reference)
        seed = int(seed) % 2**32
        scale = _scale.choose(
            matrix[sample_rows(matrix, design, seed)] if isinstance(matrix, Lazy) else matrix, self.scale
        )
        options: dict[str, Any] = {"scale": scale, "seed": seed, "device": device}
        model, fit = (
            PaperModel.fit(matrix, design, paper, **options)
            if paper
            else Model.fit(matrix, design, reference=self.reference, state_genes=mask, genes=not state_only, **options)
        )
        self._adopt(model, None if genes is None else list(genes.astype(str)))
        return self._report(fit, matrix, design, genes=bool(paper) or not state_only)

    def _paper(self, design: Design) -> Paper | None:
        """The published network's settings, if that is the method."""
        if not isinstance(self.method, Paper):
            require(self.method, METHODS, "method")
        if self.method == "residual":
            return None
        if (
            len(design.protect.columns)
            or len(design.remove.columns)
            or self.reference is not None
            or self.mask_var is not None
        ):
            raise ValueError(
                "The published network has no protect, remove, reference or mask_var. Use the default method."
            )
        return self.method if isinstance(self.method, Paper) else Paper()

    def _report(self, fit: Fit, matrix: Matrix, design: Design, *, genes: bool) -> Self:
        self.diagnostics_ = _diagnostics.diagnose(self._model, fit, matrix, design)
        _diagnostics.announce(self.diagnostics_, self.scale_, genes=genes)
        return self

    @property
    def losses_(self) -> dict[str, np.ndarray]:
        check_is_fitted(self)
        return self._model.losses()

    def _place(self) -> None:
        """Move a model that came from another process to this one's device."""
        if (device := choose_device(self.device)).type != self._model.constant.device.type:
            self._model = _store.to_device(self._model, device)

    def _adopt(self, model: Model | PaperModel, genes: list[str] | None) -> None:
        self._model = _store.to_device(model, choose_device(self.device))
        self.scale_, self.n_features_in_ = model.scale.name, len(model.constant)
        self.__dict__.pop("feature_names_in_", None)
        if genes is not None:
            self.feature_names_in_ = np.array(genes, object)

    def fit(self, X: Any, y: Any = None, *, batch: Any = None, protect: Any = None, remove: Any = None) -> Self:
        """Learn the batch effects. `batch`, `protect` and `remove` each take one column or a frame. `y` is not read."""
        if y is not None and batch is None and self.batch_key is None:
            raise TypeError("The batch is a keyword argument: call fit(X, batch=...).")
        return self._fit(*self._split(X, batch, protect, remove))

    def _gene_order(self, matrix: Matrix, genes: pd.Index | None) -> np.ndarray | None:
        """Where the model's genes are in the matrix, unless they are in order."""
        check_is_fitted(self)
        known = pd.Index(getattr(self, "feature_names_in_", []))
        if genes is None or known.empty or known.equals(genes := genes.astype(str)):
            if matrix.shape[1] != self.n_features_in_:
                raise ValueError(
                    f"The model was fitted on {self.n_features_in_:,} genes, and X has {matrix.shape[1]:,}."
                )
            return None
        if len(missing := known.difference(genes, sort=False)):
            raise ValueError(
                f"X lacks the genes {listed(missing)}. Add them as NaN, or fit on the genes that are shared."
            )
        if len(extra := genes.difference(known, sort=False)):
            raise ValueError(f"The model was not fitted on the genes {listed(extra)}. Drop them.")
        if not (known.is_unique and genes.is_unique):
            raise ValueError("Some gene names repeat, so genes match by position only. Give them in the fitted order.")
        return genes.get_indexer(known)

    def _in_fitted_order(self, matrix: Matrix, genes: pd.Index | None) -> Matrix:
        order = self._gene_order(matrix, genes)
        if isinstance(matrix, Lazy) and order is None:
            return matrix
        _scale.choose(matrix := loaded(matrix), self.scale_)
        return matrix if order is None else matrix[:, order]

    def _transform(self, matrix: Matrix, order: np.ndarray | None, design: Design) -> tuple[Matrix, np.ndarray]:
        """The corrected genes and the state."""
        if isinstance(matrix, Lazy):
            fixed, states = zip(*self._stream(matrix, order, design), strict=True)
            return stack(list(fixed)), np.vstack(states)
        return self._in_pieces(matrix, order, design)()

    def _in_pieces(
        self, matrix: Matrix, order: np.ndarray | None, design: Design
    ) -> Callable[[], tuple[Matrix, np.ndarray]]:
        """Correct on all cores, and return the rest of `_transform`, which keeps only one busy."""
        _scale.choose(matrix, self.scale_)
        join, state = self._model.transform(matrix if order is None else as_matrix(matrix[:, order]), design)
        return lambda: (join() if order is None else as_matrix(join()[:, order.argsort()]), state)

    def _stream(self, matrix: Matrix, order: np.ndarray | None, design: Design) -> Iterator[tuple[Matrix, np.ndarray]]:
        """`_transform`, a bounded block of rows at a time. The next is corrected while the caller writes one."""
        self._model.check(design)
        with progress("Correcting") as done, ThreadPoolExecutor(1) as thread:
            running = []
            for part in stream_blocks(matrix):
                running.append(thread.submit(copy_context().run, self._in_pieces, matrix[part], order, design[part]))
                if len(running) > 1:
                    yield running.pop(0).result()()
                done((part.stop - part.start) / matrix.shape[0])
            yield running.pop().result()()

    def _embed(self, matrix: Matrix, design: Design) -> np.ndarray:
        states = []
        with progress("Embedding") as done:
            for part in stream_blocks(matrix):
                states.append(self._model.embed(matrix[part], design[part]))
                done((part.stop - part.start) / matrix.shape[0])
        return np.vstack(states)

    def transform(self, X: Any, *, batch: Any = None, protect: Any = None, remove: Any = None) -> Any:
        """The corrected matrix, of the same kind as `X`. A row's output doesn't depend on the other rows.

        A dask array gives a dask array, and nothing is computed yet. A matrix on disk gives one in memory.
        """
        matrix, genes, design = self._split(X, batch, protect, remove)
        order = self._gene_order(matrix, genes)
        if is_dask(X):
            return _dask.transform(self, X, design)
        check_memory(matrix)
        fixed, _ = self._transform(matrix, order, design)
        return same_format(fixed, X) if genes is None else pd.DataFrame(fixed, index=X.index, columns=genes)

    def fit_transform(
        self, X: Any, y: Any = None, *, batch: Any = None, protect: Any = None, remove: Any = None
    ) -> Any:
        """`fit`, then `transform`."""
        matrix, genes, design = self._split(X, batch, protect, remove)
        if not is_dask(X):
            check_memory(matrix)
        return self._fit(matrix, genes, design).transform(X, batch=batch, protect=protect, remove=remove)

    def adapt(self, X: Any, *, batch: Any = None, protect: Any = None, remove: Any = None) -> Self:
        """Learn the batches of `X` that the model doesn't know. Its output for the others stays the same."""
        matrix, genes, design = self._split(X, batch, protect, remove)
        return self._adapt(self._in_fitted_order(matrix, genes), design)

    def _adapt(self, matrix: Matrix, design: Design) -> Self:
        if isinstance(self._model, PaperModel):
            raise ValueError("The published network transforms any batch as it is. To train it on more, call resume.")
        self._model = _store.to_device(self._model.adapt(matrix, design), choose_device(self.device))
        return self

    def resume(self, X: Any, *, batch: Any = None) -> Self:
        """Train the published network further, on any batches, with the settings that `method` now has."""
        matrix, genes, design = self._split(X, batch, None, None)
        return self._resume(self._in_fitted_order(matrix, genes), design)

    def _resume(self, matrix: Matrix, design: Design) -> Self:
        if not isinstance(self._model, PaperModel) or not (paper := self._paper(design)):
            raise ValueError('Only a model of method "paper" resumes. The default method learns new batches by adapt.')
        design.check(None)
        self._model, fit = self._model.resume(matrix, design, paper)
        return self._report(fit, matrix, design, genes=True)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The gene names."""
        check_is_fitted(self)
        numbered = [f"x{at}" for at in range(self.n_features_in_)] if input_features is None else input_features
        return np.asarray(getattr(self, "feature_names_in_", numbered), object)

    def save(self, path: PathLike) -> None:
        """Write the model to one file. It holds up to 1,500 corrected samples, so guard it as you do the data."""
        check_is_fitted(self)
        settings = self.get_params() | {
            "batch_key": self.batch_key if isinstance(self.batch_key, str | None) else list(self.batch_key),
            "protect": as_names(self.protect),
            "remove": as_names(self.remove),
            "reference": None if self.reference is None else label(self.reference),
            "mask_var": None if self.mask_var is None else np.asarray(self.mask_var).tolist(),
            "random_state": self._model.seed,
        }
        del settings["device"]
        genes = list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        diagnostics = self.diagnostics_ | {"batches": self.diagnostics_["batches"].to_dict("list")}
        _store.save({"settings": settings, "genes": genes, "diagnostics": diagnostics, "model": self._model}, path)

    @classmethod
    def load(cls, path: PathLike, *, device: str | torch.device | None = None) -> Self:
        """Read a model that `save` wrote, on any device."""
        content = _store.load(path)
        self = cls(**content["settings"], device=device)
        self._adopt(content["model"], content["genes"])
        diagnostics = content["diagnostics"]
        self.diagnostics_ = diagnostics | {"batches": pd.DataFrame(diagnostics["batches"]).rename(index=str)}
        return self
