"""A voxel as one int64, so that sorting by x, y, z is sorting numbers and a neighbour is a sum.

Coordinates are from 0 to 2**20 - 1 in fields of 21 bits. A step off the edge therefore lands on a key
that no voxel has.
"""

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.kernels.jit import inline

BITS = 21
MASK = (1 << BITS) - 1
X, Y, Z = 1 << 2 * BITS, 1 << BITS, 1


def to_keys(voxels: Array) -> Array:
    """(n,) keys of (n, 3) int64 voxels or offsets."""
    return voxels[:, 0] * X + voxels[:, 1] * Y + voxels[:, 2]


def to_voxels(keys: Array) -> Array:
    voxels = np.empty((len(keys), 3), np.int64)
    voxels[:, 0], voxels[:, 1], voxels[:, 2] = keys >> 2 * BITS, keys >> BITS & MASK, keys & MASK
    return voxels


def distinct(keys: Array) -> Array:
    """The keys sorted, without repeats."""
    ordered = np.sort(keys)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(keys)]]


def parents_of(keys: Array) -> Array:
    """The occupied voxels of the next coarser level."""
    return distinct((keys & ~(X | Y | Z)) >> 1)


@inline
def split(key: int) -> tuple[int, int, int]:
    return key >> 2 * BITS, key >> BITS & MASK, key & MASK
