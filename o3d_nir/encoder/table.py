"""A cloud after the losses that need no model, and its exact stream."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from o3d_nir import formats
from o3d_nir.bitstream.container import Header, Loss
from o3d_nir.bitstream.grid import Grid
from o3d_nir.cloud import AXES, Cloud
from o3d_nir.encoder.exact import exact_stream
from o3d_nir.encoder.grids import grid_of
from o3d_nir.encoder.interface import Job
from o3d_nir.encoder.multiscale_color import MultiscaleColorEncoder
from o3d_nir.encoder.multiscale_geometry import MultiscaleGeometryEncoder
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.routes import Models
from o3d_nir.encoder.scan.sensor import is_lidar
from o3d_nir.encoder.settled import TileOptions
from o3d_nir.encoder.snapping import voxelise
from o3d_nir.progress import Progress


@dataclass(frozen=True)
class Table:
    """The cloud after --fields and --voxel-size, and how to code it with no further loss."""

    cloud: Cloud
    header: Header
    models: Models
    job: Job
    grid: Grid | None
    notes: tuple[str, ...]

    @property
    def keeps_order(self) -> bool:
        return Loss.ROW_ORDER not in self.header.losses

    def exact(self) -> bytes:
        return exact_stream(self.cloud, self.header, self.models, self.job, self.keeps_order, self.grid)

    def exact_within(self, size: int) -> bytes | None:
        """The exact stream if it takes at most `size` bytes. Mostly a quick look at a slab rules it out."""
        quick = replace(self, models=_DEFAULT_MODELS, job=Job(effort="fast"))
        # How far a fit may shrink what the priors alone make of a slab.
        trust = 0.9 if self.job.effort == "fast" else 0.6
        # A slab would break a lidar's rings.
        whole = is_lidar([self.cloud[axis] for axis in AXES])
        share = 1 if whole else min(max(1 / 32, 8192 / len(self.cloud)), 1)
        by_x = np.argsort(self.cloud["x"], kind="stable")
        while True:
            slab = self.cloud.take(np.sort(by_x[: round(share * len(by_x))]))
            proven = trust * len(replace(quick, cloud=slab).exact())
            if proven > size:
                return None
            if share == 1:
                return data if len(data := self.exact()) <= size else None
            share = min(share * max(1.3 * size / proven, 1.5), 1)


_DEFAULT_MODELS = Models(MultiscaleGeometryEncoder(), MultiscaleColorEncoder())


def pick_models(options: Options, lossy_geometry: bool, lossy_color: bool) -> Models:
    """The user's models, except that what must be exact goes to a model that can do that."""

    def pick(chosen: Any, default: Any, lossy: bool) -> Any:
        return chosen if chosen and (lossy or getattr(chosen, "codes_exactly", False)) else default

    models = Models(
        pick(options.geometry, _DEFAULT_MODELS.geometry, lossy_geometry),
        pick(options.attribute, _DEFAULT_MODELS.color, lossy_color),
    )
    return options.settle(models) if isinstance(options, TileOptions) else models


def left_out(rows: int) -> str:
    return f"{rows:,} rows with no finite position were left out."


def prepare(cloud: Cloud, options: Options, progress: Progress) -> Table:
    """Drop the fields and merge the voxels that the options say to."""
    selects = options.geometry_only or options.fields is not None
    kept = cloud.select(options.fields or ()) if selects else cloud
    notes = []
    losses = Loss.FIELDS if len(kept.fields) < len(cloud.fields) else Loss(0)
    if not options.keeps_order:
        kept, losses = replace(kept, source=formats.reordered(kept.source)), losses | Loss.ROW_ORDER
    if options.moves_points:
        finite = np.all([np.isfinite(kept[axis]) for axis in AXES], axis=0)
        if not finite.all():
            kept, losses = kept.take(finite), losses | Loss.GEOMETRY
            notes.append(left_out(len(cloud) - len(kept)))
    grid = grid_of(kept, Fraction(str(options.voxel_size))) if options.voxel_size else None
    if grid:
        kept, losses = voxelise(kept, grid), losses | Loss.GEOMETRY
    header = Header(dict(kept.dtypes), kept.source, kept.scaling, losses=losses)
    job = Job(None, options.effort, options.device, options.seed, progress)
    header = replace(header, grid=grid) if grid else header
    return Table(kept, header, pick_models(options, False, False), job, grid, tuple(notes))
