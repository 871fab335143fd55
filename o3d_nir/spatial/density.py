"""Tells how a cloud's points fill its grid: as a surface, or far more densely in some parts."""

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.spatial.grids import occupied

_CROWD = 256
"""So many points in one voxel lie 16 times closer than those that the voxel suits."""

_NEIGHBOURS = 8


def is_surface(voxels: Array) -> bool:
    """Whether cells of 2 voxels join up in sheets. In a cell of 4 a sheet has 4 of them, and a line has 2."""
    return occupied(voxels, 1) > 2.25 * occupied(voxels, 2)


def dense_rows(positions: Array, side: float) -> Array:
    """Which of the (n, 3) finite positions belong to a part that voxels of this side would crush."""
    dense = np.zeros(len(positions), bool)
    if _cell_counts(positions, side).max(initial=0) < _CROWD:
        return dense
    distinct, row_of = np.unique(positions, axis=0, return_inverse=True)
    counts = _cell_counts(distinct, side)
    if counts.max() < _CROWD:
        return dense
    from scipy.spatial import KDTree

    # The voxels at the part's edge hold few of its points, so each point is judged by its neighbours.
    close = np.zeros(len(distinct), bool)
    near = KDTree(distinct[counts >= _CROWD]).query(distinct, distance_upper_bound=side)[0] < side
    close[near] = KDTree(distinct[near]).query(distinct[near], [_NEIGHBOURS + 1])[0][:, 0] < side / 4
    return close[row_of]


def _cell_counts(positions: Array, side: float) -> Array:
    """For each position, about how many share its voxel; voxels 2**21 apart may count as one."""
    x, y, z = np.floor((positions / side).clip(-(2**62), 2**62) + 0.5).astype(np.int64).T
    _, cell, counts = np.unique((x << 42) + (y << 21) + z, return_inverse=True, return_counts=True)
    return counts[cell]
