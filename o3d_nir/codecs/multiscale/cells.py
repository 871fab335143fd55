"""A chunk's box divided into cells. Cell 0 starts at voxel 0, so all chunks agree on the cells."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from o3d_nir.bitstream.boxes import Box
from o3d_nir.cloud import Array
from o3d_nir.codecs.multiscale.occupancy import Octree
from o3d_nir.codecs.multiscale.upsampling import DENSITIES, VOXEL, Cells
from o3d_nir.kernels.keys import BITS, MASK, distinct, to_keys, to_voxels

_MARGIN = 2
"""The layers of cells that are copied outwards across a seam."""


@dataclass(frozen=True)
class Lattice:
    """`pitch` is a cell's mean side in 1 / VOXEL.

    Bit 2 * axis + side of `seams` marks a face where the cloud was cut. Keys of voxels and of cells count
    from the box's first. `inner` is the chunk's own box, where `box` has a rim around it.
    """

    box: Box
    pitch: int
    seams: int = 0
    inner: Box | None = None

    @classmethod
    def rimmed(cls, box: Box, pitch: int, seams: int) -> Self:
        """A chunk's lattice, with one more layer of cells beyond each seam.

        The chunk codes its neighbours' cells there. Without them the upsampler cannot tell the surface's
        slope, and leaves a ledge along the cut.
        """
        sides, corners = sides_of(pitch), np.array([box.low, box.high])
        cells = (corners * VOXEL + VOXEL // 2) // sides + [[-1], [2]]
        grown = -((VOXEL // 2 - cells * sides) // VOXEL) - [[0], [1]]
        low, high = np.where(seams >> np.arange(6).reshape(3, 2).T & 1, grown, corners).tolist()
        return cls(Box(tuple(low), tuple(high)), pitch, seams, box)

    def cells_of(self, voxels: Array) -> Array:
        """The sorted keys of the cells that hold the voxels with these keys."""
        if self.pitch == VOXEL:
            return voxels
        return distinct(
            to_keys((to_voxels(voxels) * VOXEL + (self._phase + VOXEL // 2)) // sides_of(self.pitch))
        )

    def octree(self, limit: int) -> Octree:
        return Octree(int(self._last.max()).bit_length(), limit, (self.pitch // VOXEL).bit_length() - 1)

    def middles(self, keys: Array, levels: int) -> Array:
        """(n, 3) voxels, one in the middle of each block of 2^`levels` cells a side, and inside the box."""
        middles = ((2 * to_voxels(keys) + 1 << levels) * sides_of(self.pitch) // 2 - self._phase) // VOXEL
        middles, inner = middles.clip(0, self.box.extent - 1) + self.box.low, self.inner or self.box
        return np.asarray(middles.clip(inner.low, inner.high) if levels else middles[inside(inner, middles)])

    def frame(self, keys: Array, density: int, guessed: bool, last: bool = True) -> Cells:
        """The cells as the upsampler sees them. The `last` stage fills the chunk's own box only.

        At a seam the last layer is repeated outwards. The network would otherwise round off the surface as
        at a real edge, and leave a crack between the chunks.
        """
        keys = keys + to_keys(np.full((1, 3), _MARGIN))
        for face in np.flatnonzero(self.seams >> np.arange(6) & 1):
            axis, side = divmod(int(face), 2)
            shift = (2 - axis) * BITS
            layer = keys[keys >> shift & MASK == _MARGIN + side * self._last[axis]]
            copies = [layer + (step * (2 * side - 1) << shift) for step in range(1, _MARGIN + 1)]
            keys = distinct(np.concatenate([keys, *copies]))
        sides, filled = sides_of(self.pitch), self.inner if last and self.inner else self.box
        phase = self._phase + _MARGIN * sides + VOXEL * np.subtract(filled.low, self.box.low)
        return Cells(keys, sides, phase, filled.extent, density, guessed)

    @property
    def _phase(self) -> Array:
        """How far into its cell the box's first voxel starts."""
        return (np.array(self.box.low) * VOXEL + VOXEL // 2) % sides_of(self.pitch) - VOXEL // 2

    @property
    def _last(self) -> Array:
        return (self.box.extent * VOXEL + self._phase - VOXEL // 2) // sides_of(self.pitch)


def inside(box: Box, voxels: Array) -> Array:
    """Which of the (n, 3) voxels."""
    x, y, z = ((box.low <= voxels) & (voxels <= box.high)).T
    return np.asarray(x & y & z)


def on_face(box: Box, face: int, voxels: Array) -> Array:
    """Which of the (n, 3) voxels lie in the box's outermost layer at the face 2 * axis + side."""
    axis, side = divmod(face, 2)
    return np.asarray(voxels[:, axis] == (box.low, box.high)[side][axis])


def sides_of(pitch: int) -> Array:
    """(3,) int64. From one whole pitch to the next, x grows by a voxel, then y, then z.

    Cells of uneven sizes upsample badly, and this way they are uneven along one axis at most.
    """
    whole, part = divmod(pitch, VOXEL)
    return whole * VOXEL + (3 * part - VOXEL * np.arange(3)).clip(0, VOXEL)


def density_class(voxels: int, cells: int, pitch: int) -> int:
    """From the voxels that a cell holds, per voxel of its face: about 1 on a thin, closed surface."""
    ratio = np.log2(voxels / cells / (pitch / VOXEL) ** 2)
    return int(np.clip(round(22 + 6 * np.arcsinh(2 * ratio)), 0, DENSITIES - 1))
