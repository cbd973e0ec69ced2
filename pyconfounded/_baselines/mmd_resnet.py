"""MMD-ResNet (Shaham et al. 2017), the other network that the published method was to be compared with."""

import torch
from torch import Tensor, nn

BLOCKS = 3
WIDTH = 50
STEPS = 300
MINIBATCH = 256
NEIGHBOURS = 25


def _block(rank: int) -> nn.Sequential:
    last = nn.Linear(WIDTH, rank)
    nn.init.normal_(last.weight, std=1e-4)  # so that the network starts near the identity
    nn.init.zeros_(last.bias)
    return nn.Sequential(
        nn.BatchNorm1d(rank), nn.ReLU(), nn.Linear(rank, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU(), last
    )


def _some(points: Tensor) -> Tensor:
    return points[torch.randperm(len(points))[:MINIBATCH]]


def calibrate(source: Tensor, target: Tensor) -> Tensor:
    """Move the source points by residual blocks that minimise their maximum mean discrepancy from the target."""
    distances = torch.cdist(_some(target), target).sort(1).values[:, 1 : NEIGHBOURS + 1]
    widths = (distances.mean(1).median() + 1e-6) * torch.tensor([0.5, 1, 2])[:, None, None]
    blocks = nn.ModuleList(_block(source.shape[1]) for _ in range(BLOCKS))
    optimizer = torch.optim.RMSprop(blocks.parameters(), 1e-3, alpha=0.9, weight_decay=1e-4)

    def move(points: Tensor) -> Tensor:
        for block in blocks:
            points = points + block(points)
        return points

    def kernel(first: Tensor, second: Tensor) -> Tensor:
        squares = first.square().sum(1, keepdim=True) + second.square().sum(1) - 2 * first @ second.T
        return (-squares / widths.square()).exp().mean()

    with torch.enable_grad():
        for _ in range(STEPS):
            moved, goal = move(_some(source)), _some(target)
            optimizer.zero_grad()
            (kernel(moved, moved) - 2 * kernel(moved, goal) + kernel(goal, goal)).clamp_min(1e-9).sqrt().backward()
            optimizer.step()
    blocks.eval()
    return move(source).detach()
