"""The multiscale networks as Open3D-ML models."""

from collections.abc import Sequence
from itertools import batched
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from o3d_nir.cloud import Cloud
from o3d_nir.codecs import correction
from o3d_nir.codecs.base import Job
from o3d_nir.codecs.correctable import Correctable, one_cycle
from o3d_nir.codecs.fit_tasks import FitTask
from o3d_nir.codecs.multiscale import networks
from o3d_nir.codecs.multiscale.network import Network
from o3d_nir.codecs.trained import Trained
from o3d_nir.entropy.weights import Weights
from o3d_nir.fitting.adam import AdamSettings
from o3d_nir.fitting.loop import Batch, Fittable, Sampler, Schedule
from o3d_nir.host.registry import BaseModel, register
from o3d_nir.models.base import CodecHooks, colored_parts, parts_of

_EXACT, _LOSSY = Job(), Job(5.0)
_DIVISORS = (32, 512)
"""A fit's, and the finest that the integer networks have."""


class _Multiscale(CodecHooks, Fittable):
    """`networks` has each network of the codec by its role: a prior, and the `change` that travels in
    streams.

    Batches hold the outputs of the `first` layers, so those get no gradients. A change to them travels too.
    """

    kinds: ClassVar[Sequence[type[Correctable]]]

    def build(self) -> None:
        self.networks = nn.ModuleDict({kind.role.name: kind(divisor=_DIVISORS[0]) for kind in self.kinds})
        for module in self._networks:
            module.first = nn.ParameterList(nn.Parameter(tensor, False) for tensor in _first_layer(module))

    @property
    def _networks(self) -> list[Any]:
        return list(self.networks.values())

    def forward(self, batch: Batch) -> Tensor:
        """Each network's loss. A batch has the inputs and the targets of each in turn."""
        own = zip(self._networks, batched(batch, 2, strict=True), strict=True)
        return torch.stack([module.get_loss(module(pair), pair) for module, pair in own])

    def get_loss(self, results: Tensor, batch: Batch) -> Tensor:
        return results.sum()

    def adam_settings(self, schedule: Schedule) -> AdamSettings:
        return one_cycle(schedule)

    def export(self) -> dict[str, Weights]:
        found = {}
        for module in self._networks:
            prior = Network.shipped(module.role)
            tensors = [*module.first, *module.unflatten(module.start + module.change)]
            shipped = (level / prior.prior.weights.divisor for level in prior.prior.weights.levels)
            changes = [
                tensor.detach().cpu().numpy() - old for tensor, old in zip(tensors, shipped, strict=True)
            ]
            fine = Weights.quantise([change.clip(-64, 64) for change in changes], _DIVISORS[1]).levels
            fine = fine if fine[0].any() or fine[1].any() else fine[2:]
            step = _DIVISORS[1] // _DIVISORS[0]
            step = 1 if any((level % step).any() for level in fine) else step
            found[prior.key] = Weights([level // step for level in fine], _DIVISORS[1] // step)
        return found

    @torch.no_grad()
    def take(self, trained: Trained) -> None:
        for module in self._networks:
            if (network := Network.shipped(module.role).trained(trained)) and (weights := network.correction):
                own = type(module)(network)
                module.start.copy_(own.start)
                module.change.copy_(own.change)
                for index, (tensor, old) in enumerate(zip(module.first, _first_layer(module), strict=True)):
                    tensor.copy_(
                        old + torch.from_numpy(weights.levels[index] / weights.divisor)
                        if network.version > 1
                        else old
                    )

    def _sampler(self, tasks: Sequence[FitTask]) -> Sampler:
        samplers = [correction.sampler(task, torch.device("cpu")) for task in tasks]
        return lambda generator: tuple(tensor for sample in samplers for tensor in sample(generator))


@register
class MultiscaleGeometry(_Multiscale, BaseModel):
    """Its batches are decisions of the cloud's exact octree, and cells of the middle quality."""

    kinds = (networks.GeometryNetwork, networks.UpsamplingNetwork)

    def sampler(self, cloud: Cloud) -> Sampler:
        parts = parts_of(cloud)
        return self._sampler([self.encoder.tasks(parts, _EXACT)[0], self.encoder.tasks(parts, _LOSSY)[1]])


@register
class MultiscaleAttribute(_Multiscale, BaseModel):
    """Its batches are colour differences of the cloud, at the middle quality and exact."""

    kinds = (networks.ColorNetwork, networks.FilterNetwork, networks.ExactColorNetwork)

    def sampler(self, cloud: Cloud) -> Sampler:
        tasks, given = [], colored_parts(cloud)
        for job in (_LOSSY, _EXACT):
            sources = self.encoder.sources(*given, job)
            tasks += self.encoder.study(self.encoder.start(sources, job), sources, job)[1]
        return self._sampler(tasks)


def _first_layer(module: Correctable) -> list[Tensor]:
    weights = Network.shipped(module.role).prior.weights
    return [torch.tensor(level / weights.divisor, dtype=torch.float32) for level in weights.levels[:2]]
