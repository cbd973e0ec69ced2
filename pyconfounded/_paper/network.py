"""The autoencoder, the discriminator that reads its output, and their training."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot

from .._options.paper import Paper

AE_WIDTH = 500
DISC_WIDTH = 256
DISC_WIDTHS_AS_RUN = [1024, 512, 512, 128]


def _stack(widths: list[int], after: Callable[[int], list[nn.Module]]) -> list[nn.Module]:
    return [module for ins, outs in pairwise(widths) for module in (nn.Linear(ins, outs), *after(outs))]


def _after(width: int, as_run: bool) -> list[nn.Module]:
    """What follows each layer of the discriminator."""
    if not as_run:
        return [nn.ReLU(), nn.BatchNorm1d(width), nn.Dropout(0.5)]
    norm = nn.BatchNorm1d(width, eps=1e-3)
    norm.weight.requires_grad_(False)
    return [nn.ReLU(), nn.Dropout(0.5), norm]


class Network(nn.Module):
    def __init__(self, genes: int, batches: int, options: Paper) -> None:
        super().__init__()
        inward, outward = ([first, *[AE_WIDTH] * options.ae_layers] for first in (genes, options.code_size))
        judging = [genes, *(DISC_WIDTHS_AS_RUN if options.disc_layers is None else [DISC_WIDTH] * options.disc_layers)]
        self.encoder = nn.Sequential(*_stack(inward, lambda _: [nn.ELU()]), nn.Linear(inward[-1], 2 * outward[0]))
        self.decoder = nn.Sequential(*_stack(outward, lambda _: [nn.ELU()]), nn.Linear(outward[-1], genes))
        self.discriminator = nn.Sequential(*_stack(judging, lambda width: _after(width, options.as_run)))
        self.verdict = nn.Linear(judging[-1], batches)
        self.as_run = options.as_run
        for layer in self.modules():
            if self.as_run and isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, scaled: Tensor, noise: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        """The output's logits, decoded from a code that standard normal `noise` draws, and the code's mean."""
        mean, log_variance = self.encoder(scaled).chunk(2, 1)
        return self.decoder(mean + noise * (log_variance / 2).exp()), mean

    def losses(self, scaled: Tensor, observed: Tensor, batch: Tensor, weight: float) -> tuple[Tensor, Tensor]:
        """The autoencoder's loss and the discriminator's, whose gradient reaches the autoencoder times -`weight`."""
        mean, log_variance = self.encoder(scaled).chunk(2, 1)
        logits = self.decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2
        own = binary_cross_entropy_with_logits(logits, scaled, observed) + divergence / scaled.shape[1]
        output = logits.sigmoid()
        output = output.detach() - weight * (output - output.detach())
        votes = self.verdict(self.discriminator(output))
        if self.as_run:
            return own, binary_cross_entropy_with_logits(votes, one_hot(batch, votes.shape[1]).float())
        return own, cross_entropy(votes, batch)


def train(
    network: Network, scaled: Tensor, observed: Tensor, batch: Tensor, options: Paper, done: Callable[[float], object]
) -> Tensor:
    """Train both parts at each step, and return steps x (autoencoder, discriminator, dual) losses."""
    optimizer = torch.optim.Adam(network.parameters(), options.learning_rate, fused=True)
    history, best, best_step = [], torch.inf, 0
    for step in range(options.iterations):
        count, size = len(scaled), options.minibatch_size
        rows = (torch.randint(count, (size,)) if options.as_run else torch.randperm(count)[:size]).to(scaled.device)
        with torch.enable_grad():
            own, judged = network.losses(scaled[rows], observed[rows], batch[rows], options.loss_weight)
            optimizer.zero_grad()
            (own + judged).backward()
        optimizer.step()
        history.append(torch.stack([own, judged, own - options.loss_weight * judged]).tolist())
        if not abs(dual := history[-1][2]) < torch.inf:
            raise ValueError(f"Training diverged at step {step + 1}. Lower the learning rate.")
        done(1 / options.iterations)
        if dual < best:
            best, best_step = dual, step
        elif options.early_stopping and step - best_step >= options.early_stopping:
            break
    return torch.tensor(history, device=scaled.device)
