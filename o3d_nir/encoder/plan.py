"""Chooses how a cloud may be coded: its route, its grid and its codecs. No stream is made here."""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from o3d_nir.bitstream.container import Loss
from o3d_nir.bitstream.grid import Grid
from o3d_nir.cloud import AXES, CHANNELS
from o3d_nir.codecs.scan.layouts import LEAST_ROWS
from o3d_nir.codecs.scan.sensor import is_sweep
from o3d_nir.encoder.codecs import Codecs, codes_exactly
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.prepared import Prepared
from o3d_nir.encoder.routes import Gridded
from o3d_nir.encoder.sorting import by_place
from o3d_nir.encoder.thinning import Thinning
from o3d_nir.spatial.density import is_surface
from o3d_nir.spatial.grids import is_sparse, native_grid, occupied, separating_grid, suited_grid, voxel_side

LEAST_LOSSY_ROWS = 64
"""A smaller cloud is all header, so a loss would gain nothing."""

THINNED_FROM = 7
"""From this quality on, upsampling a surface that was on no grid gains little more: the grid is its limit."""

_APPEARANCE = {*AXES, *CHANNELS, "alpha"}
"""What a new point on a surface may take from its neighbours. Any other field is a row's own measurement."""

_KEPT_APART = 'Rows that mark "no return", or whose colour is out of range, were kept as they are.'


class Route(Enum):
    """How the positions are coded. Fields beside colour always go through the scan coder."""

    SWEEP = auto()  # every column through the scan coder, in a lidar's order
    COLUMNS = auto()  # the same for any other rows, which are sorted first if they may be
    VOXELS = auto()  # exactly through the geometry codec; colours through the colour codec
    OFF_GRID = auto()  # through the scan coder; lossy colours on a fine grid
    IN_ORDER = auto()  # the same on the rows' own grid, and in their order
    RESAMPLED = auto()  # new points from the geometry codec, with the fields of the nearest originals


@dataclass(frozen=True)
class Plan:
    """`gridded` is the rows on their grid, where the route has one. A quality of None is exact.

    If `prepared` came of a `thinning`, its cells are `coarseness` voxels wide.
    """

    route: Route
    prepared: Prepared
    codecs: Codecs
    gridded: Gridded | None = None
    geometry_quality: float | None = None
    color_quality: float | None = None
    notes: tuple[str, ...] = ()
    thinning: Thinning | None = None
    coarseness: float | None = None


class Precedent(NamedTuple):
    """What a sample decided for all tiles: the `coarseness` of its thinning, or None if it was upsampled."""

    coarseness: float | None


def exact_plans(prepared: Prepared, codecs: Codecs, color_quality: float | None = None) -> list[Plan]:
    """Those worth trying for exact positions, the likeliest first."""
    cloud, lossy_color = prepared.cloud, color_quality is not None and prepared.cloud.has_color
    columns = Plan(Route.COLUMNS, prepared, codecs, color_quality=color_quality)
    # An octree has no use for a lidar's rings, and would have to list their order as well.
    if not lossy_color and (prepared.keeps_order or not prepared.grid) and is_sweep(cloud):
        return [replace(columns, route=Route.SWEEP)]

    def on(grid: Grid) -> Gridded:
        return Gridded(cloud, prepared.header, grid, lossy_color)

    grid = prepared.grid or native_grid(cloud)
    if grid and len(cloud) and _suits_an_octree(gridded := on(grid), prepared.keeps_order):
        return [replace(columns, route=Route.VOXELS, gridded=gridded), columns]
    if lossy_color:
        return [replace(columns, route=Route.OFF_GRID, gridded=on(separating_grid(cloud))), columns]
    return [columns]


def lossy_plans(
    prepared: Prepared, options: Options, codecs: Codecs, precedent: Precedent | None = None
) -> list[Plan]:
    """Those worth trying for the qualities, --bpp or --max-error. None if no loss would help."""
    if len(prepared.cloud) < LEAST_LOSSY_ROWS:
        return []
    if options.max_error:
        return exact_plans(prepared.within(options.max_error), codecs)
    color_quality = None
    if options.lossy_color and prepared.cloud.has_color:
        prepared, color_quality = prepared.losing(Loss.COLOR), options.color_quality or options.quality
    if not options.lossy_geometry:
        return exact_plans(prepared, codecs, color_quality) if color_quality else []

    cloud, quality = prepared.cloud, options.geometry_quality or options.quality
    grid, was_on_it = (prepared.grid, True) if prepared.grid else suited_grid(cloud, options.grid_size)
    moved = prepared.losing(Loss.GEOMETRY)
    gridded = Gridded(cloud, moved.header, grid, Loss.COLOR in moved.header.losses)
    crushing = None if was_on_it else _crushing(moved, options, grid, precedent)
    thinning = Thinning(moved, grid, was_on_it, crushing)
    start = _thinned_from(thinning, gridded, options, precedent)

    def thinned() -> list[Plan]:
        coarseness = (precedent and precedent.coarseness) or thinning.coarseness(quality or THINNED_FROM)
        return thinned_plans(thinning, codecs, coarseness, color_quality)

    if start <= (quality or 1):
        return thinned()
    # Cells this small merge few points of a sparse cloud, yet shift them enough to mix up colours.
    fine = not options.bpp and max(codecs.geometry.pitch(quality)) <= 2
    if fine and was_on_it and codes_exactly(codecs.geometry) and is_sparse(gridded.voxels):
        kept = ("The points lie far apart on their grid, so their positions were kept exactly.",)
        return [
            replace(plan, notes=kept)
            for plan in exact_plans(replace(prepared, grid=grid), codecs, color_quality)
        ]
    notes = []
    if not (was_on_it or options.grid_size):
        notes.append(
            f"The points were put on a grid of {voxel_side(cloud, grid):g}, which suits their spacing."
        )
    if gridded.markers.rows.any() or not gridded.color.covered.all():
        notes.append(_KEPT_APART)
    if not cloud.fields.keys() <= _APPEARANCE:
        notes.append("This geometry model makes new points, which copy the fields of the nearest rows.")
    upsampled = Plan(Route.RESAMPLED, moved, codecs, gridded, quality, color_quality, tuple(notes))
    return [upsampled, *thinned()] if options.bpp and start == THINNED_FROM else [upsampled]


def thinned_plans(
    thinning: Thinning, codecs: Codecs, coarseness: float, color_quality: float | None
) -> list[Plan]:
    """Ways to code a cloud to the same error: in an octree, in its own order, and along a lidar's rays."""
    blend = Loss.COLOR in thinning.prepared.header.losses
    cloud, prepared = thinning.prepared.cloud, thinning.thinned(coarseness, blend)
    gridded = Gridded(prepared.cloud, prepared.header, prepared.header.grid, blend)
    notes = [
        f"The points were moved onto a grid of {voxel_side(cloud, gridded.grid):g}, "
        "and one row was kept for each voxel."
    ]
    notes += [
        f"{len(rows):,} points lie far closer together, and got a grid of "
        f"{voxel_side(cloud, thinning.lattice(coarseness, grid)):g}."
        for rows, grid in thinning.dense_parts
    ]
    notes += [_KEPT_APART] * bool(thinning.markers.rows.any() or not gridded.color.covered.all())
    octree = Plan(
        Route.VOXELS, prepared, codecs, gridded, None, color_quality, tuple(notes), thinning, coarseness
    )
    # Times and angles follow from the row before, which may outweigh all that an octree saves.
    in_order = Route.IN_ORDER if blend and not thinning.dense_parts else Route.COLUMNS
    plans = [octree, replace(octree, route=in_order)]
    if not thinning.dense_parts and is_sweep(cloud) and (rayed := thinning.along_rays(coarseness)):
        note = "Every row was kept, and moved along its ray to a longer step of range."
        plans.append(replace(octree, route=Route.SWEEP, prepared=rayed, gridded=None, notes=(note,)))
    return plans


def _thinned_from(
    thinning: Thinning, gridded: Gridded, options: Options, precedent: Precedent | None
) -> float:
    """The least quality to thin at. Upsampling is for even surfaces that have nothing but a colour."""
    always, never = 0, math.inf
    if options.geometry and not codes_exactly(options.geometry):
        return never
    if not gridded.cloud.fields.keys() <= _APPEARANCE or thinning.dense_parts:
        return always
    if precedent:
        return always if precedent.coarseness else never
    if thinning.is_on_it:
        return never
    return THINNED_FROM if is_surface(gridded.groups.voxels) and not is_sweep(gridded.cloud) else always


def _crushing(prepared: Prepared, options: Options, grid: Grid, precedent: Precedent | None) -> float:
    """The side against which a part counts as dense. A coarse --grid-size alone makes none so."""
    cloud = prepared.cloud
    own = suited_grid(cloud)[0] if options.grid_size and not precedent else grid
    return min(voxel_side(cloud, grid), voxel_side(cloud, own))


def _suits_an_octree(gridded: Gridded, keep_order: bool) -> bool:
    """An octree takes long where points stand alone, so there it is tried only if it may win."""
    if gridded.on_grid.mean() <= 0.5:
        return False
    voxels = gridded.voxels
    # Not the rows: a depth camera's blank pixels share one voxel, and would pass for a dense surface.
    distinct = occupied(voxels, 0)
    if distinct < LEAST_ROWS or occupied(voxels, 1) < 0.8 * distinct:
        return True
    if occupied(voxels, 8) > distinct / 2:
        return False
    # It gains about 3 bits on a sparse point, less than it costs to list an order that suits prediction.
    listed = keep_order and not gridded.likely_orders
    return not (listed and by_place(gridded.cloud)[1] < 4)
