"""Encodes a cloud of any size in tiles, with one grid, one set of networks and one rate."""

import math
import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import BinaryIO, NamedTuple

from o3d_nir.bitstream.index import Joiner
from o3d_nir.cloud import Cloud
from o3d_nir.codecs.base import EFFORTS
from o3d_nir.encoder.codecs import Shared
from o3d_nir.encoder.prepared import Prepared
from o3d_nir.encoder.rate import LEAST_SHARE, Search
from o3d_nir.encoder.summary import Tally
from o3d_nir.encoder.tiles.coder import CodedTile, TileCoder
from o3d_nir.encoder.tiles.divider import Divider
from o3d_nir.encoder.tiles.measured import Measured
from o3d_nir.errors import InputError
from o3d_nir.spatial.grids import suited_grid, voxel_side
from o3d_nir.workers import Workers

_MOST_TRIES = 4


class _Pass(NamedTuple):
    """The `tiles` have left their bytes with the `joiner`."""

    joiner: Joiner
    rows: int
    tiles: list[CodedTile]

    @property
    def size(self) -> int:
        return self.joiner.size


def encode_tiles(
    file: BinaryIO, divider: Divider, pool: Workers, measure: bool, finish: Callable[[Joiner], None]
) -> Tally:
    """`finish` may add to the stream, once it has all its tiles."""
    options, progress = divider.options, divider.progress
    distorts = bool(options.moves_points or options.lossy_color or options.max_error)
    with ExitStack() as spools:
        run = partial(_run_pass, divider, pool, spools, measure and distorts)
        if not (
            EFFORTS[options.effort].rounds or options.model or options.moves_points or options.lossy_color
        ):
            best = run(TileCoder(options, Shared({})), None)
        else:
            sample = divider.sample()
            if options.needs_grid:
                options = replace(options, grid_size=voxel_side(sample, suited_grid(sample)[0]))

            def at_rate(bpp: float | None) -> _Pass:
                return run(TileCoder.fitted_to(sample, replace(options, bpp=bpp), progress), sample)

            best = _fit_rate(at_rate, options.bpp, divider.table.rows) if options.bpp else at_rate(None)
        finish(best.joiner)
        best.joiner.write(file)
        size, losses = best.joiner.size, best.joiner.header.losses
    quality = Measured.merge([tile.measured for tile in best.tiles if tile.measured], losses)
    return Tally(
        size, best.rows, losses, quality, sum(tile.dropped for tile in best.tiles), _notes(best.tiles)
    )


def _fit_rate(at_rate: Callable[[float], _Pass], bpp: float, rows: int) -> _Pass:
    """The sample's rate is only near the cloud's, so the aim is corrected by what the tiles came to."""
    start = math.log2(0.995 * bpp)
    search = Search(int(bpp * rows / 8), LEAST_SHARE, 1, start - 1, start + 1, _MOST_TRIES)
    found = search.run(lambda aim: at_rate(2**aim), start)[1]
    if found.size > search.budget:
        least = 8 * found.size / rows + 0.0005
        raise InputError(f"--bpp is too low: the least that was found for this cloud is {least:.3f}")
    return found


def _run_pass(
    divider: Divider, pool: Workers, spools: ExitStack, measure: bool, coder: TileCoder, sample: Cloud | None
) -> _Pass:
    header = Prepared.of(divider.table.head, divider.options).header
    joiner = Joiner(header, spools.enter_context(tempfile.TemporaryFile(dir=divider.scratch)))  # noqa: SIM115
    tiles, rows = [], 0
    for tile in pool.map(
        partial(coder.encode, measure=measure), divider.tiles(coder, sample, joiner.add_weave)
    ):
        joiner.add(tile.stream, tile.bounds)
        rows += tile.stream.rows
        tiles.append(replace(tile, stream=replace(tile.stream, sections=(), chunks=())))
        divider.progress("encoding tiles", min(len(tiles), divider.count - 1), divider.count)
    divider.progress("encoding tiles", divider.count, divider.count)
    return _Pass(joiner, rows, tiles)


def _notes(tiles: Sequence[CodedTile]) -> tuple[str, ...]:
    """What is true of every tile, with the first one's figures."""
    gists = [{re.sub(r"\d+", "", note) for note in tile.notes} for tile in tiles]
    common = [note for note in tiles[0].notes if all(re.sub(r"\d+", "", note) in gist for gist in gists)]
    return f"The cloud was coded in {len(tiles):,} tiles.", *common
