"""Divides a table of any size into tiles, holding only a few at once.

Where the order is kept, a tile is a run of rows, so the order costs no more than it would anyway. Where it
is free or random, a tile is a region of space. The tiles depend on the cloud and the options alone.
"""

import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from o3d_nir.bitstream.boxes import Box
from o3d_nir.bitstream.grid import Grid, in_range, voxels_of
from o3d_nir.cloud import AXES, Array, Cloud, Source
from o3d_nir.codecs.base import UNIT_PITCH, Pitch
from o3d_nir.codecs.multiscale.cells import inside
from o3d_nir.decoder.request import joined
from o3d_nir.encoder.codecs import Codecs
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.prepared import Prepared
from o3d_nir.encoder.tiles.coder import TileCoder, TileRows
from o3d_nir.encoder.tiles.cuts import Buckets, Cut, Sorter, divide, plan_cuts
from o3d_nir.formats.table import Table
from o3d_nir.metrics.markers import measured
from o3d_nir.progress import Progress
from o3d_nir.spatial.gaps import is_shuffled
from o3d_nir.spatial.grids import grid_of, suited_grid

_BLOCKS, _LEAST_SAMPLE_ROWS = 8, 200_000
"""The networks are fitted to this many blocks from all over the cloud, which are a tile's worth together."""

_SCATTERED, _SCATTERED_A_TILE = 1 << 17, 1024
_GLANCED_ROWS = 1 << 18


@dataclass(frozen=True)
class Divider:
    """Scratch files have no names, and go in the folder `scratch`."""

    table: Table
    options: Options
    tile_rows: int
    progress: Progress
    scratch: Path | None

    def tiles(
        self, coder: TileCoder, sample: Cloud | None, record: Callable[[Array], None]
    ) -> Iterator[TileRows]:
        """`record` is told each row's tile, if only that can restore the rows' order."""
        if self._in_runs:
            return map(TileRows, self._read(math.ceil(self.table.rows / self.count)))
        if self.options.keeps_order:
            return map(TileRows, self._woven(record))
        return self._regions(coder, sample)

    @cached_property
    def _in_runs(self) -> bool:
        return self.options.keeps_order and not is_shuffled(next(self._read(_GLANCED_ROWS)))

    @cached_property
    def count(self) -> int:
        return math.ceil(self.table.rows / self.tile_rows)

    @cached_property
    def _head(self) -> Cloud:
        """What a tile is, with no rows."""
        return replace(Prepared.of(self.table.head, self.options).cloud, source=Source())

    def _read(self, rows: int, stage: str = "") -> Iterator[Cloud]:
        done = 0
        for piece in self.table.pieces(rows):
            yield self._head.with_fields({name: piece[name] for name in self._head.fields})
            done += len(piece)
            if stage:
                self.progress(stage, done, self.table.rows)

    def _read_points(self, rows: int, stage: str) -> Iterator[Cloud]:
        """Without the markers, where those are merged: they would crowd the points out of a sample."""
        pieces = self._read(rows, stage)
        return map(measured, pieces) if self.options.moves_points else pieces

    @cached_property
    def _scattered(self) -> Cloud:
        """The positions of rows drawn from the whole table, enough to place the cuts."""
        wanted = max(_SCATTERED, _SCATTERED_A_TILE * self.count) / self.table.rows
        rng = np.random.default_rng(0)
        pieces = (piece.select(()) for piece in self._read_points(self.tile_rows, "surveying"))
        return joined(
            self._head.select(()), [piece.take(rng.random(len(piece)) < wanted) for piece in pieces]
        )

    def _cuts(self, grid: Grid, count: int, pitch: Pitch) -> Cut | Box:
        voxels = voxels_of(self._scattered, grid)
        return plan_cuts(voxels[in_range(voxels)], count, pitch)

    def sample(self) -> Cloud:
        """Blocks at the cloud's full density, which is what the models will meet."""
        wanted = max(self.tile_rows, _LEAST_SAMPLE_ROWS)
        every = math.ceil(self.table.rows / wanted)
        if self._in_runs or every == 1:
            runs = self._read(math.ceil(self.table.rows / every / _BLOCKS), "sampling")
            return joined(self._head, list(islice(runs, every // 2, None, every)))
        grid, blocks = suited_grid(self._scattered)[0], [self._head]
        cuts = self._cuts(grid, _BLOCKS * every, UNIT_PITCH)
        for piece in self._read_points(wanted, "sampling"):
            if sum(map(len, blocks)) < 2 * wanted:
                regions = list(divide(cuts, voxels_of(piece, grid), np.arange(len(piece))))
                step = max(round(len(regions) / _BLOCKS), 1)
                blocks += [piece.take(rows) for _, rows in regions[step // 2 :: step]]
        return joined(self._head, blocks)

    def _regions(self, coder: TileCoder, sample: Cloud | None) -> Iterator[TileRows]:
        options = coder.options
        quality = options.geometry_quality or options.quality
        if coder.lattice:
            grid = coder.lattice
        elif options.voxel_size:
            grid = grid_of(self._head, Fraction(str(options.voxel_size)))
        else:
            grid = suited_grid(sample or self._scattered, options.grid_size)[0]
        pitch = UNIT_PITCH
        if quality and not coder.lattice:
            pitch = Codecs.of(options, True, coder.shared).geometry.pitch(quality)
        cuts = self._cuts(grid, self.count, pitch)
        margin = math.ceil(max(pitch)) if quality or options.color_quality else 0
        with tempfile.TemporaryFile(dir=self.scratch) as file:
            buckets, rims = Buckets(self._head, file), Buckets(_as_cloud(np.empty((0, 3), np.int64)), file)
            for piece in self._read(self.tile_rows, "sorting into tiles"):
                voxels = voxels_of(piece, grid)
                for region, rows in divide(cuts, voxels, np.arange(len(piece)), margin):
                    own = inside(region, voxels[rows])
                    buckets.add(region, piece.take(rows[own]))
                    rims.add(region, _as_cloud(np.unique(voxels[rows[~own]], axis=0)))
            for key in buckets.blocks:
                around = joined(rims.head, list(rims.read(key))).stack(AXES)
                yield from (TileRows(cloud, around) for cloud in self._gathered(buckets.read(key)))

    def _woven(self, record: Callable[[Array], None]) -> Iterator[Cloud]:
        grid = suited_grid(self._scattered)[0]
        sorter = Sorter(self._head, grid, self._cuts(grid, self.count, UNIT_PITCH), 2 * self.tile_rows)
        with tempfile.TemporaryFile(dir=self.scratch) as file:
            yield from sorter.tiles(self._read(self.tile_rows, "sorting into tiles"), file, record)

    def _gathered(self, blocks: Iterator[Cloud]) -> Iterator[Cloud]:
        """A region's rows, in several tiles only if they are heaped where no cut can part them."""
        run: list[Cloud] = []
        for block in blocks:
            run.append(block)
            if sum(map(len, run)) > 2 * self.tile_rows and self.options.voxel_size:
                run = [
                    Prepared.of(
                        joined(self._head, run), replace(self.options, field_error=None, normal_reach=0)
                    ).cloud
                ]
            if sum(map(len, run)) > 2 * self.tile_rows:
                yield joined(self._head, run)
                run = []
        if run:
            yield joined(self._head, run)


def _as_cloud(voxels: Array) -> Cloud:
    return Cloud(dict(zip(AXES, voxels.T, strict=True)))
