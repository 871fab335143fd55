"""The two losses that come before any model: --voxel-size and --max-error."""

import math
from fractions import Fraction

import numpy as np

from o3d_nir.bitstream.grid import Grid, Scale, columns_of, in_range, voxels_of
from o3d_nir.cloud import AXES, CHANNELS, Cloud
from o3d_nir.encoder.grids import grid_of, units
from o3d_nir.encoder.scan.sweeps import along_rays
from o3d_nir.encoder.voxels import Groups
from o3d_nir.errors import InputError


def voxelise(cloud: Cloud, grid: Grid) -> Cloud:
    """One row for each occupied voxel, with its rows' mean colour and the nearest row's other fields."""
    voxels = voxels_of(cloud, grid)
    if not in_range(voxels).all():
        raise InputError(
            "--voxel-size is too small for a cloud so far from the origin: the limit is 2^44 voxels"
        )
    snapped = cloud.with_fields(columns_of(voxels, AXES, grid, dict(cloud.dtypes)))
    groups = Groups.of(voxels, np.ones(len(cloud), bool))
    if len(groups.voxels) == len(cloud):
        return snapped
    moves = ((snapped.positions - cloud.positions) ** 2).sum(axis=1)[groups.rows]
    by_move = np.lexsort((moves, np.arange(len(groups.voxels)).repeat(groups.sizes)))
    merged = snapped.take(groups.rows[by_move[groups.starts[:-1]]])
    if not cloud.has_color:
        return merged
    return merged.with_fields({name: groups.means(cloud[name][:, None])[:, 0] for name in CHANNELS})


def bound_error(cloud: Cloud, limit: float) -> tuple[Cloud, Grid | None]:
    """Every row moved no further than `limit`, as its values will be written, and the grid that they are on.

    A raw lidar's points move along their rays, and onto no grid. A row that rounding would take past the
    limit stays where it is.
    """
    grid = None
    if rayed := along_rays([cloud[axis] for axis in AXES], limit / float(max(units(cloud)))):
        snapped = cloud.with_fields(dict(zip(AXES, rayed, strict=True)))
    else:
        grid = _coarsest_grid(cloud, limit)
        snapped = cloud.with_fields(columns_of(voxels_of(cloud, grid), AXES, grid, dict(cloud.dtypes)))
    with np.errstate(all="ignore"):
        within = np.linalg.norm(snapped.positions - cloud.positions, axis=1) <= limit
    return cloud.with_fields({axis: np.where(within, snapped[axis], cloud[axis]) for axis in AXES}), grid


def _coarsest_grid(cloud: Cloud, limit: float) -> Grid:
    reach = limit / math.sqrt(3)
    digit = Fraction(10) ** (math.floor(math.log10(2 * reach)) - 2)
    scales = list(grid_of(cloud, math.floor(2 * reach / digit) * digit))
    for i, (axis, unit) in enumerate(zip(AXES, units(cloud), strict=True)):
        if cloud[axis].dtype.kind != "f":
            # An odd step has no integer halfway between its points.
            scales[i] = Scale(2 * math.floor(reach / unit) + 1)
    return tuple(scales)
