"""A cloud after the losses that need no model: --fields, --any-order and --voxel-size."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

from o3d_nir import formats
from o3d_nir.bitstream.container import Header, Loss
from o3d_nir.bitstream.grid import UNIT_GRID, Grid
from o3d_nir.bitstream.request import joined
from o3d_nir.cloud import Cloud
from o3d_nir.encoder.grids import finite_rows, grid_of
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.snapping import voxelise
from o3d_nir.metrics.markers import Markers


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
        selects = options.geometry_only or options.fields is not None
        kept = cloud.select(options.fields or ()) if selects else cloud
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

    def snapped(self, cloud: Cloud, grid: Grid | None) -> Self:
        """With `cloud`, whose points have moved onto `grid`, or onto none."""
        header = replace(self.header, grid=grid or UNIT_GRID)
        return replace(self, cloud=cloud, header=header, grid=grid).losing(Loss.GEOMETRY)
