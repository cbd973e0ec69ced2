"""A fitted published network."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from .._data.sampling import Sample
from .._data.scale import Scale
from .._design.coding import DesignMatrix
from .._design.design import Design
from .._matrix.values import Matrix, dense_rows
from .._model import Block, Findings, Fit, constant_genes, squared_change
from .._numerics import draws
from .._numerics.layout import DENSE, Layout
from .._numerics.normal import normal_quantile
from .._numerics.threads import all_threads
from .._options.options import Options
from .._options.paper import Paper
from .._runtime.devices import seeded
from .._runtime.messages import progress, warn
from .._runtime.spelling import arg
from .network import Network, train

DRAW_STEPS = 7  # a row's draw is keyed on its values, coarsened to this many steps
COLLAPSED = 0.1  # of the input's variance, in the output
STILL_FALLING = 0.01  # of the loss, in the last tenth of the steps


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
    def fit(cls, sample: Sample, fitted: Scale, asked: Options, device: torch.device) -> tuple["PaperModel", Fit]:
        options = asked.paper
        assert options is not None
        raw = torch.as_tensor(dense_rows(sample.matrix, slice(None)), device=device)
        values = fitted.to_log(raw)
        mean = values.nanmean(0).nan_to_num()
        values = torch.where(values.isnan(), mean, values)
        origin, unit = mean, values.std(0)
        if options.scaling == "linear":
            origin, unit = values.amin(0), values.amax(0) - values.amin(0)
            inside = (origin >= 0) & (origin + unit <= 1) & options.as_run
            origin, unit = origin.masked_fill(inside, 0), unit.masked_fill(inside, 1)
        self = cls(
            options=options,
            scale=fitted,
            skipped=constant_genes(raw) | torch.tensor(asked.skip_genes or False, device=device),
            mean=mean,
            origin=origin,
            unit=unit + 1e-12,
            seed=asked.random_state,
            weights={},
            history=raw.new_zeros(0, 3),
        )
        return self.resume(sample, options)

    def resume(self, sample: Sample, options: Paper) -> tuple["PaperModel", Fit]:
        """Train on, with a new output layer for the discriminator, so that the batches may be others."""
        for name in ("ae_layers", "disc_layers", "code_size", "scaling", "as_run"):
            if getattr(options, name) != getattr(self.options, name):
                raise ValueError(f"The model has {name}={getattr(self.options, name)}, which can't change. Leave it.")
        device = self.mean.device
        values = torch.as_tensor(dense_rows(sample.matrix, slice(None)), device=device)
        batch = sample.design.combined()
        with seeded(self.seed + len(self.history), device), all_threads(), progress("Training") as done:
            network = Network(len(self.mean), len(batch.categories), options).to(device)
            network.load_state_dict(self.weights, strict=False)
            codes = torch.tensor(batch.codes, device=device).long()
            history = train(network, self._scaled(values).clamp(0, 1), (~values.isnan()).float(), codes, options, done)
        weights = {name: weight for name, weight in network.state_dict().items() if not name.startswith("verdict")}
        sizes = [column.nunique() for _, column in sample.design.batch.items()]
        findings = [
            Findings(True, np.nan, torch.full((size,), np.nan), torch.zeros(len(values)), torch.ones(size) > 0)
            for size in sizes
        ]
        trained = replace(self, options=options, weights=weights, history=torch.cat([self.history, history]))
        trained._warn_if_untrained(values[:: len(values) // 500 + 1])
        return trained, Fit(findings, corrects=True)

    def _network(self) -> Network:
        with torch.device("meta"):
            network = Network(len(self.mean), 1, self.options)
        network.load_state_dict(self.weights, strict=False, assign=True)
        return network.requires_grad_(False)

    def _warn_if_untrained(self, values: Tensor) -> None:
        scaled, losses = self._scaled(values), self.history[:, 0]
        output = self._network()(scaled)[0].sigmoid()
        kept = 1 - float((output - scaled).var(0).sum() / scaled.var(0).sum())
        if kept < COLLAPSED:
            warn(
                f"The network's output has collapsed to each gene's mean: it explains {max(kept, 0):.0%} of their "
                f"variance. Train for more {arg('iterations')}, lower {arg('loss_weight')}, or use the "
                "default method."
            )
        elif tenth := len(losses) // 10:
            earlier, last = losses[-2 * tenth : -tenth].mean(), losses[-tenth:].mean()
            if earlier - last > STILL_FALLING * last:
                warn(
                    f"The network hasn't converged: its loss fell by {(earlier - last) / earlier:.0%} in the last "
                    f"tenth of the steps. Train for more {arg('iterations')}."
                )

    def _scaled(self, values: Tensor) -> Tensor:
        values = torch.where((logs := self.scale.to_log(values)).isnan() | self.skipped, self.mean, logs)
        scaled = (values - self.origin) / self.unit
        return scaled.sigmoid() if self.options.scaling == "sigmoid" else scaled

    def losses(self) -> dict[str, np.ndarray]:
        return dict(zip(("ae_loss", "disc_loss", "dual_loss"), self.history.cpu().numpy().T, strict=True))

    @property
    def columns(self) -> dict[str, list[str]]:
        return {"batch": [], "protect": [], "remove": [], "order": []}

    @property
    def is_sparse(self) -> bool:
        return False

    def check(self, design: Design) -> None:
        """The network doesn't read the batch, so it corrects any."""

    def check_whole(self) -> None:
        """Raises for weights that aren't the network's."""
        if self.options.ae_layers + (self.options.disc_layers or 0) > len(self.weights):
            raise ValueError("expected weights for each layer")
        if {name for name in self._network().state_dict() if not name.startswith("verdict")} != self.weights.keys():
            raise ValueError("expected the network's weights")
        self(torch.ones(1, len(self.mean)), DesignMatrix.empty(1, self.mean.device), genes=True)

    def check_values(self, matrix: Matrix) -> None:
        self.scale.check_alike(matrix)

    def code(self, design: Design) -> DesignMatrix:
        return DesignMatrix.empty(len(design), self.mean.device)

    def __call__(self, values: Tensor, design: DesignMatrix, *, genes: bool, layout: Layout = DENSE) -> Block:
        scaled, noise = self._scaled(values), values.new_zeros(())
        if self.options.draw:  # keyed on what rounding, row order and chunking don't change
            keys = draws.row_keys((scaled * DRAW_STEPS).floor())
            noise = normal_quantile(
                draws.uniform(keys, draws.gene_keys(self.options.code_size, self.seed, keys.device))
            )
        logits, code = self._network()(scaled, noise)
        support = torch.full_like(code[:, 0], torch.nan)
        if not genes:
            return Block(code, support)
        fixed = (logits if self.options.scaling == "sigmoid" else logits.sigmoid()) * self.unit + self.origin
        fixed, still = torch.where(values.isnan(), values, fixed), torch.zeros_like(support).bool()
        change = squared_change(self.scale.to_log(values), fixed, ~still)
        return Block(code, support, self.scale.restore(fixed, values, self.seed, self.skipped), still, change)
