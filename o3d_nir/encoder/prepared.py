"""A cloud after the losses that need no model: --fields, --any-order, --voxel-size and error bounds."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

import numpy as np

from o3d_nir import formats
from o3d_nir.bitstream.container import Header, Loss
from o3d_nir.bitstream.directions import on_cube
from o3d_nir.bitstream.grid import UNIT_GRID, Grid, Scale, columns_of, in_range, voxels_of
from o3d_nir.cloud import AXES, CHANNELS, Cloud
from o3d_nir.codecs.scan.sweep.calibration import ring_field
from o3d_nir.codecs.scan.sweeps import along_rays
from o3d_nir.decoder.request import joined
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.partition import Groups
from o3d_nir.encoder.rounding import rounded
from o3d_nir.errors import InputError
from o3d_nir.formats.columns import find_normals
from o3d_nir.metrics.markers import Markers
from o3d_nir.spatial.grids import finite_rows, grid_of, units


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
    merged = snapped.take(groups.central(moves))
    if not cloud.has_color:
        return merged
    return merged.with_fields({name: groups.means(cloud[name][:, None])[:, 0] for name in CHANNELS})


def bound_error(cloud: Cloud, limit: float) -> tuple[Cloud, Grid | None]:
    """Every row moved no further than `limit`, as its values will be written, and the grid that they are on.

    A raw lidar's points move along their rays, and onto no grid. A row that rounding would take past the
    limit stays where it is.
    """
    grid = None
    rings = ring_field(cloud.fields.items())
    if rayed := along_rays([cloud[axis] for axis in AXES], limit / float(max(units(cloud))), rings):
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


@dataclass(frozen=True)
class Prepared:
    """The rows to code, and their stream's header so far.

    `grid` is the one that they were snapped to, if any. `dropped` counts the rows left out.
    """

    cloud: Cloud
    header: Header
    grid: Grid | None = None
    dropped: int = 0

    @classmethod
    def of(cls, cloud: Cloud, options: Options) -> Self:
        prepared = cls._of_rows(cloud, options)
        if options.normal_reach:
            header = replace(prepared.header, directions=find_normals(prepared.cloud))
            cloud = on_cube(prepared.cloud, header.directions, options.normal_reach)
            prepared = replace(prepared, cloud=cloud, header=header).losing(Loss.VALUES)
        cloud = prepared.cloud
        errors = options.errors_of(cloud.fields)
        moved = {name: rounded(cloud[name], bound) for name, bound in errors.items() if bound}
        return replace(prepared, cloud=cloud.with_fields(moved)).losing(Loss.VALUES) if moved else prepared

    @classmethod
    def _of_rows(cls, cloud: Cloud, options: Options) -> Self:
        """Before any field is rounded."""
        kept = options.selected(cloud)
        losses = Loss.FIELDS if len(kept.fields) < len(cloud.fields) else Loss(0)
        if not options.keeps_order:
            kept, losses = replace(kept, source=formats.reordered(kept.source)), losses | Loss.ROW_ORDER
        if options.moves_points and not (finite := finite_rows(kept)).all():
            kept, losses = kept.take(finite), losses | Loss.GEOMETRY
        header = Header(dict(kept.dtypes), kept.source, kept.scaling, losses=losses)
        prepared = cls(kept, header, dropped=len(cloud) - len(kept))
        if not options.voxel_size:
            return prepared
        grid = grid_of(kept, Fraction(str(options.voxel_size)))
        markers = Markers.of(kept)
        # The geometry model merges a heap itself, and must still see that it is one.
        apart = markers.rows if options.lossy_geometry else markers.rows & ~markers.repeats
        merged = joined(kept.take(slice(0)), [voxelise(kept.take(~markers.rows), grid), kept.take(apart)])
        return prepared.snapped(merged, grid)

    @property
    def keeps_order(self) -> bool:
        return Loss.ROW_ORDER not in self.header.losses

    def losing(self, loss: Loss) -> Self:
        return replace(self, header=replace(self.header, losses=self.header.losses | loss))

    def within(self, limit: float) -> Self:
        """With every point moved by at most `limit`, except for markers."""
        cloud, markers = self.cloud, Markers.of(self.cloud).rows
        moved, grid = bound_error(cloud, limit)
        moved = moved.with_fields({axis: np.where(markers, cloud[axis], moved[axis]) for axis in AXES})
        return replace(self, header=replace(self.header, max_error=limit)).snapped(moved, grid)

    def snapped(self, cloud: Cloud, grid: Grid | None) -> Self:
        """With `cloud`, whose points have moved onto `grid`, or onto none."""
        header = replace(self.header, grid=grid or UNIT_GRID)
        return replace(self, cloud=cloud, header=header, grid=grid).losing(Loss.GEOMETRY)
