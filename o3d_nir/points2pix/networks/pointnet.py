"""PointNet (Qi et al., 2017) up to its global feature: Eq. 5 and 6."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_max_pool2d


class PooledMLP(nn.Module):
    """The same layers on each of (batch, n, 3) points, then each feature's maximum: (batch, widths[-1])."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        pairs = pairwise((3, *widths[:-1]))
        self.hidden = nn.Sequential(*(layer for pair in pairs for layer in (nn.Linear(*pair), nn.ReLU(True))))
        self.last = nn.Linear(widths[-2], widths[-1])

    def forward(self, points: Tensor) -> Tensor:
        # A maximum's gradient reaches one point. Finding that first spares the widest layer's backward pass.
        with torch.no_grad():
            features = self.last(self.hidden(points))[:, None].permute(0, 3, 1, 2)
            _, winners = adaptive_max_pool2d(features, 1, return_indices=True)  # far faster than argmax
        hidden = self.hidden(points.gather(1, winners[:, :, 0].expand(-1, -1, 3)))
        return (hidden * self.last.weight).sum(2) + self.last.bias


class PointNet(nn.Module):
    """It has no batch normalisation, since pix2pix trains on one picture at a time."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        hidden = max(widths[-1] // 4, 9)
        matrix = nn.Linear(hidden, 9)
        nn.init.zeros_(matrix.weight)
        matrix.bias = nn.Parameter(torch.eye(3).flatten())
        self.transform = nn.Sequential(PooledMLP(widths), nn.Linear(widths[-1], hidden), nn.ReLU(), matrix)
        self.features = PooledMLP(widths)

    def forward(self, points: Tensor) -> Tensor:
        return self.features(points @ self.transform(points).view(-1, 3, 3))
