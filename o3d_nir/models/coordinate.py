"""The paper's coordinate networks as Open3D-ML models.

Some keys depend on the cloud and the quality, which a model does not know when it is built. Its own network
is therefore that of a 10-bit cloud at quality 5, until a fit in this process makes it the cloud's. Weights
that the user has changed or loaded keep their architecture, and each fit starts from them.
"""

from typing import Any

import numpy as np
import torch

from o3d_nir.cloud import Cloud
from o3d_nir.codecs.base import Job
from o3d_nir.codecs.coordinate.encoder import CoordinateEncoder, joined
from o3d_nir.codecs.coordinate.layout import Frame
from o3d_nir.codecs.coordinate.networks import AttributeNetwork, OccupancyNetwork
from o3d_nir.codecs.coordinate.program import WEIGHT_FRACTION
from o3d_nir.codecs.coordinate.sampling import ColorSampler
from o3d_nir.codecs.trained import Trained
from o3d_nir.entropy.weights import Weights
from o3d_nir.fitting.loop import Sampler
from o3d_nir.host.registry import BaseModel, register
from o3d_nir.models.base import CodecHooks, colored_parts, parts_of

_FRAME, _POINTS, _JOB = Frame((0, 0, 0), 10), 800_000, Job(quality=5)


def _arguments(encoder: CoordinateEncoder) -> dict[str, Any]:
    plan = encoder.plan(_FRAME, _POINTS, _JOB)
    return {"architecture": plan.architecture, "recipe": plan.recipe}


class _Coordinate(CodecHooks):
    layers: Any
    recipe: Any

    def export(self) -> dict[str, Weights]:
        tensors = (tensor.detach().cpu().numpy().clip(-1e4, 1e4) for tensor in self.layers.parameters())
        return {self.encoder.name: Weights.quantise(tensors, 1 << WEIGHT_FRACTION)}

    def take(self, trained: Trained) -> None:
        if weights := trained.weights.get(self.encoder.name):
            network = AttributeNetwork(self.encoder.architecture_of(weights), self.recipe)
            network.load_weights(weights)
            self.layers = network.layers


@register
class NIRGeometry(_Coordinate, OccupancyNetwork, BaseModel):
    """Its batches are voxels of the cloud's non-empty cubes, with their occupancy."""

    @staticmethod
    def network_arguments(encoder: Any) -> dict[str, Any]:
        return {**_arguments(encoder), "alpha": 1 - encoder.beta}

    def sampler(self, cloud: Cloud) -> Sampler:
        """Also sets the loss's alpha and penalty for this cloud."""
        voxels, frame = joined(parts_of(cloud))
        sampler = self.encoder.sampler(voxels, frame, torch.device("cpu"))
        self.alpha = 1 - sampler.beta
        self.follow(self.encoder.plan(frame, len(voxels), _JOB).recipe)
        return sampler


@register
class NIRAttribute(_Coordinate, AttributeNetwork, BaseModel):
    """Its batches are the cloud's voxels, with their colours."""

    network_arguments = staticmethod(_arguments)

    def sampler(self, cloud: Cloud) -> Sampler:
        """Also sets the loss's penalty for this cloud."""
        parts, colors = colored_parts(cloud)
        voxels, frame = joined(parts)
        self.follow(self.encoder.plan(frame, len(voxels), _JOB).recipe)
        return ColorSampler(
            voxels, np.concatenate(colors), frame, self.encoder.batch_size, torch.device("cpu")
        )
