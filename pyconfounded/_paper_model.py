"""A fitted published network for whole matrices, with the methods of `_model.Model`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ._design import Design
from ._matrix import Matrix, dense_rows, row_blocks, stack
from ._messages import progress
from ._model import Fit, constant_genes, fit_rows
from ._paper.network import Network, train
from ._paper.options import Paper
from ._residual.stage import Findings
from ._scale import Scale


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """torch's layers draw on the global random state, so seed it and put it back."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.random.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


@dataclass
class PaperModel:
    options: Paper
    scale: Scale
    constant: Tensor
    mean: Tensor  # stands in for missing values
    origin: Tensor  # with `unit`: each gene's minimum and range, or its mean and standard deviation
    unit: Tensor
    seed: int
    weights: dict[str, Tensor]
    history: Tensor

    @classmethod
    def fit(
        cls, matrix: Matrix, design: Design, options: Paper, *, scale: str, seed: int, device: torch.device
    ) -> tuple["PaperModel", Fit]:
        raw = torch.as_tensor(dense_rows(matrix, fit_rows(matrix, design, seed)), device=device)
        fitted = Scale.fit(scale, raw)
        values = fitted.to_log(raw)
        mean = values.nanmean(0).nan_to_num()
        values = torch.where(values.isnan(), mean, values)
        origin, unit = mean, values.std(0)
        if options.scaling == "linear":
            origin, unit = values.amin(0), values.amax(0) - values.amin(0)
        self = cls(options, fitted, constant_genes(raw), mean, origin, unit + 1e-12, seed, {}, raw.new_zeros(0, 3))
        return self.resume(matrix, design, options)

    def resume(self, matrix: Matrix, design: Design, options: Paper) -> tuple["PaperModel", Fit]:
        """Train on, with a new output layer for the discriminator, so that the batches may be others."""
        for name in ("ae_layers", "disc_layers", "code_size", "scaling"):
            if getattr(options, name) != getattr(self.options, name):
                raise ValueError(f"The model has {name}={getattr(self.options, name)}, which can't change. Leave it.")
        rows, device = fit_rows(matrix, design, self.seed), self.mean.device
        values, batch = torch.as_tensor(dense_rows(matrix, rows), device=device), design[rows].combined()
        with seeded(self.seed + len(self.history), device), progress("Training") as done:
            network = Network(len(self.mean), len(batch.categories), options).to(device)
            network.load_state_dict(self.weights, strict=False)
            codes = torch.tensor(batch.codes, device=device).long()
            history = train(network, self._scaled(values).clamp(0, 1), (~values.isnan()).float(), codes, options, done)
        weights = {name: weight for name, weight in network.state_dict().items() if not name.startswith("verdict")}
        sizes = [column.nunique() for _, column in design[rows].batch.items()]
        findings = [Findings(True, np.nan, torch.full((size,), np.nan), torch.zeros(len(rows))) for size in sizes]
        trained = replace(self, options=options, weights=weights, history=torch.cat([self.history, history]))
        return trained, Fit(rows, findings, corrects=True)

    def _scaled(self, values: Tensor) -> Tensor:
        values = torch.where(values.isnan() | self.constant, self.mean, self.scale.to_log(values))
        scaled = (values - self.origin) / self.unit
        return scaled.sigmoid() if self.options.scaling == "sigmoid" else scaled

    def losses(self) -> dict[str, np.ndarray]:
        return dict(zip(("ae_loss", "disc_loss", "dual_loss"), self.history.cpu().numpy().T, strict=True))

    def check(self, design: Design) -> None:
        """The network doesn't read the batch, so it corrects any."""

    def _blocks(self, matrix: Matrix) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
        with torch.device("meta"):
            network = Network(len(self.mean), 1, self.options)
        network.load_state_dict(self.weights, strict=False, assign=True)
        network.requires_grad_(False)
        for part in row_blocks(matrix):
            values = torch.as_tensor(dense_rows(matrix, part), device=self.mean.device)
            logits, code = network(self._scaled(values))
            yield part, values, logits, code

    def embed(self, matrix: Matrix, design: Design) -> np.ndarray:
        return torch.cat([code for *_, code in self._blocks(matrix)]).cpu().numpy()

    def transform(self, matrix: Matrix, design: Design) -> tuple[Callable[[], Matrix], np.ndarray]:
        pieces, codes, dtype = [], [], self.scale.dtype(matrix)
        for part, values, logits, code in self._blocks(matrix):
            fixed = (logits if self.options.scaling == "sigmoid" else logits.sigmoid()) * self.unit + self.origin
            fixed = self.scale.restore(torch.where(values.isnan(), values, fixed), values, self.seed)
            raw = matrix[part].toarray() if sp.issparse(matrix) else matrix[part]
            block = np.where(self.constant.cpu().numpy(), raw, fixed.cpu().numpy()).astype(dtype)
            pieces.append(type(matrix)(block) if sp.issparse(matrix) else block)
            codes.append(code.cpu().numpy())
        return lambda: stack(pieces), np.vstack(codes)
