"""The decoder of NIRGeometry: the voxels of the non-empty cubes whose occupancy passes the threshold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from o3d_nir import wire
from o3d_nir.bitstream.boxes import Box, ModelId
from o3d_nir.cloud import Array
from o3d_nir.codecs.coordinate import cubes
from o3d_nir.codecs.coordinate.network import QuantisedNetwork
from o3d_nir.codecs.coordinate.program import HIGHEST, LOWEST
from o3d_nir.entropy.weights import Weights
from o3d_nir.kernels.keys import to_keys, to_voxels

MODEL = ModelId("nirg", 1)
ALWAYS = HIGHEST + 1
"""A score above every threshold."""

_VOXELS_PER_BATCH = 1 << 20


@dataclass(frozen=True, eq=False)
class OccupancyField:
    """A network that scores the voxels of cubes with 2**cube_bits voxels a side."""

    network: QuantisedNetwork
    cube_bits: int

    def scores(self, occupied_cubes: Array, box: Box) -> Iterator[tuple[Array, Array]]:
        """Batches of (cubes, voxels a cube): each voxel's key in the network's frame, and its int32 score.

        The score is the logit, except that no voxel outside the box can pass, and each cube's best must.
        """
        inside = cubes.inside_cube(self.cube_bits)
        batch = _VOXELS_PER_BATCH // len(inside)
        for start in range(0, len(occupied_cubes), batch):
            corners = occupied_cubes[start : start + batch] << self.cube_bits
            voxels = corners[:, None] + inside
            scores = self.network.logits(voxels.reshape(-1, 3)).reshape(len(corners), -1).astype(np.int32)
            (cut,) = ((corners < box.low) | (corners + inside[-1] > box.high)).any(axis=1).nonzero()
            outside = ((voxels[cut] < box.low) | (voxels[cut] > box.high)).any(axis=2)
            scores[cut] = np.where(outside, LOWEST - 1, scores[cut])
            scores[np.arange(len(corners)), scores.argmax(axis=1)] = ALWAYS
            yield to_keys(corners - self.network.frame.origin)[:, None] + to_keys(inside), scores


@dataclass(frozen=True, eq=False)
class CoordinateGeometry:
    """`threshold` is the logit of the paper's tau, in 1 / UNIT."""

    field: OccupancyField
    threshold: int

    @property
    def named_weights(self) -> dict[str, Weights]:
        return {"NIRGeometry": self.field.network.weights}

    def to_bytes(self) -> bytes:
        return self.field.network.to_bytes() + wire.uint(self.field.cube_bits) + wire.sint(self.threshold)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        reader = wire.Reader(data)
        network = QuantisedNetwork.read(reader, outputs=1)
        cube_bits, threshold = reader.uint(cubes.MAX_CUBE_BITS), reader.sint(HIGHEST)
        reader.finish()
        return cls(OccupancyField(network, cube_bits), threshold)

    def decode(self, payload: bytes, box: Box, count: int) -> Array:
        frame = self.field.network.frame
        wire.require(frame.holds(box), "a chunk lies outside its network's frame")
        found = []
        for keys, scores in self.field.scores(cubes.decode(payload, box, self.field.cube_bits, count), box):
            found.append(keys[scores > self.threshold])
            count -= len(found[-1])
            wire.require(count >= 0, "a chunk holds more voxels than it declares")
        return to_voxels(np.sort(np.concatenate(found))) + frame.origin
