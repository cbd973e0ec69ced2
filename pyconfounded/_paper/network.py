"""The autoencoder, the discriminator that reads its output, and their training."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from .options import Paper

AE_WIDTH = 500
DISC_WIDTH = 256


def _stack(widths: list[int], after: Callable[[int], list[nn.Module]]) -> list[nn.Module]:
    return [module for ins, outs in pairwise(widths) for module in (nn.Linear(ins, outs), *after(outs))]


class Network(nn.Module):
    def __init__(self, genes: int, batches: int, options: Paper) -> None:
        super().__init__()
        inward, outward = ([first, *[AE_WIDTH] * options.ae_layers] for first in (genes, options.code_size))
        judging = [genes, *[DISC_WIDTH] * options.disc_layers]
        self.encoder = nn.Sequential(*_stack(inward, lambda _: [nn.ELU()]), nn.Linear(inward[-1], 2 * outward[0]))
        self.decoder = nn.Sequential(*_stack(outward, lambda _: [nn.ELU()]), nn.Linear(outward[-1], genes))
        self.discriminator = nn.Sequential(
            *_stack(judging, lambda width: [nn.ReLU(), nn.BatchNorm1d(width), nn.Dropout(0.5)])
        )
        self.verdict = nn.Linear(judging[-1], batches)

    def forward(self, scaled: Tensor) -> tuple[Tensor, Tensor]:
        """The output's logits and the code, which is not sampled here."""
        code = self.encoder(scaled).chunk(2, 1)[0]
        return self.decoder(code), code

    def losses(self, scaled: Tensor, observed: Tensor, batch: Tensor, weight: float) -> tuple[Tensor, Tensor]:
        """The autoencoder's loss and the discriminator's, whose gradient reaches the autoencoder times -`weight`."""
        mean, log_variance = self.encoder(scaled).float().chunk(2, 1)
        logits = self.decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp()).float()
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2
        own = binary_cross_entropy_with_logits(logits, scaled, observed) + divergence / scaled.shape[1]
        output = logits.sigmoid()
        output = output.detach() - weight * (output - output.detach())
        return own, cross_entropy(self.verdict(self.discriminator(output)).float(), batch)


def train(
    network: Network, scaled: Tensor, observed: Tensor, batch: Tensor, options: Paper, done: Callable[[float], object]
) -> Tensor:
    """Train both parts at each step, and return steps x (autoencoder, discriminator, dual) losses."""
    optimizer = torch.optim.Adam(network.parameters(), options.learning_rate, fused=True)
    history, best, best_step = [], torch.inf, 0
    for step in range(options.iterations):
        rows = torch.randperm(len(scaled), device=scaled.device)[: options.minibatch_size]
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
