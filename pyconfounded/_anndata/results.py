"""Apply a correction to an AnnData, and record the result. Every front end ends here."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._apply.job import Job
from .._apply.output import Output
from .._correction.correction import Correction
from .._correction.data import Data
from .._correction.labelling import label_columns, labelled_rows, labeller_of
from .._data.sampling import covering_sample
from .._design.design import Design
from .._io import stores
from .._matrix.lazy import is_dask
from .._matrix.memory import check_memory
from .._matrix.values import same_format
from .._method.labels import Labeller
from .._options.options import Options
from .._runtime.files import PathLike, atomic, check_apart
from .._runtime.messages import log, require
from .._runtime.spelling import arg
from .described import claims_of
from .entries import all_slots, announce_losses, check_key, check_not_the_users, record, with_predictions
from .inputs import copy_of, embedding_of, files_of, matrix_of

CHANGE_ROWS = 2000  # a lazy layer isn't computed, so its genes' change is measured on this many rows


@dataclass
class Task:
    """An AnnData to correct, and where the results go. It refuses at once what couldn't be delivered."""

    adata: AnnData
    design: Design
    layer: str | None = None
    key: str = "confounded"
    output: str = "both"
    out: PathLike | None = None
    save_model: PathLike | None = None
    copy: bool = False
    use_rep: str | None = None
    is_mapped: bool = False  # the correction wasn't fitted on this data

    def __post_init__(self) -> None:
        claims = claims_of(self.adata, self.layer)
        if self.use_rep is None:
            matrix = matrix_of(self.adata, self.layer, lazy=True)
            self.data = Data(matrix, self.adata.var_names, self.design, self.adata.obs_names, claims)
            self.given = self.adata.X if self.layer is None else self.adata.layers[self.layer]
        else:
            self.given = embedding_of(self.adata, self.use_rep)
            self.data = Data(self.given, None, self.design, claims=claims, is_embedding=True)
            if self.use_rep == f"X_{self.key}":
                raise ValueError(f"The result would replace {self.use_rep!r}. Give another {arg('key_added')}.")
        require(self.output, ("both", "embedding"), "output")
        check_key(self.key, self.layer)
        check_not_the_users(self.adata, self.key, is_named=self.key != "confounded")
        check_apart([self.out, self.save_model], files_of(self.adata))
        if self.out is not None:
            stores.check_store_name(self.out)
        elif self.genes and not is_dask(self.given):
            check_memory(self.data.matrix)

    @property
    def genes(self) -> bool:
        return self.output == "both" and self.use_rep is None

    def mapped(self, correction: Correction, device: Any, asked: Options | None = None) -> Correction:
        """The stored correction, made ready for this data."""
        correction, self.data = correction.ready_for(self.data, device, asked or Options())
        self.is_mapped = True
        return correction

    def deliver(self, correction: Correction, device: Any, **params: Any) -> AnnData | None:
        """Returns the copy, if one was asked for. If anything fails, no file and no AnnData has changed."""
        job = correction.job(self.data, device, genes=self.genes)
        entry = self._entry(correction, job, params)
        if job.match.order is not None and (len(job.match.missing) or len(job.match.extra)):
            log.info(
                f"The data lacks {len(job.match.missing):,} of the model's genes, which count as missing values. "
                f"It has {len(job.match.extra):,} extra genes, which pass through as they are."
            )
        with ExitStack() as files:
            if self.save_model is not None:
                correction.save(files.enter_context(atomic(self.save_model)))
            if self.out is not None:
                self._write(files.enter_context(atomic(self.out)), job, job.stream(), entry)
                return None
            if self.genes and is_dask(self.given):
                some = covering_sample(self.design.combined().codes.astype(int), CHANGE_ROWS, np.random.default_rng(0))
                change = job[some].run().change * len(self.adata) / len(some)
                output = replace(replace(job, genes=False).run(), genes=job.lazy_genes(), change=change)
            else:
                output = job.run()
            adata = copy_of(self.adata) if self.copy else self.adata
            announce_losses(adata, self.key, self._slots())
            annotations = self._annotations(job, output)
        if output.genes is not None:
            adata.layers[self.key] = same_format(output.genes, self.given)
        adata.obsm[f"X_{self.key}"], adata.uns[self.key] = output.embedding, entry
        adata.obs, adata.var = annotations
        return adata if self.copy else None

    def _slots(self) -> list[tuple[str, str]]:
        return [slot for slot in all_slots(self.key) if self.genes or slot[0] not in ("layers", "var")]

    def _annotations(self, job: Job, output: Output) -> tuple[pd.DataFrame, pd.DataFrame]:
        """obs and var, with how well each sample is supported and how far each gene moved."""
        obs, var = self.adata.obs.assign(**{f"{self.key}_support": output.support}), self.adata.var.copy()
        for labeller in self._labellers(job, output.embedding):
            support = output.support if self.is_mapped else np.ones(len(obs))
            obs = with_predictions(obs, label_columns(labeller, output.embedding, support))
        if self.genes:
            skipped = job.match.to_data(job.model.skipped.cpu().numpy()[None], np.ones((1, len(var)), bool))[0]
            var[f"{self.key}_change"], var[f"{self.key}_skipped"] = np.sqrt(output.change / len(obs)), skipped
        return obs, var

    def _labellers(self, job: Job, embedding: np.ndarray) -> list[Labeller]:
        """The model's; and one for a query's own labels, if their column has another name."""
        saved = getattr(job.model, "labeller", None)
        found = [saved] if saved and (self.is_mapped or self.design.labels.shape[1]) else []
        for name, column in self.design.labels.items():
            if not saved or saved.name != str(name):
                rows = labelled_rows(column)
                found.append(labeller_of(column.iloc[rows], embedding[rows], self.design[rows].combined()))
        return found

    def _entry(self, correction: Correction, job: Job, more: dict[str, Any]) -> dict[str, Any]:
        options, model = correction.options, correction.model
        params = options.stored | {"batch_key": list(self.design.batch), "scale": model.scale.name}
        params |= {"composition": correction.diagnostics.get("composition"), "kind": getattr(model, "family", None)}
        params |= {"protect": self.design.terms, "remove": self.design.removed_terms}
        params |= {"output": self.output, "layer": self.layer, "use_rep": self.use_rep, **more}
        params |= {name: np.array(params[name]) for name in ("mask_var", "skip_genes") if params[name] is not None}
        params |= {"method": "paper", **vars(options.paper)} if options.paper else {}
        diagnostics = correction.diagnostics_of(job) if self.is_mapped else correction.diagnostics
        return record(params, diagnostics=diagnostics, losses=model.losses())

    def _write(self, path: Path, job: Job, outputs: Iterable[Output], entry: dict[str, Any]) -> None:
        announce_losses(self.adata, self.key, self._slots())
        with stores.writing(path, self.given) as writer:
            writer.copy(self.adata, self.key if self.genes else None)
            rest = []
            for output in outputs:
                if output.genes is not None:
                    writer.append(f"layers/{self.key}", self.adata.shape, output.genes)
                rest.append(replace(output, genes=None))
            whole = Output.stacked(rest)
            for name, frame in zip(("obs", "var"), self._annotations(job, whole), strict=True):
                writer.put_frame(name, frame)
            writer.put(f"obsm/X_{self.key}", whole.embedding)
            writer.put(f"uns/{self.key}", entry)
