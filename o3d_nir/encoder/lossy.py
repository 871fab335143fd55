"""Streams with the losses that models make: the qualities, --bpp and --max-error."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from o3d_nir.bitstream.container import Loss
from o3d_nir.cloud import AXES
from o3d_nir.encoder.exact import exact_stream, is_plainly_smaller
from o3d_nir.encoder.grids import is_sparse, suited_grid, voxel_side
from o3d_nir.encoder.interface import Job
from o3d_nir.encoder.models import Models, codes_exactly
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.prepared import Prepared
from o3d_nir.encoder.rate import LEAST_SHARE, fit_budget
from o3d_nir.encoder.routes import Gridded
from o3d_nir.encoder.snapping import bound_error
from o3d_nir.metrics.markers import Markers

LEAST_LOSSY_ROWS = 64
"""A smaller cloud is all header, so a loss would gain nothing."""

EXACT_SUFFICED = "Exact coding was small enough, so it was used."


class Lossy(NamedTuple):
    """`data` is None where no loss is asked for, or none would help. `notes` are sentences for the user."""

    data: bytes | None = None
    notes: tuple[str, ...] = ()


def lossy_stream(prepared: Prepared, options: Options, models: Models, job: Job, budget: int) -> Lossy:
    """`budget` is the bytes that --bpp allows."""
    if len(prepared.cloud) < LEAST_LOSSY_ROWS:
        return Lossy()
    if options.max_error:
        bounded = _bounded(prepared, options.max_error)
        # On a voxelised surface a coarser grid makes repeated points, which cost more than it saves.
        if is_plainly_smaller(prepared, bounded):
            return Lossy(None, (EXACT_SUFFICED,))
        return Lossy(exact_stream(bounded, models, job))
    if options.lossy_color and prepared.cloud.has_color:
        prepared = prepared.losing(Loss.COLOR)
        job = replace(job, quality=options.color_quality or options.quality)
    if options.lossy_geometry:
        return _moving_points(prepared, options, models, job, budget)
    return Lossy(_keeping_points(prepared, models, job))


def _bounded(prepared: Prepared, limit: float) -> Prepared:
    """Markers stay where they are."""
    cloud, markers = prepared.cloud, Markers.of(prepared.cloud).rows
    moved, grid = bound_error(cloud, limit)
    moved = moved.with_fields({axis: np.where(markers, cloud[axis], moved[axis]) for axis in AXES})
    return replace(prepared, header=replace(prepared.header, max_error=limit)).snapped(moved, grid)


def _keeping_points(prepared: Prepared, models: Models, color_job: Job) -> bytes | None:
    return exact_stream(prepared, models, color_job) if color_job.quality else None


def _moving_points(
    prepared: Prepared, options: Options, models: Models, color_job: Job, budget: int
) -> Lossy:
    cloud, header = prepared.cloud, prepared.losing(Loss.GEOMETRY).header
    grid, was_on_it = (prepared.grid, True) if prepared.grid else suited_grid(cloud, options.grid_size)
    notes: tuple[str, ...] = ()
    if not (was_on_it or options.grid_size):
        notes = (f"The points were put on a grid of {voxel_side(cloud, grid):g}, which suits their spacing.",)
    gridded = Gridded(cloud, header, grid, Loss.COLOR in header.losses)
    if gridded.markers.rows.any() or not gridded.color.covered.all():
        notes += ('Rows that mark "no return", or whose colour is out of range, were kept as they are.',)
    job = replace(color_job, quality=options.geometry_quality or options.quality)
    if options.bpp:
        data = fit_budget(gridded, models, job, budget)
        short = (
            ("No setting comes closer to --bpp on this cloud.",) if len(data) < LEAST_SHARE * budget else ()
        )
        return Lossy(data, notes + short)
    # Cells this small merge few points of a sparse cloud, yet shift them enough to mix up colours.
    fine = max(models.geometry.pitch(job.quality)) <= 2
    if fine and was_on_it and codes_exactly(models.geometry) and is_sparse(gridded.voxels):
        return Lossy(
            _keeping_points(replace(prepared, grid=grid), models, color_job),
            ("The points lie far apart on their grid, so their positions were kept exactly.",),
        )
    return Lossy(gridded.lossy(models, job).finish(models.color, color_job)[0], notes)
