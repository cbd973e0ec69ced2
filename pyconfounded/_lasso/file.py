"""A LASSO model's file: each entry, and what it must be. G counts the genes, and F all features."""

from typing import Any

import numpy as np
import torch

from .._correction.correction import Correction
from .._estimator import Confounded, correction_of
from .._runtime.devices import plain_torch
from .._store import file
from .._store.entries import NAMES, NUMBER, TEXT, Array, ByName, Context, Entry, Maybe, OneOf, Record, Several, expect
from .._store.schema import SCALE
from .combat import Combat
from .features import Features


class Numbers(Array):
    """numpy's."""

    def write(self, value: Any) -> torch.Tensor:
        return torch.from_numpy(np.array(value)).to(self.dtype)

    def read(self, node: Any, context: Context) -> Any:
        return super().read(node, context).numpy()


class Corrector(Entry):
    combat = OneOf(
        combat=Record(
            Combat,
            gene_means=("mean", Numbers("G")),
            gene_sds=("spread", Numbers("G")),
            batch_effects=("effects", ByName(Numbers("2 _", torch.float64))),
        )
    )

    def write(self, value: Any) -> Any:
        return self.combat.write(value) if isinstance(value, Combat) else file.content_of(**vars(correction_of(value)))

    @plain_torch()
    def read(self, node: Any, context: Context) -> Any:
        if "kind" in node:
            combat = self.combat.read(node, context)
            expect(all(len(shift) == (combat.spread > 0).sum() for shift, _ in combat.effects.values()), "other genes")
            return combat
        correction = Correction(**file.fields_of(node, file.VERSION))
        expect(context.agrees("G", len(correction.model.skipped)), "the correction of these genes")
        return Confounded._of(correction)


ENTRIES = {
    "label_column": ("target", TEXT),
    "positive_label": ("positive", TEXT),
    "optimizer_name": ("optimizer", TEXT),
    "l1_penalty": ("penalty", NUMBER),
    "bias": ("intercept", NUMBER),
    "gene_names": ("_genes", Several(TEXT, "G")),
    "feature_weights": ("_weights", Numbers("F", torch.float64)),
    "input_columns": ("_columns", ByName(NAMES)),
    "value_scale": ("_scale", Maybe(SCALE)),
    "features": (
        "_features",
        Record(
            Features,
            covariate_groups=("levels", ByName(NAMES)),
            correction=("corrector", Maybe(Corrector())),
            missing_values=("fill", Maybe(Numbers("G"))),
            feature_means=("mean", Numbers("F")),
            feature_sds=("spread", Numbers("F", is_valid=lambda sds: sds > 0)),
        ),
    ),
}
