"""Lossy geometry that invents nothing: the points move onto a lattice, and one row stays for each cell."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from o3d_nir.bitstream.grid import Grid, columns_of
from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud
from o3d_nir.encoder.prepared import Prepared
from o3d_nir.encoder.routes import Gridded
from o3d_nir.metrics.markers import Markers
from o3d_nir.spatial.density import dense_rows
from o3d_nir.spatial.grids import grid_of, suited_grid, voxel_side

_COARSEST, _FINEST = 12, 0.5
"""A cell's side at qualities 1 and 9, in voxels of the grid that suits the cloud."""


@dataclass(frozen=True)
class Thinning:
    """A cloud with the `grid` that suits it, and whether it `is_on_it` already.

    Points that voxels of side `crushing` would merge by the hundred get finer lattices of their own.
    """

    prepared: Prepared
    grid: Grid
    is_on_it: bool
    crushing: float | None

    def coarseness(self, quality: float) -> float:
        """A cell's side in voxels. No lattice is finer than the one that the cloud is on."""
        if self.is_on_it:
            return max(float(_COARSEST ** ((9 - quality) / 8)), 1)
        return float(_COARSEST * (_FINEST / _COARSEST) ** ((quality - 1) / 8))

    def lattice(self, coarseness: float, grid: Grid | None = None) -> Grid:
        """For the cloud, or for the part that has this `grid`."""
        cloud, grid = self.prepared.cloud, grid or self.grid
        if coarseness == 1:
            return grid
        # The scan coder finds a step that is a short decimal, or a whole number in an integer field.
        side = Fraction(f"{coarseness * voxel_side(cloud, grid):.3g}")
        return grid_of(cloud, side, whole=not self.is_on_it)

    @cached_property
    def dense_parts(self) -> list[tuple[Array, Grid]]:
        """The rows of each, with the grid that suits them."""
        if not self.crushing:
            return []
        cloud, side = self.prepared.cloud, self.crushing
        rows, found = np.flatnonzero(~self.markers.rows), list[tuple[Array, Grid]]()
        while len(rows := rows[dense_rows(cloud.positions[rows].clip(-1e30, 1e30), side)]):
            grid = suited_grid(cloud.take(rows))[0]
            if (finer := voxel_side(cloud, grid)) > side / 4:
                break
            found, side = [*((np.setdiff1d(outer, rows), own) for outer, own in found), (rows, grid)], finer
        return found

    def thinned(self, coarseness: float, blend: bool) -> Prepared:
        """In the rows' order. With `blend`, a row has the mean colour of its cell."""
        cloud, kept = self.prepared.cloud, ~self.markers.repeats
        others = ~self.markers.rows
        for rows, _ in self.dense_parts:
            others[rows] = False
        columns = {name: cloud[name].copy() for name in AXES + CHANNELS * (blend and cloud.has_color)}
        for rows, grid in [(np.flatnonzero(others), self.grid), *self.dense_parts]:
            if not len(rows):
                continue
            part = Gridded(cloud.take(rows), self.prepared.header, self.lattice(coarseness, grid), blend)
            central, values = _one_row_a_cell(part)
            kept[rows[part.groups.rows]] = False
            kept[rows[central]] = True
            for name, column in values.items():
                columns[name][rows[central]] = column
        return self.prepared.snapped(cloud.with_fields(columns).take(kept), self.lattice(coarseness))

    def along_rays(self, coarseness: float) -> Prepared | None:
        """Every row of a raw lidar, with range steps that move it as far as the lattice would."""
        prepared, lattice = self.prepared, self.lattice(coarseness)
        single = replace(prepared, cloud=prepared.cloud.take(~self.markers.repeats))
        moved = single.within(math.sqrt(3) / 2 * voxel_side(prepared.cloud, lattice))
        # The header's grid tells a checker how far points may have moved.
        return None if moved.grid else prepared.snapped(moved.cloud, lattice)

    @cached_property
    def markers(self) -> Markers:
        return Markers.of(self.prepared.cloud)


def _one_row_a_cell(part: Gridded) -> tuple[Array, dict[str, Array]]:
    """The row nearest to each cell's centre, and its new position and colour."""
    cloud, groups, dtypes = part.cloud, part.groups, part.header.dtypes
    centres = Cloud(columns_of(groups.voxels, AXES, part.grid, dtypes), cloud.scaling)
    moves = np.square(centres.positions.repeat(groups.sizes, axis=0) - cloud.positions[groups.rows]).sum(1)
    values = dict(centres.fields)
    if part.lossy_color and part.color.rgb is not None:
        values |= columns_of(groups.means(part.color.rgb), CHANNELS, (part.color.scale,) * 3, dtypes)
    return groups.central(moves), values
