"""The multiscale networks as Open3D-ML models."""

import torch

from o3d_nir.cloud import Cloud
from o3d_nir.codecs import correction
from o3d_nir.codecs.base import Job
from o3d_nir.codecs.multiscale.networks import ColorNetwork, GeometryNetwork
from o3d_nir.fitting.loop import Sampler
from o3d_nir.host.registry import BaseModel, register
from o3d_nir.models.base import CodecHooks, colored_parts, parts_of

_MIDDLE_QUALITY = 5.0


@register
class MultiscaleGeometry(CodecHooks, GeometryNetwork, BaseModel):
    """Its batches are decisions of the cloud's exact octree."""

    def sampler(self, cloud: Cloud) -> Sampler:
        return correction.sampler(self.encoder.fit(parts_of(cloud), Job()), torch.device("cpu"))


@register
class MultiscaleAttribute(CodecHooks, ColorNetwork, BaseModel):
    """Its batches are colour differences of the cloud at the middle quality."""

    def sampler(self, cloud: Cloud) -> Sampler:
        job = Job(_MIDDLE_QUALITY)
        sources = self.encoder.sources(*colored_parts(cloud), job)
        tasks = self.encoder.study(self.encoder.start(sources, job), sources, job)[1]
        return correction.sampler(tasks[0], torch.device("cpu"))
