"""Which part of a stream to decode: a box, a coarse level, some fields. By default, all of it."""

import io
import math
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched, chain
from typing import Any, Self

import numpy as np

from o3d_nir import formats, machine
from o3d_nir.bitstream.container import Entry, Header, Stream
from o3d_nir.bitstream.grid import columns_of
from o3d_nir.bitstream.index import Bounds, Index, Tile
from o3d_nir.bitstream.replica.files import KeptReplica
from o3d_nir.cloud import AXES, CHANNELS, Cloud
from o3d_nir.decoder import decode, levels
from o3d_nir.errors import InputError, UsageError
from o3d_nir.formats.table import Table
from o3d_nir.machine import parallel_map

MAX_LEVEL = 20
_SURELY_FITS = 1 << 22
_TILES_AT_ONCE = max(os.process_cpu_count() or 1, 4)


@dataclass(frozen=True)
class Request:
    """At `level` L, a point stands for a cube of 2^L voxels a side, and has only the `fields` named."""

    LABEL = "Request"
    box: Bounds | None = None
    level: int = 0
    fields: Sequence[str] | None = None

    @classmethod
    def of(cls, box: Any = None, level: int = 0, fields: Sequence[str] | None = None) -> Self:
        """From a user's values. `box` is two corners, with z or without."""
        if type(level) is not int or not 0 <= level <= MAX_LEVEL:
            raise UsageError(f"--level must be a whole number from 0 to {MAX_LEVEL}, not {level!r}")
        if isinstance(fields, str):
            raise UsageError(f"fields must be a list of names, such as {fields.split(',')}")
        if level and (others := [name for name in fields or () if name not in AXES + CHANNELS]):
            raise UsageError(f"--level gives positions and colour only, not {', '.join(others)}")
        return cls(None if box is None else _bounds(box), level, (fields or ()) if level else fields)

    @property
    def keeps_rows(self) -> bool:
        return not (self.box or self.level)

    @property
    def is_whole(self) -> bool:
        return self.keeps_rows and self.fields is None

    def head(self, header: Header) -> Cloud:
        """What comes out, with no rows."""
        source = header.source if self.keeps_rows else formats.reordered(header.source)
        cloud = replace(header.empty, source=source)
        return cloud if self.fields is None else cloud.select(self.fields)

    def tiles(self, index: Index) -> list[Tile]:
        """Each tile that is needed, with only the chunks that are."""
        if self.level and not levels.has_levels(index.sections):
            raise InputError(
                "the stream has no levels, because the multiscale model did not code its positions; "
                "decode it without --level, or encode the cloud with --quality or --voxel-size"
            )
        if not (box := self.box):
            return [tile for tile in index.tiles if tile.entries]
        near = (tile for tile in index.tiles if not tile.bounds or box.meets(tile.bounds))
        tiles = (replace(tile, entries=[e for e in tile.entries if _meets(box, tile, e)]) for tile in near)
        return [tile for tile in tiles if tile.entries]

    def decode(self, stream: Stream) -> Cloud:
        """The rows of one loaded tile."""
        names = list(self.head(stream.header).fields)
        cloud = levels.decode_level(stream, self.level, names) if self.level else decode.decode_stream(stream)
        return (cloud.take(self.box.holds(cloud.positions)) if self.box else cloud).select(names)

    def decode_all(self, index: Index) -> Cloud:
        if self.is_whole:
            index.check_appendix()
        cloud = self._decode_tiles(index)
        if not (self.is_whole and index.replica):
            return cloud
        return replace(cloud, source=replace(cloud.source, replica=KeptReplica.of(index.replica, cloud)))

    def _decode_tiles(self, index: Index) -> Cloud:
        head, tiles = self.head(index.header), self.tiles(index)
        rows = sum(tile.rows for tile in tiles)
        decode.check_size(rows >> self.level, dict(head.dtypes), machine.table_limit())
        if not self.keeps_rows or len(tiles) < 2:
            return joined(head, parallel_map(self.decode, [index.load(tile) for tile in tiles]))
        # A few at a time into their places, so that the table is in memory once.
        groups = (
            parallel_map(self.decode, list(map(index.load, some)))
            for some in batched(tiles, _TILES_AT_ONCE, strict=False)
        )
        with tempfile.TemporaryFile() if rows > _SURELY_FITS else io.BytesIO() as spool:
            pieces = index.in_order(head, chain.from_iterable(groups), spool)
            return Table(head, rows, lambda: (list(piece.fields.values()) for piece in pieces)).whole()


def joined(head: Cloud, parts: Sequence[Cloud]) -> Cloud:
    """The rows of the parts in turn, with what surrounds `head`."""
    if len(parts) == 1:
        return head.with_fields(parts[0].fields)
    return head.with_fields({name: np.concatenate([p[name] for p in (head, *parts)]) for name in head.fields})


def _bounds(box: Any) -> Bounds:
    try:
        low, high = np.array(box, np.float64).reshape(2, -1).tolist()
    except ValueError, TypeError:
        low = high = []
    if len(low) not in (2, 3) or not np.less_equal(low, high).all():
        raise UsageError("--box takes the low corner and then the high one: X0,Y0,Z0,X1,Y1,Z1 or X0,Y0,X1,Y1")
    return Bounds((*low, -math.inf)[:3], (*high, math.inf)[:3])


def _meets(box: Bounds, tile: Tile, entry: Entry) -> bool:
    if not entry.box:
        return True
    # A row that is on no grid may lie half a voxel outside.
    corners = np.array([entry.box.low, entry.box.high]) + np.array([[-1], [1]])
    cloud = Cloud(columns_of(corners, AXES, tile.header.grid, tile.header.dtypes), tile.header.scaling)
    return box.meets(Bounds.around(cloud.positions))
