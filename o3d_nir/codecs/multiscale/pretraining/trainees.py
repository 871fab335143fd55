"""The networks that become the priors, with their first layers, fitted side by side."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from o3d_nir.codecs.correctable import Correctable, one_cycle
from o3d_nir.codecs.multiscale.network import Network, Prior
from o3d_nir.entropy.weights import Weights
from o3d_nir.fitting.adam import AdamSettings
from o3d_nir.fitting.loop import Batch, Fittable, Schedule
from o3d_nir.kernels.mlp import UNIT

_DIVISOR = 256
_WEIGHT_DECAY = 0.03


class PriorNetwork(nn.Module):
    """A first layer in front of a `Correctable` that starts from zero, so that its change is all of it."""

    def __init__(self, kind: type[Correctable], hidden: Sequence[int]) -> None:
        super().__init__()
        self.role = kind.role
        shapes = self.role.shapes(hidden)
        self.first = nn.Linear(self.role.inputs, hidden[0])
        self.rest = kind(Network(Prior(self.role, Weights([np.zeros(shape) for shape in shapes], 1))))
        with torch.no_grad():
            for weight in self.rest.unflatten(self.rest.change)[:-2:2]:
                nn.init.kaiming_uniform_(weight, a=1)
            nn.init.normal_(self.rest.unflatten(self.rest.change)[-2], std=0.01)

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """The mean loss of traced samples."""
        if self.role.binary:
            bits = inputs[:, : self.role.inputs // 16, None] >> torch.arange(
                16, device=inputs.device, dtype=torch.int16
            )
            features = (bits & 1).flatten(1).float()
        else:
            features = inputs / UNIT
        return self.rest.data_loss(self.rest.layers(self.first(features).relu(), targets), targets)

    def prior(self) -> Prior:
        tensors = [self.first.weight, self.first.bias, *self.rest.unflatten(self.rest.change)]
        return Prior(
            self.role, Weights.quantise([tensor.detach().cpu().numpy() for tensor in tensors], _DIVISOR)
        )


class PriorNetworks(Fittable):
    """Students that share steps and nothing else. A batch is each one's inputs and targets in turn."""

    def __init__(self, trainees: Sequence[PriorNetwork]) -> None:
        super().__init__()
        self.trainees = trainees
        self.modules_ = nn.ModuleList(trainees)
        self.losses: Tensor
        self.register_buffer("losses", torch.zeros(len(trainees)))

    def forward(self, batch: Batch) -> Tensor:
        return torch.stack([trainee(*batch[2 * i : 2 * i + 2]) for i, trainee in enumerate(self.trainees)])

    def get_loss(self, results: Tensor, batch: Batch) -> Tensor:
        self.losses.lerp_(results.detach(), 0.01)
        return results.sum()

    def adam_settings(self, schedule: Schedule) -> AdamSettings:
        return one_cycle(schedule, _WEIGHT_DECAY)
