"""A fitted published network."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from .._core.design import Design
from .._core.devices import seeded
from .._core.matrix import Matrix, dense_rows
from .._core.messages import progress
from .._core.model import Block, Findings, Fit, Plan, constant_genes, squared_change
from .._core.sampling import fit_rows
from .._core.scale import Scale
from .network import Network, train
from .options import Paper


@dataclass
class PaperModel:
    options: Paper
    scale: Scale
    skipped: Tensor
    mean: Tensor  # stands in for missing values
    origin: Tensor  # with `unit`: each gene's minimum and range, or its mean and standard deviation
    unit: Tensor
    seed: int
    weights: dict[str, Tensor]
    history: Tensor

    @classmethod
    def fit(
        cls,
        matrix: Matrix,
        design: Design,
        options: Paper,
        *,
        scale: str,
        skip: np.ndarray,
        seed: int,
        device: torch.device,
    ) -> tuple["PaperModel", Fit]:
        raw = torch.as_tensor(dense_rows(matrix, fit_rows(matrix, design, seed)), device=device)
        fitted = Scale.fit(scale, raw)
        values = fitted.to_log(raw)
        mean = values.nanmean(0).nan_to_num()
        values = torch.where(values.isnan(), mean, values)
        origin, unit = mean, values.std(0)
        if options.scaling == "linear":
            origin, unit = values.amin(0), values.amax(0) - values.amin(0)
        self = cls(
            options,
            fitted,
            constant_genes(raw) | torch.as_tensor(skip, device=device),
            mean,
            origin,
            unit + 1e-12,
            seed,
            {},
            raw.new_zeros(0, 3),
        )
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
        findings = [
            Findings(True, np.nan, torch.full((size,), np.nan), torch.zeros(len(rows)), torch.ones(size) > 0)
            for size in sizes
        ]
        trained = replace(self, options=options, weights=weights, history=torch.cat([self.history, history]))
        return trained, Fit(rows, findings, corrects=True)

    def _scaled(self, values: Tensor) -> Tensor:
        values = torch.where((logs := self.scale.to_log(values)).isnan() | self.skipped, self.mean, logs)
        scaled = (values - self.origin) / self.unit
        return scaled.sigmoid() if self.options.scaling == "sigmoid" else scaled

    def losses(self) -> dict[str, np.ndarray]:
        return dict(zip(("ae_loss", "disc_loss", "dual_loss"), self.history.cpu().numpy().T, strict=True))

    @property
    def columns(self) -> dict[str, list[str]]:
        return {"batch": [], "protect": [], "remove": []}

    def plan(self, design: Design) -> Plan:
        """The network doesn't read the batch, so it corrects any."""
        none = self.mean.new_zeros(len(design.batch), 0)
        return Plan(none.sum(1).long(), none.long(), none, none, none)

    def __call__(self, values: Tensor, plan: Plan, *, genes: bool) -> Block:
        with torch.device("meta"):
            network = Network(len(self.mean), 1, self.options)
        network.load_state_dict(self.weights, strict=False, assign=True)
        logits, code = network.requires_grad_(False)(self._scaled(values))
        support = torch.full_like(code[:, 0], torch.nan)
        if not genes:
            return Block(code, support)
        fixed = (logits if self.options.scaling == "sigmoid" else logits.sigmoid()) * self.unit + self.origin
        fixed, still = torch.where(values.isnan(), values, fixed), torch.zeros_like(support).bool()
        change = squared_change(self.scale.to_log(values), fixed, ~still)
        return Block(code, support, self.scale.restore(fixed, values, self.seed, self.skipped), still, change)
