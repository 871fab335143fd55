"""The networks and losses of Ruan et al., "Point Cloud Compression with Implicit Neural Representations".

A batch is (positions, targets): (n, 3) in [-1, 1], and (n, outputs) in [0, 1].
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from o3d_nir.codecs.coordinate.layout import Architecture
from o3d_nir.entropy.weights import Weights
from o3d_nir.fitting.adam import AdamSettings
from o3d_nir.fitting.loop import Batch, Fittable, Schedule

Decay = Literal["quarters", "linear"]

_LINEAR_RISE = 0.03
_SURE_MARGIN = 15


@dataclass(frozen=True)
class Optimisation:
    """How the parameters are fitted. `penalty` is lambda / |X| of Eqs. 2 and 3; `divisor` is 1 / Delta.

    The penalty rises from zero over the first `warmup` of the steps. Over the last `settling` of them the
    parameters are fixed, a few at a time, at their quantised values.
    """

    penalty: float
    divisor: int
    decay: Decay
    final_learning_rate: float
    adam_beta2: float
    weight_decay: float
    warmup: float
    settling: float


class PositionalEncoding(nn.Module):
    """Eq. 1, from (n, 3) positions to (n, 3 (2 L + 1)): x, then its sines and cosines."""

    rates: Tensor
    phases: Tensor

    def __init__(self, frequencies: int, pi: bool) -> None:
        super().__init__()
        self.frequencies = frequencies
        rates = (math.pi if pi else 1) * 2.0 ** torch.arange(frequencies)
        phases = torch.tensor([0, math.pi / 2]).repeat_interleave(3)
        self.register_buffer("rates", rates.repeat_interleave(6), persistent=False)
        self.register_buffer("phases", phases.repeat(frequencies), persistent=False)

    def forward(self, positions: Tensor) -> Tensor:
        angles = torch.addcmul(self.phases, positions.repeat(1, 2 * self.frequencies), self.rates)
        return torch.cat([positions, angles.sin_()], dim=1)


class LayerNorm(nn.LayerNorm):
    """Stays in its input's type. Autocast on a GPU would widen it, and all that follows, to float32."""

    def forward(self, input: Tensor) -> Tensor:
        if input.dtype == self.weight.dtype:
            return super().forward(input)
        with torch.autocast(input.device.type, enabled=False):
            gain, bias = self.weight.to(input.dtype), self.bias.to(input.dtype)
            return functional.layer_norm(input, self.normalized_shape, gain, bias, self.eps)


class ResidualBlock(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.down, self.up, self.norm = nn.Linear(width, hidden), nn.Linear(hidden, width), LayerNorm(width)

    def forward(self, trunk: Tensor) -> Tensor:
        return self.norm(self.up(self.down(trunk).relu_())).add_(trunk).relu_()


class CoordinateNetwork(Fittable):
    """Fig. 2. `forward` gives logits: each loss applies the sigmoid itself, where it loses no precision."""

    penalty: Tensor

    def __init__(self, architecture: Architecture, recipe: Optimisation) -> None:
        super().__init__()
        width = architecture.width
        self.layers = nn.Sequential(
            PositionalEncoding(architecture.frequencies, architecture.pi),
            nn.Linear(architecture.inputs, width),
            LayerNorm(width),
            *(ResidualBlock(width, architecture.hidden) for _ in range(architecture.blocks)),
            nn.Linear(width, architecture.outputs),
        )
        self.register_buffer("penalty", torch.zeros(()))
        self.follow(recipe)

    def follow(self, recipe: Optimisation) -> None:
        """Get ready for the first step of `recipe`."""
        self.recipe = recipe
        self.penalty.fill_(0 if recipe.warmup else recipe.penalty)

    @torch.no_grad()
    def load_weights(self, weights: Weights) -> None:
        for parameter, level in zip(self.layers.parameters(), weights.levels, strict=True):
            parameter.copy_(torch.from_numpy(level / weights.divisor))

    def forward(self, batch: Batch) -> Tensor:
        return self.layers(batch[0])

    @abstractmethod
    def distortion(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The mean over the batch."""

    def get_loss(self, results: Tensor, batch: Batch) -> Tensor:
        """Eqs. 2 and 3."""
        l1 = torch.cat([parameter.flatten() for parameter in self.layers.parameters()]).abs().sum()
        return self.distortion(results, batch[1]) + self.penalty * l1

    def adam_settings(self, schedule: Schedule) -> AdamSettings:
        recipe = self.recipe
        end = recipe.final_learning_rate / schedule.learning_rate
        return AdamSettings(
            lambda step: decayed(recipe.decay, step / schedule.steps, end),
            recipe.adam_beta2,
            weight_decay=recipe.weight_decay,
        )

    def after_step(self, done: float) -> None:
        recipe = self.recipe
        if recipe.warmup:
            self.penalty.fill_(recipe.penalty * min(done / recipe.warmup, 1))
        if done > 1 - recipe.settling:
            self.settle(1 - (1 - done) / recipe.settling)

    def settle(self, share: float) -> None:
        """Round the first `share` of each tensor's columns, so that the others can make up for the error.

        A step is much smaller than Delta by now, so rounding after each one holds a column still.
        """
        columns = [tensor[..., : math.ceil(share * tensor.shape[-1])] for tensor in self.parameters()]
        torch._foreach_mul_(columns, self.recipe.divisor)
        torch._foreach_round_(columns)
        torch._foreach_div_(columns, self.recipe.divisor)


class OccupancyNetwork(CoordinateNetwork):
    """The paper's f. `alpha` is the share of empty voxels in a batch."""

    def __init__(self, architecture: Architecture, recipe: Optimisation, alpha: float) -> None:
        super().__init__(architecture, recipe)
        self.alpha = alpha

    def distortion(self, logits: Tensor, targets: Tensor) -> Tensor:
        return focal_loss(logits, targets, self.alpha)


class AttributeNetwork(CoordinateNetwork):
    """The paper's g."""

    def distortion(self, logits: Tensor, targets: Tensor) -> Tensor:
        return color_loss(logits, targets)


def focal_loss(logits: Tensor, occupied: Tensor, alpha: float) -> Tensor:
    """The mean of Eqs. 4 to 6."""
    # Beyond the clamp the loss is under 1e-19, and its gradients become denormals, which stall a CPU.
    margins = (logits * (2 * occupied - 1)).clamp(max=_SURE_MARGIN)
    balance = 1 - alpha + (2 * alpha - 1) * occupied
    return -(balance * torch.sigmoid(-margins).square() * functional.logsigmoid(margins)).mean()


def color_loss(logits: Tensor, colors: Tensor) -> Tensor:
    """The mean of Eq. 7."""
    return functional.mse_loss(torch.sigmoid(logits), colors, reduction="sum") / len(colors)


def decayed(decay: Decay, done: float, end: float) -> float:
    """The learning rate as a share of its peak, falling to `end`."""
    if decay == "quarters":
        return end ** (min(int(4 * done), 3) / 3)
    return min(0.01 + done / _LINEAR_RISE, 1 - (1 - end) * done)
