"""Finds where a lossy chunk meets its neighbours, so that the models can hide the cut.

Bit 2 * axis + side of `seams` marks such a face. `around` is (n, 3) voxels of the next tiles.
"""

from collections.abc import Sequence

import numpy as np

from o3d_nir.bitstream.boxes import MAX_EXTENT, Box
from o3d_nir.cloud import Array
from o3d_nir.codecs.base import Part
from o3d_nir.codecs.multiscale.cells import Lattice, inside, on_face, sides_of
from o3d_nir.codecs.multiscale.upsampling import VOXEL
from o3d_nir.kernels.keys import to_keys
from o3d_nir.machine import parallel_map

_EVERY_FACE = 63
_LEAST_CELLS = 32


def lay_out(
    parts: Sequence[Part], pitch: int, around: Array | None = None
) -> tuple[list[Lattice], list[Array]]:
    """Each part's lattice, and the cells that it codes: its own, and a rim of its neighbours'."""

    def lay(part: Part) -> tuple[Lattice, Array]:
        plain = Lattice(part.box, pitch)
        cells = plain.cells_of(to_keys(part.voxels - part.box.low))
        if pitch == VOXEL or len(cells) < _LEAST_CELLS:
            return plain, cells
        near = _near(part, parts, around, pitch)
        lattice = Lattice.rimmed(part.box, pitch, sum(1 << face for face in _faces(part.box, pitch, near)))
        if not lattice.seams or lattice.box.extent.max() > MAX_EXTENT:
            return plain, cells
        voxels = np.concatenate([part.voxels, near[inside(lattice.box, near)]])
        rimmed = lattice.cells_of(to_keys(voxels - lattice.box.low))
        return (lattice, rimmed) if len(rimmed) <= 2 * len(cells) else (plain, cells)

    laid = parallel_map(lay, parts)
    return [lattice for lattice, _ in laid], [cells for _, cells in laid]


def color_seams(part: Part, parts: Sequence[Part], around: Array | None) -> int:
    """A wall that lies along the cut is no seam, and weighting it would only cost bytes."""
    faces = _faces(part.box, VOXEL, _near(part, parts, around, VOXEL))
    return sum(1 << face for face in faces if on_face(part.box, face, part.voxels).mean() < 1 / 8)


def _near(part: Part, parts: Sequence[Part], around: Array | None, pitch: int) -> Array:
    """The voxels outside the part's box, and within a layer of cells of it."""
    reach = Lattice.rimmed(part.box, pitch, _EVERY_FACE).box
    others = [other.voxels for other in parts if other is not part and _overlap(reach, other.box)]
    near = np.concatenate(
        [v[inside(reach, v)] for v in (*others, part.voxels[:0] if around is None else around)]
    )
    return np.asarray(near[~inside(part.box, near)])


def _overlap(first: Box, second: Box) -> bool:
    return bool(np.all(np.maximum(first.low, second.low) <= np.minimum(first.high, second.high)))


def _faces(box: Box, pitch: int, near: Array) -> list[int]:
    """The faces that lie between two layers of cells, of which the outer one holds voxels."""
    edges = np.array([box.low, np.add(box.high, 1)])
    between = ((edges * VOXEL + VOXEL // 2) % sides_of(pitch) < VOXEL).T.ravel()
    faces = np.flatnonzero(between).tolist()
    return [face for face in faces if inside(Lattice.rimmed(box, pitch, 1 << face).box, near).any()]
