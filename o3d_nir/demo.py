"""A generated object to try the codec on: a trefoil knot of three dyed and twisted strands."""

import numpy as np

from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud

_TWISTS = 10
_ROPE_RADIUS, _STRAND_RADIUS = 0.29, 0.29
_EXPOSED = 2 * np.pi / 3  # further round, a strand lies inside its neighbours
_REACH = 3.7  # no point is further from the centre
_DYES = (((232, 72, 85), (255, 158, 66)), ((24, 160, 190), (70, 96, 220)), ((250, 226, 170), (244, 190, 70)))


def knot(side: int) -> Cloud:
    """The knot's surface, voxelised in a cube of `side` voxels an edge."""
    # Samples lie under a voxel apart, so that the surface has no holes.
    along = np.linspace(0, 2 * np.pi, 12 * side, endpoint=False)[:, None]
    around = np.linspace(-_EXPOSED, _EXPOSED, side // 3)[None, :]
    strands = [_strand(index, along, around) for index in range(len(_DYES))]
    positions, colors = (np.concatenate(part).reshape(-1, 3) for part in zip(*strands, strict=True))
    cells = ((positions / _REACH + 1) * (side / 2)).astype(np.int64)
    keys, voxel = np.unique(np.ravel_multi_index(tuple(cells.T), (side,) * 3), return_inverse=True)
    means = [np.bincount(voxel, channel) / np.bincount(voxel) for channel in colors.T]
    columns: list[Array] = [
        *(axis.astype(np.float32) for axis in np.unravel_index(keys, (side,) * 3)),
        *(np.rint(mean).astype(np.uint8) for mean in means),
    ]
    return Cloud(dict(zip((*AXES, *CHANNELS), columns, strict=True)))


def _strand(index: int, along: Array, around: Array) -> tuple[Array, Array]:
    """(n, m, 3) positions and RGB of one strand, for (n, 1) angles along it and (1, m) around it."""
    t = along[:, 0]
    path = np.stack([np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), -1.2 * np.sin(3 * t)], 1)
    phase = _TWISTS * along + 2 * np.pi * index / len(_DYES)
    outward = _turn(path, np.array([0.0, 0.0, 1.0]), phase)[:, 0]
    axis = path + _ROPE_RADIUS * outward
    normals = _turn(axis, outward, around)

    blend = (0.5 + 0.5 * np.sin(3 * along + 2 * index))[..., None]
    dye = (1 - blend) * np.array(_DYES[index][0]) + blend * np.array(_DYES[index][1])
    fibres = 0.9 + 0.1 * np.tanh(3 * np.sin(7 * around - 90 * along))
    grooves = 0.35 + 0.65 * np.sqrt(0.5 + 0.5 * np.cos(around))  # darker where the strands meet
    light = np.array([-0.42, 0.57, 0.71])
    lit = 0.42 + 0.62 * (normals @ light).clip(0)
    gloss = 70 * (normals @ _unit(light + np.array([0, 0, 1]))).clip(0) ** 30
    colors = dye * (fibres * grooves * lit)[..., None] + gloss[..., None]
    return axis[:, None] + _STRAND_RADIUS * normals, colors.clip(0, 255)


def _turn(curve: Array, reference: Array, angles: Array) -> Array:
    """(n, m, 3) unit vectors across a closed (n, 3) curve, turned by `angles` from `reference`."""
    tangent = _unit(np.roll(curve, -1, axis=0) - np.roll(curve, 1, axis=0))
    second = _unit(np.cross(tangent, reference))
    first = np.cross(second, tangent)
    return np.cos(angles)[..., None] * first[:, None] + np.sin(angles)[..., None] * second[:, None]


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
