"""The multiscale geometry model: an exact octree of cells, then, if they exceed a voxel, upsampling."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from o3d_nir.bitstream import wire
from o3d_nir.bitstream.interface import Box, ModelId
from o3d_nir.bitstream.multiscale import occupancy, upsampling
from o3d_nir.bitstream.multiscale.network import Network
from o3d_nir.bitstream.multiscale.upsampling import DENSITIES, SIDE, VOXEL, Cells, Selection
from o3d_nir.cloud import Array
from o3d_nir.kernels import arithmetic
from o3d_nir.kernels.keys import BITS, MASK, distinct, to_keys, to_voxels
from o3d_nir.kernels.trace import Trace

MODEL = ModelId("msg", 1)
THRESHOLD_UNIT = arithmetic.ONE // 128

_MARGIN = 2
"""The layers of cells that are copied outwards across a seam."""


@dataclass(frozen=True)
class Upsampler:
    """`density` tells the network how full the cells are; see `density_class`."""

    network: Network
    density: int
    selection: Selection


@dataclass(frozen=True)
class GeometryModel:
    """`pitch` is a cell's side in 1 / VOXEL; `rate` is the learning rate of the octree's last layer."""

    octree: Network
    rate: int
    pitch: int = VOXEL
    upsampler: Upsampler | None = None

    def to_bytes(self) -> bytes:
        data = self.octree.to_bytes() + wire.uint(self.rate, self.pitch - VOXEL)
        if self.upsampler:
            threshold, pooling = self.upsampler.selection
            data += self.upsampler.network.to_bytes()
            data += wire.uint(self.upsampler.density, threshold // THRESHOLD_UNIT, pooling)
        return data

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        reader = wire.Reader(data)
        octree, rate = Network.read(reader, occupancy.ROLE), reader.uint(255)
        pitch = VOXEL + reader.uint((SIDE - 1) * VOXEL)
        if pitch == VOXEL:
            return cls(octree, rate)
        network, density = Network.read(reader, upsampling.ROLE), reader.uint(DENSITIES - 1)
        selection = Selection(reader.uint(127) * THRESHOLD_UNIT, reader.uint(8))
        return cls(octree, rate, pitch, Upsampler(network, density, selection))

    def cells_of(self, voxels: Array, box: Box) -> Array:
        """The sorted keys of the cells that hold `voxels`."""
        if self.pitch == VOXEL:
            return to_keys(voxels - box.low)
        return distinct(to_keys(self._cell(voxels) - self._cell(np.array(box.low))))

    def encode_cells(self, cells: Array, box: Box, trace: Trace | None = None) -> bytes:
        tree = self._tree(box, len(cells))
        coder = arithmetic.writer(16 * tree.levels * (len(cells) + 1))
        occupancy.code_octree(coder, self.octree.mlp, self.rate, tree, cells, trace or Trace.off())
        return arithmetic.finish(coder)

    def decode(self, payload: bytes, box: Box, count: int) -> Array:
        """A lossy payload starts with a byte of seams: bit 2 * axis + side marks a face that was cut."""
        reader = wire.Reader(payload)
        seams = reader.uint(63) if self.upsampler else 0
        coder, tree = arithmetic.reader(reader.rest()), self._tree(box, count)
        keys = occupancy.code_octree(
            coder, self.octree.mlp, self.rate, tree, np.empty(0, np.int64), Trace.off()
        )
        if self.upsampler:
            cells = self.frame(keys, box, seams, self.upsampler.density)
            found = upsampling.upsample(self.upsampler.network.mlp, cells, self.upsampler.selection, count)
            keys = np.sort(wire.present(found, "it holds more voxels than it declares")[0])
        voxels = to_voxels(keys) + box.low
        wire.require(box.holds(voxels), "a voxel is outside its box")
        return voxels

    def frame(self, keys: Array, box: Box, seams: int, density: int) -> Cells:
        """The cells as the upsampler sees them.

        Where the cloud was cut, the last layer is repeated outwards. The network would otherwise round off
        the surface as at a real edge, and leave a crack between the chunks.
        """
        last = self._cell(np.array(box.high)) - self._cell(np.array(box.low))
        keys = keys + to_keys(np.full((1, 3), _MARGIN))
        for face in np.flatnonzero(seams >> np.arange(6) & 1):
            axis, side = divmod(int(face), 2)
            shift = (2 - axis) * BITS
            layer = keys[keys >> shift & MASK == _MARGIN + side * last[axis]]
            copies = [layer + (step * (2 * side - 1) << shift) for step in range(1, _MARGIN + 1)]
            keys = distinct(np.concatenate([keys, *copies]))
        phase = np.array(box.low) * VOXEL - (self._cell(np.array(box.low)) - _MARGIN) * self.pitch
        return Cells(keys, self.pitch, phase, box.extent, density)

    def _cell(self, voxels: Array) -> Array:
        return (voxels * VOXEL + VOXEL // 2) // self.pitch

    def _tree(self, box: Box, limit: int) -> occupancy.Octree:
        span = self._cell(np.array(box.high)) - self._cell(np.array(box.low))
        return occupancy.Octree(int(span.max()).bit_length(), limit, (self.pitch // VOXEL).bit_length() - 1)


def density_class(voxels: int, cells: int, pitch: int) -> int:
    """From the voxels that a cell holds, per voxel of its face: about 1 on a thin, closed surface."""
    ratio = np.log2(voxels / cells / (pitch / VOXEL) ** 2)
    return int(np.clip(round(22 + 12 * np.arcsinh(ratio * 2) / 2), 0, DENSITIES - 1))
