"""The scikit-learn estimator."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ._apply.job import Job
from ._correction.correction import Correction
from ._correction.data import Data
from ._design.columns import as_columns, as_names, in_order_of
from ._design.design import OPTIONS, Design, one_batch, with_unknown_batches
from ._design.formula import columns_of, is_formula, terms_of
from ._matrix.lazy import as_matrix, is_dask
from ._matrix.memory import check_memory
from ._matrix.values import check_finite, same_format
from ._options.declared import Declared
from ._options.options import Options
from ._runtime.files import PathLike
from ._runtime.messages import listed, require


@dataclass(eq=False, repr=False)
class Confounded(Declared, TransformerMixin, BaseEstimator):
    """Remove batch effects from a samples x genes matrix: an array, a DataFrame, sparse, on disk or in dask.

    Give the design either as values, to the arguments of the methods, or as the names of columns of a
    DataFrame, here. Those are left out of the output, and reach the estimator in a Pipeline.
    `transform` needs the same design columns as `fit`, the protected ones too. So never protect what a later step
    of a Pipeline predicts.

    Parameters
    ----------
    batch_key
        The column or columns that hold the batch.
    mask_var
        A boolean per gene: those that define the embedding. Every gene is corrected.
    device
        A torch device. `None` takes a GPU if there is one, and the job is large enough to gain.
    method, protect, remove, reference, kind, scale, size_factors, random_state
        As for `pp.confounded`.
    composition, replicates, zeros, skip_genes, n_comps, hide, strength, labels, order
        Likewise. Only `fit` reads the replicates and the labels.

    Attributes
    ----------
    scale_ : str
        The scale that was taken.
    diagnostics_ : dict
        What the correction did to the fitted data; see `pp.confounded`.
    losses_ : dict
        The training losses, as arrays by name.
    """

    device: str | torch.device | None = field(default=None, kw_only=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _data(self, arguments: dict[str, Any]) -> Data:
        """From those of a method, by name."""
        data, in_fit = arguments["X"], "replicates" in arguments
        if hasattr(data, "obs"):
            raise TypeError(
                "Confounded takes a matrix. For an AnnData, call pc.pp.confounded(adata, 'batch'), with model= for a "
                "fitted one, or pass adata.to_df() with batch=adata.obs['batch']."
            )
        given = {role: arguments.get(role) for role in OPTIONS if in_fit or role not in ("replicates", "labels")}
        if isinstance(data, pd.DataFrame) and not in_fit:
            data = data.drop(columns=[*as_names(self.replicates), *as_names(self.labels)], errors="ignore")
        terms = {role: _terms(getattr(self, role), data, given[role]) for role in ("protect", "remove")}
        for role in given:
            names = columns_of(terms[role]) if role in terms else as_names(getattr(self, OPTIONS[role]))
            if isinstance(data, pd.DataFrame):
                given[role] = in_order_of(given[role], role, data.index)
                for name in names if given[role] is None else ():
                    require(name, data.columns, "column")
                given[role] = data[names] if names and given[role] is None else given[role]
                data = data.drop(columns=names, errors="ignore")
            elif names and given[role] is None:
                raise TypeError(f"To take {listed(names)} from a column, X must be a DataFrame. Or pass `{role}=`.")
        if given["batch"] is None and given["remove"] is None and given["order"] is None:
            raise TypeError("Pass `batch=` with a label per sample, or name its column with Confounded(batch_key=...).")
        matrix = as_matrix(data)
        frames = {role: as_columns(values, role, matrix.shape[0]) for role, values in given.items()}
        frames["batch"] = (
            one_batch(matrix.shape[0]) if given["batch"] is None else with_unknown_batches(frames["batch"])
        )
        formulas = {role: own if in_fit and any(map(is_formula, own)) else [] for role, own in terms.items()}
        for role, own in formulas.items():
            for name in columns_of(own):
                require(name, frames[role].columns, f"column in `{role}` called")
            frames[role] = frames[role][columns_of(own)] if own else frames[role]
        design = Design(**frames, terms=formulas["protect"], removed_terms=formulas["remove"])
        check_finite(matrix)
        if isinstance(data, pd.DataFrame):
            return Data(matrix, genes=data.columns, design=design, samples=data.index)
        return Data(matrix, genes=None, design=design)

    def _options(self) -> Options:
        return Options(
            keep_model=True, **{name: value for name, value in self.get_params().items() if name != "device"}
        )

    def _adopt(self, correction: Correction) -> Self:
        self._correction: Correction = correction
        self.diagnostics_ = correction.diagnostics
        self.scale_, self.n_features_in_ = correction.model.scale.name, len(correction.model.skipped)
        self.__dict__.pop("feature_names_in_", None)
        if correction.genes is not None:
            self.feature_names_in_ = np.array(correction.genes, object)
        return self

    def _job(self, data: Data, *, genes: bool = True, is_fitted: bool = False) -> Job:
        """As everywhere in scikit-learn, the columns must be the fitted ones."""
        correction = correction_of(self)
        match = correction.match(data)
        remedy = "or map the data with pc.pp.confounded(adata, model=...), which allows that."
        if len(match.missing):
            raise ValueError(
                f"X lacks the genes {listed(self.feature_names_in_[match.missing])}. Add them as NaN, {remedy}"
            )
        if data.genes is not None and len(match.extra):
            raise ValueError(
                f"The model was not fitted on the genes {listed(data.genes[match.extra])}. Drop them, {remedy}"
            )
        if not is_fitted:
            correction, data = correction.ready_for(data, self.device, lazy=data.in_dask)
        return correction.job(data, self.device, genes=genes)

    @property
    def losses_(self) -> dict[str, np.ndarray]:
        return correction_of(self).model.losses()

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        batch: Any = None,
        protect: Any = None,
        remove: Any = None,
        order: Any = None,
        size_factors: Any = None,
        replicates: Any = None,
        labels: Any = None,
        save_labels: pd.Series | None = None,
    ) -> Self:
        """Learn the batch effects. `batch`, `protect` and `remove` each take one column or a frame. `y` is not read.

        `save_labels` has a label per sample, which `pp.confounded(query, model=...)` is to give to mapped ones.
        """
        if y is not None and batch is None and self.batch_key is None:
            raise TypeError("The batch is a keyword argument: call fit(X, batch=...).")
        data = self._data(locals())
        correction = Correction.fit(data, self._options(), self.device)
        if save_labels is not None:
            given = save_labels if data.samples is None else in_order_of(save_labels, "save_labels", data.samples)
            column = as_columns(given, "label", len(data.design)).iloc[:, 0]
            correction = correction.with_labels(data, column, self.device)
        return self._adopt(correction)

    def transform(
        self,
        X: Any,
        *,
        batch: Any = None,
        protect: Any = None,
        remove: Any = None,
        order: Any = None,
        size_factors: Any = None,
    ) -> Any:
        """The corrected matrix, of the same kind as `X`. In a known batch, a row's output doesn't depend on others.

        A new batch is mapped from its rows in `X`, and the model stays as it is; `adapt` keeps what is learnt.
        A dask array gives a dask array, and nothing is computed yet. A matrix on disk gives one in memory.
        """
        data = self._data(locals())
        return self._corrected(X, data, self._job(data))

    def _corrected(self, X: Any, data: Data, job: Job) -> Any:
        if is_dask(X):
            return job.lazy_genes()
        check_memory(data.matrix)
        fixed = job.run().genes
        return same_format(fixed, X) if data.genes is None else pd.DataFrame(fixed, index=X.index, columns=data.genes)

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        *,
        batch: Any = None,
        protect: Any = None,
        remove: Any = None,
        order: Any = None,
        size_factors: Any = None,
        replicates: Any = None,
        labels: Any = None,
    ) -> Any:
        """`fit`, then `transform`."""
        data = self._data(locals())
        if not is_dask(X):
            check_memory(data.matrix)
        self._adopt(Correction.fit(data, self._options(), self.device))
        return self._corrected(X, data, self._job(data, is_fitted=True))

    def embed(
        self,
        X: Any,
        *,
        batch: Any = None,
        protect: Any = None,
        remove: Any = None,
        order: Any = None,
        size_factors: Any = None,
    ) -> np.ndarray:
        """The batch-free embedding, in one space for fitted and adapted batches."""
        return self._job(self._data(locals()), genes=False).run().embedding

    def adapt(
        self,
        X: Any,
        *,
        batch: Any = None,
        protect: Any = None,
        remove: Any = None,
        order: Any = None,
        size_factors: Any = None,
    ) -> Self:
        """Learn the batches of `X` that the model doesn't know. Its output for the others stays the same."""
        return self._adopt(correction_of(self).adapted(self._data(locals()), self.device))

    def resume(self, X: Any, *, batch: Any = None) -> Self:
        """Train the published network further, on any batches, with the settings that `method` now has."""
        return self._adopt(correction_of(self).resumed(self._data(locals()), self._options(), self.device))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The gene names."""
        check_is_fitted(self)
        numbered = [f"x{at}" for at in range(self.n_features_in_)] if input_features is None else input_features
        return np.asarray(getattr(self, "feature_names_in_", numbered), object)

    def save(self, path: PathLike) -> None:
        """Write the model to one file. It holds aggregates, and no sample."""
        correction_of(self).save(path)

    @classmethod
    def load(cls, path: PathLike, *, device: str | torch.device | None = None) -> Self:
        """Read a model that `save` wrote, on any device."""
        return cls._of(Correction.load(path), device)

    @classmethod
    def _of(cls, correction: Correction, device: str | torch.device | None = None) -> Self:
        return cls(**correction.options.stored, device=device)._adopt(correction)


def _terms(given: Any, *sources: Any) -> list[str]:
    """Columns and formulas."""
    return terms_of(given, [name for frame in sources if isinstance(frame, pd.DataFrame | dict) for name in frame])


def correction_of(estimator: Confounded) -> Correction:
    check_is_fitted(estimator)
    return estimator._correction
