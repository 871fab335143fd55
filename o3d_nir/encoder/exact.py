"""Streams with exact positions, by whichever route is smaller."""

import numpy as np

from o3d_nir.bitstream.container import Header
from o3d_nir.bitstream.grid import Grid
from o3d_nir.cloud import Cloud
from o3d_nir.encoder.grids import native_grid, occupied, separating_grid
from o3d_nir.encoder.interface import Job
from o3d_nir.encoder.routes import Gridded, Models, plain_stream

_SAMPLE_RUNS, _RUN_ROWS = 4, 8192


def exact_stream(
    cloud: Cloud, header: Header, models: Models, job: Job, keep_order: bool, grid: Grid | None
) -> bytes:
    """`job.quality` is the colour's. `grid` is the one that the cloud was snapped to, if any."""
    lossy_color = job.quality is not None and cloud.has_color
    geometry_job = Job(None, job.effort, job.device, job.seed, job.progress)
    grid = grid or native_grid(cloud)
    streams = []
    if grid and len(cloud):
        gridded = Gridded(cloud, header, grid, lossy_color)
        if gridded.on_grid.mean() > 0.5 and not _too_sparse(gridded):
            layout = gridded.exact(models.geometry, geometry_job, keep_order)
            streams.append(layout.finish(models.color, job)[0])
    if lossy_color and not streams:
        layout = Gridded(cloud, header, separating_grid(cloud), True).off_grid()
        streams.append(layout.finish(models.color, job)[0])
    if not streams or _plain_estimate(cloud, header) < 1.25 * len(streams[0]):
        streams.append(plain_stream(cloud, header))
    return min(streams, key=len)


def _too_sparse(gridded: Gridded) -> bool:
    """Whether most points stand alone for eight levels, where an octree takes long and gains little."""
    return len(gridded.voxels) > 1000 and occupied(gridded.voxels, 8) > len(gridded.voxels) / 2


def _plain_estimate(cloud: Cloud, header: Header) -> float:
    if len(cloud) <= _SAMPLE_RUNS * _RUN_ROWS:
        return 0
    starts = np.linspace(0, len(cloud) - _RUN_ROWS, _SAMPLE_RUNS).astype(np.int64)
    sample = cloud.take((starts[:, None] + np.arange(_RUN_ROWS)).ravel())
    fixed = len(header.to_bytes())
    return fixed + (len(plain_stream(sample, header)) - fixed) * len(cloud) / len(sample)
