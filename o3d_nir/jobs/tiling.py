"""Encodes a cloud of any size in tiles, holding only a few at once.

Where the order is kept, a tile is a run of rows, so the order costs no more than it would anyway. Where it
is free or random, a tile is a region of space. The tiles depend on the cloud and the options alone.
"""

import math
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from o3d_nir.bitstream.container import Header, Stream
from o3d_nir.bitstream.grid import Grid, in_range, voxels_of
from o3d_nir.bitstream.index import Joiner
from o3d_nir.bitstream.interface import Box
from o3d_nir.bitstream.multiscale.cells import inside
from o3d_nir.bitstream.request import joined
from o3d_nir.cloud import AXES, Array, Cloud, Source
from o3d_nir.encoder.encode import encode_cloud
from o3d_nir.encoder.grids import grid_of, suited_grid, voxel_side
from o3d_nir.encoder.interface import UNIT_PITCH, Pitch
from o3d_nir.encoder.options import Options
from o3d_nir.encoder.settled import TileOptions
from o3d_nir.encoder.table import left_out, pick_models, prepare
from o3d_nir.errors import InputError
from o3d_nir.formats.table import Table
from o3d_nir.jobs.cuts import Buckets, Cut, divide, plan_cuts
from o3d_nir.jobs.one_grid import needs_grid
from o3d_nir.jobs.shuffled import Sorter, is_shuffled
from o3d_nir.jobs.tile import CodedTile, Piece, encode_tile, settle
from o3d_nir.jobs.workers import Workers
from o3d_nir.progress import Progress, silent
from o3d_nir.summary import Measured

_BLOCKS, _LEAST_SAMPLE_ROWS = 8, 200_000
"""The networks are fitted to this many blocks from all over the cloud, which are a tile's worth together."""

_SCATTERED, _SCATTERED_A_TILE = 1 << 17, 1024
_GLANCED_ROWS = 1 << 18
_MOST_TRIES, _CLOSE = 4, 0.95


class Tiled(NamedTuple):
    joiner: Joiner
    rows: int
    measured: list[Measured]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Tiler:
    """Scratch files go in the folder `scratch`, have no names, and last as long as `files`."""

    table: Table
    options: Options
    tile_rows: int
    progress: Progress
    pool: Workers
    scratch: Path | None
    files: ExitStack

    def encode(self, measure: bool) -> Tiled:
        options = self.options
        header = Stream.from_bytes(encode_cloud(self.table.head, options).data).header
        if options.effort == "fast" and not (options.moves_points or options.color_quality):
            return self._encode_tiles(header, TileOptions(**vars(options)), None, measure)
        sample = self._sample()
        if needs_grid(options):
            options = replace(options, grid_size=voxel_side(sample, suited_grid(sample)[0]))
        if not options.bpp:
            return self._encode_tiles(header, settle(sample, options, self.progress), sample, measure)
        # The sample's rate is only near the cloud's, so the aim is corrected by what the tiles came to.
        budget, aim = int(options.bpp * self.table.rows / 8), 0.985 * options.bpp
        tries = []
        for _ in range(_MOST_TRIES):
            settled = settle(sample, replace(options, bpp=aim), self.progress)
            tries.append(self._encode_tiles(header, settled, sample, measure))
            size = tries[-1].joiner.size
            if _CLOSE * budget <= size <= budget or size in [tried.joiner.size for tried in tries[:-1]]:
                break
            aim *= 0.98 * budget / size
        if fitting := [tried for tried in tries if tried.joiner.size <= budget]:
            return max(fitting, key=lambda tried: tried.joiner.size)
        least = 8 * min(tried.joiner.size for tried in tries) / self.table.rows
        raise InputError(f"--bpp is too low: the least that was found for this cloud is {least + 0.0005:.3f}")

    @property
    def _distorts(self) -> bool:
        return bool(self.options.moves_points or self.options.color_quality or self.options.max_error)

    @cached_property
    def _in_runs(self) -> bool:
        return self.options.keeps_order and not is_shuffled(next(self._read(_GLANCED_ROWS)))

    @cached_property
    def _count(self) -> int:
        return math.ceil(self.table.rows / self.tile_rows)

    @cached_property
    def _head(self) -> Cloud:
        """What a tile is, with no rows."""
        return replace(prepare(self.table.head, self.options, silent).cloud, source=Source())

    def _read(self, rows: int, stage: str = "") -> Iterator[Cloud]:
        done = 0
        for piece in self.table.pieces(rows):
            yield self._head.with_fields({name: piece[name] for name in self._head.fields})
            done += len(piece)
            if stage:
                self.progress(stage, done, self.table.rows)

    @cached_property
    def _scattered(self) -> Cloud:
        """The positions of rows drawn from the whole table, enough to place the cuts."""
        wanted = max(_SCATTERED, _SCATTERED_A_TILE * self._count) / self.table.rows
        rng = np.random.default_rng(0)
        pieces = (piece.select(()) for piece in self._read(self.tile_rows, "surveying"))
        return joined(
            self._head.select(()), [piece.take(rng.random(len(piece)) < wanted) for piece in pieces]
        )

    def _cuts(self, grid: Grid, count: int, pitch: Pitch) -> Cut | Box:
        voxels = voxels_of(self._scattered, grid)
        return plan_cuts(voxels[in_range(voxels)], count, pitch)

    def _sample(self) -> Cloud:
        """Blocks at the cloud's full density, which is what the models will meet."""
        wanted = max(self.tile_rows, _LEAST_SAMPLE_ROWS)
        every = math.ceil(self.table.rows / wanted)
        if self._in_runs or every == 1:
            runs = self._read(math.ceil(self.table.rows / every / _BLOCKS), "sampling")
            return joined(self._head, list(islice(runs, every // 2, None, every)))
        grid, blocks = suited_grid(self._scattered)[0], [self._head]
        cuts = self._cuts(grid, _BLOCKS * every, UNIT_PITCH)
        for piece in self._read(wanted, "sampling"):
            if sum(map(len, blocks)) < 2 * wanted:
                regions = list(divide(cuts, voxels_of(piece, grid), np.arange(len(piece))))
                step = max(round(len(regions) / _BLOCKS), 1)
                blocks += [piece.take(rows) for _, rows in regions[step // 2 :: step]]
        return joined(self._head, blocks)

    def _regions(self, options: Options, sample: Cloud | None) -> Iterator[Piece]:
        quality = options.geometry_quality or options.quality
        if options.voxel_size:
            grid = grid_of(self._head, Fraction(str(options.voxel_size)))
        else:
            grid = suited_grid(sample or self._scattered, options.grid_size)[0]
        pitch = pick_models(options, True, False).geometry.pitch(quality) if quality else UNIT_PITCH
        cuts = self._cuts(grid, self._count, pitch)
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
                yield from (Piece(cloud, around) for cloud in self._gathered(buckets.read(key)))

    def _woven(self, joiner: Joiner) -> Iterator[Cloud]:
        grid = suited_grid(self._scattered)[0]
        sorter = Sorter(self._head, grid, self._cuts(grid, self._count, UNIT_PITCH), 2 * self.tile_rows)
        with tempfile.TemporaryFile(dir=self.scratch) as file:
            yield from sorter.tiles(self._read(self.tile_rows, "sorting into tiles"), file, joiner.add_weave)

    def _gathered(self, blocks: Iterator[Cloud]) -> Iterator[Cloud]:
        """A region's rows, in several tiles only if they are heaped where no cut can part them."""
        run: list[Cloud] = []
        for block in blocks:
            run.append(block)
            if sum(map(len, run)) > 2 * self.tile_rows and self.options.voxel_size:
                run = [prepare(joined(self._head, run), self.options, silent).cloud]
            if sum(map(len, run)) > 2 * self.tile_rows:
                yield joined(self._head, run)
                run = []
        if run:
            yield joined(self._head, run)

    def _encode_tiles(self, header: Header, options: Options, sample: Cloud | None, measure: bool) -> Tiled:
        joiner = Joiner(header, self._scratch_file())
        if self._in_runs:
            pieces: Iterator[Piece] = map(Piece, self._read(math.ceil(self.table.rows / self._count)))
        elif options.keeps_order:
            pieces = map(Piece, self._woven(joiner))
        else:
            pieces = self._regions(options, sample)
        tiles, rows = [], 0
        for tile in self.pool.map(partial(encode_tile, options, measure and self._distorts), pieces):
            joiner.add(tile.stream, tile.bounds)
            rows += tile.stream.rows
            tiles.append(replace(tile, stream=replace(tile.stream, sections=(), chunks=())))
            self.progress("encoding tiles", min(len(tiles), self._count - 1), self._count)
        self.progress("encoding tiles", self._count, self._count)
        return Tiled(joiner, rows, [tile.measured for tile in tiles if tile.measured], _notes(tiles))

    def _scratch_file(self) -> BinaryIO:
        return self.files.enter_context(tempfile.TemporaryFile(dir=self.scratch))


def _as_cloud(voxels: Array) -> Cloud:
    return Cloud(dict(zip(AXES, voxels.T, strict=True)))


def _notes(tiles: Sequence[CodedTile]) -> tuple[str, ...]:
    """What is true of every tile, with the first one's figures."""
    gists = [{re.sub(r"\d+", "", note) for note in tile.notes} for tile in tiles]
    common = [note for note in tiles[0].notes if all(re.sub(r"\d+", "", note) in gist for gist in gists)]
    dropped = sum(tile.dropped for tile in tiles)
    return (
        f"The cloud was coded in {len(tiles):,} tiles.",
        *([left_out(dropped)] if dropped else []),
        *common,
    )
