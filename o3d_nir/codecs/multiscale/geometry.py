"""The multiscale geometry model: an exact octree of cells, then, if they exceed a voxel, upsampling.

Each cell is upsampled on its own, so large ones disagree at their borders. Their voxels are therefore
gathered into smaller cells and upsampled again, which closes the gaps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from o3d_nir import wire
from o3d_nir.bitstream.boxes import MAX_EXTENT, Box, ModelId
from o3d_nir.cloud import Array
from o3d_nir.codecs import priors
from o3d_nir.codecs.multiscale import occupancy, upsampling
from o3d_nir.codecs.multiscale.cells import Lattice
from o3d_nir.codecs.multiscale.network import Network, Networks, read_networks, shared_bytes
from o3d_nir.codecs.multiscale.upsampling import DENSITIES, SIDE, VOXEL, Cells, Selection
from o3d_nir.entropy import arithmetic
from o3d_nir.kernels.keys import to_voxels
from o3d_nir.kernels.learner import Rates
from o3d_nir.kernels.trace import Trace

MODEL = ModelId("msg", 1)
THRESHOLD_UNIT = arithmetic.ONE // 128
MAX_STAGES = 4

_EARLY_ROOM, _MOST_ROOM = 16, 1 << 23
"""Before the last stage, the most cells or voxels: for each row that the chunk declares, and in all."""


class Stage(NamedTuple):
    """One upsampling, from cells of `pitch`. `density` tells the network how full they are."""

    pitch: int
    density: int
    selection: Selection


@dataclass(frozen=True)
class GeometryParameters(Networks):
    """Exact if it has no `stages`. Only the last stage uses the upsampler's correction."""

    octree: Network
    rates: Rates
    stages: Sequence[Stage] = ()
    upsampler: Network | None = None

    @property
    def pitch(self) -> int:
        return self.stages[0].pitch if self.stages else VOXEL

    def to_bytes(self) -> bytes:
        settings = wire.uint(*self.rates, len(self.stages))
        for pitch, density, (threshold, pooling) in self.stages:
            settings += wire.uint(pitch, density, threshold // THRESHOLD_UNIT, pooling)
        return shared_bytes(settings, self.octree, self.upsampler)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        reader = wire.Reader(data)
        names, rates = priors.read_names(reader), Rates(*(reader.uint(127) for _ in Rates._fields))
        stages = []
        for _ in range(reader.uint(MAX_STAGES)):
            pitch, density = reader.uint(SIDE * VOXEL, least=VOXEL + 1), reader.uint(DENSITIES - 1)
            stages.append(Stage(pitch, density, Selection(reader.uint(127) * THRESHOLD_UNIT, reader.uint(8))))
        roles = [occupancy.ROLE, upsampling.ROLE] if stages else [occupancy.ROLE]
        octree, *upsampler = read_networks(reader, names, roles)
        return cls(octree, rates, stages, *upsampler)

    def encode_cells(self, lattice: Lattice, cells: Array, trace: Trace | None = None) -> bytes:
        """The payload: for lossy geometry the seams, and then the octree."""
        tree = lattice.octree(len(cells))
        coder = arithmetic.writer(16 * tree.levels * (len(cells) + 1))
        occupancy.code_octree(coder, self.octree.mlp, self.rates, tree, cells, trace or Trace.off())
        return (wire.uint(lattice.seams) if lattice.pitch > VOXEL else b"") + arithmetic.finish(coder)

    def decode(self, payload: bytes, box: Box, count: int) -> Array:
        lattice, keys, _ = self._read_cells(payload, box, count, 0)
        if self.upsampler:
            cells = self.last_cells(lattice, keys, self._room(count))
            keys = np.sort(
                upsampling.upsample(self.upsampler.mlp, cells, self.stages[-1].selection, count)[0]
            )
        voxels = to_voxels(keys) + box.low
        wire.require(box.holds(voxels), "a voxel is outside its box")
        return voxels

    def decode_coarse(self, payload: bytes, box: Box, count: int, level: int) -> Array:
        """The middle voxels of the octree's nodes of about 2^`level` voxels a side, or of its cells."""
        lattice, keys, unread = self._read_cells(payload, box, count, level)
        return lattice.middles(keys, unread)

    def _room(self, count: int) -> int:
        return min(count * _EARLY_ROOM, _MOST_ROOM) if self.stages else count

    def _read_cells(self, payload: bytes, box: Box, count: int, level: int) -> tuple[Lattice, Array, int]:
        """The lattice, its octree's nodes at `level`, and how many of the octree's levels lie below them."""
        reader = wire.Reader(payload)
        lattice = Lattice.rimmed(box, self.pitch, reader.uint(63) if self.stages else 0)
        wire.require(lattice.box.extent.max() <= MAX_EXTENT, "a chunk's rim is too wide")
        tree = lattice.octree(self._room(count))
        unread = min(max(level - tree.scale, 0), tree.levels)
        top = tree._replace(levels=tree.levels - unread, scale=tree.scale + unread)
        coder, unknown = arithmetic.reader(reader.rest()), np.empty(0, np.int64)
        keys = occupancy.code_octree(coder, self.octree.mlp, self.rates, top, unknown, Trace.off())
        return lattice, keys, unread

    def last_cells(self, lattice: Lattice, keys: Array, room: int) -> Cells:
        """From the coded cells, through every stage but the last, to the cells that it starts from."""
        for i, (stage, following) in enumerate(pairwise(self.stages)):
            cells = lattice.frame(keys, stage.density, guessed=i > 0, last=False)
            prior = wire.present(self.upsampler, "it lacks an upsampler").prior
            voxels = upsampling.upsample(prior.mlp, cells, stage.selection, room)[0]
            lattice = replace(lattice, pitch=following.pitch)
            keys = lattice.cells_of(voxels)
        return lattice.frame(keys, self.stages[-1].density, guessed=len(self.stages) > 1)
