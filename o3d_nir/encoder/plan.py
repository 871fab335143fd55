"""Chooses how a cloud may be coded: its route, its grid and its codecs. No stream is made here."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from o3d_nir.bitstream.container import Loss
from o3d_nir.bitstream.grid import Grid
from o3d_nir.codecs.scan.layouts import LEAST_ROWS
from o3d_nir.codecs.scan.sensor import is_sweep
from o3d_nir.encoder.codecs import Codecs, codes_exactly
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.prepared import Prepared
from o3d_nir.encoder.routes import Gridded
from o3d_nir.encoder.sorting import by_place
from o3d_nir.spatial.grids import is_sparse, native_grid, occupied, separating_grid, suited_grid, voxel_side

LEAST_LOSSY_ROWS = 64
"""A smaller cloud is all header, so a loss would gain nothing."""


class Route(Enum):
    """How the positions are coded. Fields beside colour always go through the scan coder."""

    SWEEP = auto()  # every column through the scan coder, in a lidar's order
    COLUMNS = auto()  # the same for any other rows, which are sorted first if they may be
    VOXELS = auto()  # exactly through the geometry codec; colours through the colour codec
    OFF_GRID = auto()  # through the scan coder; lossy colours on a fine grid
    RESAMPLED = auto()  # new points from the geometry codec, with the fields of the nearest originals


@dataclass(frozen=True)
class Plan:
    """`gridded` is the rows on their grid, where the route has one. A quality of None is exact."""

    route: Route
    prepared: Prepared
    codecs: Codecs
    gridded: Gridded | None = None
    geometry_quality: float | None = None
    color_quality: float | None = None
    notes: tuple[str, ...] = ()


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


def lossy_plans(prepared: Prepared, options: Options, codecs: Codecs) -> list[Plan]:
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
        notes.append('Rows that mark "no return", or whose colour is out of range, were kept as they are.')
    return [Plan(Route.RESAMPLED, moved, codecs, gridded, quality, color_quality, tuple(notes))]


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
