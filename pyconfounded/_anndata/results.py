"""Apply a correction to an AnnData, and record the result. Every front end ends here."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from anndata import AnnData

from .._apply.dask import Cluster, lazy_genes
from .._apply.output import Output
from .._core.design import Design
from .._core.files import PathLike, atomic, check_apart
from .._core.lazy import is_dask
from .._core.matrix import same_format
from .._core.memory import check_memory
from .._core.messages import require
from .._correction.correction import Correction, Data
from .._io import stores
from .entries import announce_losses, check_key, record
from .inputs import copy_of, files_of, matrix_of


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

    def __post_init__(self) -> None:
        self.data = Data(matrix_of(self.adata, self.layer, lazy=True), self.adata.var_names, self.design)
        self.given = self.adata.X if self.layer is None else self.adata.layers[self.layer]
        require(self.output, ("both", "embedding"), "output")
        check_key(self.key, self.layer)
        check_apart([self.out, self.save_model], files_of(self.adata))
        if self.out is not None:
            stores.check_store_name(self.out)
        elif self.genes and not is_dask(self.given):
            check_memory(self.data.matrix)

    @property
    def genes(self) -> bool:
        return self.output == "both"

    def deliver(
        self, correction: Correction, device: Any, cluster: Cluster | None = None, **params: Any
    ) -> AnnData | None:
        """Returns the copy, if one was asked for. If anything fails, no file and no AnnData has changed."""
        job, entry = correction.job(self.data, genes=self.genes), self._entry(correction, params)
        with ExitStack() as files:
            if self.save_model is not None:
                correction.save(files.enter_context(atomic(self.save_model)))
            if self.out is not None:
                self._write(
                    files.enter_context(atomic(self.out)),
                    cluster.stream(job, device) if cluster else job.stream(),
                    entry,
                )
                return None
            if self.genes and is_dask(self.given):
                output = replace(replace(job, genes=False).run(), genes=lazy_genes(job, device))
            else:
                output = job.run()
            adata = copy_of(self.adata) if self.copy else self.adata
            announce_losses(adata, self.key, self._slots())
        if output.genes is not None:
            adata.layers[self.key] = same_format(output.genes, self.given)
        adata.obsm[f"X_{self.key}"], adata.uns[self.key] = output.embedding, entry
        return adata if self.copy else None

    def _slots(self) -> list[tuple[str, str]]:
        return [("obsm", f"X_{self.key}"), ("uns", self.key), *[("layers", self.key)] * self.genes]

    def _entry(self, correction: Correction, more: dict[str, Any]) -> dict[str, Any]:
        options, model = correction.options, correction.model
        params = vars(options) | {"batch_key": list(self.design.batch), "scale": model.scale.name}
        params |= {"composition": correction.diagnostics.get("composition")}
        params |= {"protect": list(self.design.protect), "remove": list(self.design.remove)}
        params |= {"output": self.output, "layer": self.layer, **more}
        params |= {name: np.array(params[name]) for name in ("mask_var", "skip_genes") if params[name] is not None}
        params |= {"method": "paper", **vars(options.paper)} if options.paper else {}
        return record(params, diagnostics=correction.diagnostics, losses=model.losses())

    def _write(self, path: Path, outputs: Iterable[Output], entry: dict[str, Any]) -> None:
        announce_losses(self.adata, self.key, self._slots())
        with stores.writing(path, self.given) as writer:
            writer.copy(self.adata, self.key if self.genes else None)
            rest = []
            for output in outputs:
                if output.genes is not None:
                    writer.append(f"layers/{self.key}", self.adata.shape, output.genes)
                rest.append(replace(output, genes=None))
            writer.put(f"obsm/X_{self.key}", Output.stacked(rest).embedding)
            writer.put(f"uns/{self.key}", entry)
