"""What mapping an AnnData onto a model needs: the model, and the design in its terms."""

import os
from collections.abc import Sequence
from typing import Any

from anndata import AnnData

from .._correction.correction import Correction
from .._design.columns import as_names
from .._design.design import NO_KEY, Design
from .._estimator import Confounded, correction_of
from .._options.options import Options
from .._runtime.files import PathLike, check_apart
from .._runtime.spelling import arg
from .inputs import design_of, obs_columns


def correction_from(model: Any, device: Any, outputs: Sequence[PathLike | None]) -> tuple[Correction, Any]:
    """With the device to use, which an estimator may name."""
    if isinstance(model, Confounded):
        return correction_of(model), model.device if device is None else device
    if not isinstance(model, str | os.PathLike):
        raise TypeError(
            f"{arg('model')} takes a saved model's path or a fitted Confounded, not a {type(model).__name__}."
        )
    check_apart(outputs, [model])
    return Correction.load(model), device


def design_for(correction: Correction, adata: AnnData, options: Options) -> Design:
    """Columns that weren't named are the ones that the model was fitted with."""
    fitted = correction.model.columns
    if not fitted["batch"]:
        return Design(obs_columns(adata, []))
    is_default = (
        options.batch_key == ["batch"]
        and all(name in adata.obs or name == NO_KEY for name in fitted["batch"])
        and ("batch" not in adata.obs or len(fitted["batch"]) > 1 or fitted["batch"] == [NO_KEY])
    )
    roles = {role: as_names(getattr(options, role)) or fitted[role] for role in ("protect", "remove", "order")}
    sizes = [options.size_factors] if options.size_factors else sizes_for(correction, adata)
    batch_key = fitted["batch"] if is_default else options.batch_key
    return design_of(adata, batch_key, **roles, size_factors=sizes, labels=options.labels, to_correct=True)


def sizes_for(correction: Correction, adata: AnnData) -> list[str]:
    """The column that the model's size factors came from, if the data has it."""
    return [name for name in as_names(correction.options.size_factors) if name in adata.obs]
