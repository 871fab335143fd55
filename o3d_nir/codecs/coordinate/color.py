"""The decoder of NIRAttribute: one network gives the colour of every voxel."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from o3d_nir import wire
from o3d_nir.bitstream.boxes import Box, ModelId
from o3d_nir.cloud import Array
from o3d_nir.codecs.coordinate.network import QuantisedNetwork
from o3d_nir.codecs.coordinate.program import FRACTION
from o3d_nir.entropy.arithmetic import ONE
from o3d_nir.entropy.logistic import probability
from o3d_nir.entropy.weights import Weights
from o3d_nir.kernels import mlp
from o3d_nir.kernels.jit import kernel

MODEL = ModelId("nirc", 1)

_SURPLUS_BITS = FRACTION - mlp.FRACTION


@dataclass(frozen=True, eq=False)
class CoordinateColor:
    network: QuantisedNetwork

    @property
    def named_weights(self) -> dict[str, Weights]:
        return {"NIRAttribute": self.network.weights}

    def to_bytes(self) -> bytes:
        return self.network.to_bytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        reader = wire.Reader(data)
        network = QuantisedNetwork.read(reader, outputs=3)
        reader.finish()
        return cls(network)

    def decode(self, payload: bytes, box: Box, voxels: Array) -> Array:
        wire.require(not payload, "a chunk has colour bytes that its model does not read")
        wire.require(self.network.frame.holds(box), "a chunk lies outside its network's frame")
        colors = np.empty(voxels.shape, np.uint8)
        _to_channels(self.network.logits(voxels).ravel(), colors.ravel())
        return colors


@kernel
def _to_channels(logits: Array, channels: Array) -> None:
    for i in range(len(logits)):
        channels[i] = (255 * probability(logits[i] >> _SURPLUS_BITS) + ONE // 2) // ONE
