"""What the small integer networks share: layers that start from a prior or from zero, and their price."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from o3d_nir.codecs.multiscale.network import Network, Role
from o3d_nir.entropy.weights import Weights
from o3d_nir.fitting.adam import AdamSettings
from o3d_nir.fitting.loop import Batch, Fittable, Schedule
from o3d_nir.kernels.mlp import UNIT


class RatePenalised(Fittable):
    """Layers that are fixed `tensors` plus a learned `change`, which is what the stream has to hold.

    A batch is a trace: the layers' int16 inputs, and the targets. `data_loss` is the mean cost of a
    sample in bits, or in what an error is worth in bits. The change is charged against `samples` of them,
    and will be quantised in steps of 1 / `divisor`.
    """

    def __init__(self, tensors: Sequence[Tensor], samples: float, divisor: int) -> None:
        super().__init__()
        self.shapes = [tensor.shape for tensor in tensors]
        self.start: Tensor
        self.register_buffer("start", torch.cat([tensor.ravel() for tensor in tensors]))
        self.change = nn.Parameter(torch.zeros_like(self.start))
        self.samples, self.divisor = samples, divisor
        self.rounding = False

    def forward(self, batch: Batch) -> Tensor:
        return self.layers(batch[0] / UNIT, batch[1])

    def layers(self, features: Tensor, targets: Tensor) -> Tensor:
        change: Tensor = self.change
        if self.rounding:
            change = change + (torch.round(change * self.divisor) / self.divisor - change).detach()
        *hidden, weight, bias = self.unflatten(self.start + change)
        for layer in zip(hidden[::2], hidden[1::2], strict=True):
            features = F.relu(F.linear(features, *layer))
        return self.head(features, weight, bias, targets)

    def head(self, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        return F.linear(features, weight, bias)

    def data_loss(self, results: Tensor, targets: Tensor) -> Tensor:
        raise NotImplementedError

    def get_loss(self, results: Tensor, batch: Batch) -> Tensor:
        # DeepCABAC spends almost nothing on a zero, and the logarithm of anything else. A 1 takes about 7
        # bits; twice that price measures better, because part of each gain is noise in the samples.
        size = 4.4 * torch.log2(1 + 8 * self.divisor * self.change.abs()).sum()
        return self.data_loss(results, batch[1]) + size / self.samples

    def adam_settings(self, schedule: Schedule) -> AdamSettings:
        return one_cycle(schedule)

    def after_step(self, done: float) -> None:
        # The last steps see the weights as they will be coded, and can make up for the rounding.
        self.rounding = done > 0.6

    def unflatten(self, flat: Tensor) -> list[Tensor]:
        pieces = flat.split([shape.numel() for shape in self.shapes])
        return [piece.view(shape) for piece, shape in zip(pieces, self.shapes, strict=True)]

    def correction(self) -> Weights:
        return Weights.quantise(
            [piece.numpy() for piece in self.unflatten(self.change.detach().cpu())], self.divisor
        )


class Correctable(RatePenalised):
    """The layers after a multiscale network's first, which start from its prior."""

    role: ClassVar[Role]

    def __init__(self, network: Network | None = None, samples: float = 1e6, divisor: int = 64) -> None:
        network = network or Network.shipped(self.role)
        weights = network.prior.weights
        tensors = [torch.tensor(level / weights.divisor, dtype=torch.float32) for level in weights.levels[2:]]
        super().__init__(tensors, samples, divisor)
        if earlier := network.correction:
            self.change.data = torch.cat(
                [torch.tensor(level.ravel() / earlier.divisor) for level in earlier.levels[-len(tensors) :]]
            ).float()


def one_cycle(schedule: Schedule, decay: float = 0.0) -> AdamSettings:
    """AdamW, with a rate that rises for a twentieth of the steps and then falls to zero."""
    steps = schedule.steps
    return AdamSettings(
        lambda step: min(20 * (step + 1), steps - step) / steps, 0.99, 1e-12, decay, decoupled=True
    )
