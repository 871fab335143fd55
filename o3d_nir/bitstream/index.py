"""A stream of any size, as tiles that are read and written one at a time.

A tile is a run of chunks with a grid, a colour scale and a row order of its own, so it decodes like a stream.
A stream that is not tiled is one tile.
"""

import io
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import numpy as np

from o3d_nir.bitstream import container, weave, wire
from o3d_nir.bitstream.container import MAX_CHUNK_ROWS, Entry, Header, Section, Stream
from o3d_nir.bitstream.grid import Scale
from o3d_nir.bitstream.order import read_order
from o3d_nir.cloud import AXES, Array, Cloud, Source
from o3d_nir.errors import StreamError
from o3d_nir.files import PathLike, reporting


class Bounds(NamedTuple):
    """The positions from `low` to `high`, both included, in the file's units."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def around(cls, positions: Array) -> Self:
        """NaN lies nowhere, and bounds around nothing have `low` above `high`."""
        low = (float(np.fmin.reduce(axis, initial=np.inf)) for axis in positions.T)
        return cls(tuple(low), tuple(float(np.fmax.reduce(axis, initial=-np.inf)) for axis in positions.T))

    def meets(self, other: Bounds) -> bool:
        return bool(np.all(np.maximum(self.low, other.low) <= np.minimum(self.high, other.high)))

    def holds(self, positions: Array) -> Array:
        """Which of the (n, 3) positions."""
        x, y, z = ((self.low <= positions) & (positions <= self.high)).T
        return np.asarray(x & y & z)


@dataclass(frozen=True)
class Tile:
    """`bounds` is None in a stream that is not tiled."""

    header: Header
    sections: Sequence[Section]
    entries: Sequence[Entry]
    bounds: Bounds | None = None

    @property
    def rows(self) -> int:
        return sum(entry.rows for entry in self.entries)


@dataclass(frozen=True)
class Index:
    """An open stream whose head has been checked. With no `weave`, the table is the tiles in turn."""

    file: BinaryIO
    size: int
    header: Header
    sections: Sequence[Section]
    tiles: Sequence[Tile]
    weave: Sequence[Entry]

    @classmethod
    def read(cls, file: BinaryIO) -> Self:
        head, size = container.read_head(file)
        header, sections, offset = Header.read(head), container.read_sections(head), file.tell()
        own = replace(header, source=Source(), tiled=False)
        woven = container.read_entries(head, 1, offset) if header.tiled else []
        offset += sum(entry.size for entry in woven)
        tiles = []
        for _ in range(head.uint(head.remaining) if header.tiled else 1):
            tile = _read_frame(head, own, sections) if header.tiled else Tile(own, sections, ())
            entries = container.read_entries(head, len(tile.sections), offset)
            offset += sum(entry.size for entry in entries)
            tiles.append(replace(tile, entries=entries))
        container.check_end(head, offset, size)
        index = cls(file, size, header, sections, tiles, woven)
        wire.require(not woven or sum(entry.rows for entry in woven) == index.rows, "its weave misses rows")
        return index

    @property
    def rows(self) -> int:
        return sum(tile.rows for tile in self.tiles)

    def in_order(self, head: Cloud, tiles: Iterable[Cloud], spool: BinaryIO) -> Iterable[Cloud]:
        """The table in pieces, from all its decoded tiles. They may have to wait in `spool`."""
        if not self.weave:
            return tiles
        loom = weave.Loom(head, [tile.rows for tile in self.tiles], spool)
        return loom.weave(tiles, (entry.load(self.file) for entry in self.weave))

    def load(self, tile: Tile) -> Stream:
        return Stream(tile.header, tile.sections, [entry.load(self.file) for entry in tile.entries])


@contextmanager
def open_index(stream: bytes | PathLike) -> Iterator[Index]:
    """Damage that is found inside the block is reported with the file's name."""
    if not isinstance(stream, str | os.PathLike):
        yield Index.read(io.BytesIO(stream))
        return
    with reporting("read", stream), Path(stream).open("rb") as file:
        try:
            yield Index.read(file if file.seekable() else io.BytesIO(file.read()))
        except StreamError as error:
            raise StreamError(f"cannot read {stream}: {error}") from error


@dataclass
class Joiner:
    """Makes streams the tiles of one. Their chunks wait in `body` until the head is known."""

    header: Header
    body: BinaryIO
    sections: dict[Section, int] = field(default_factory=dict)
    tiles: list[bytes] = field(default_factory=list)
    woven: list[bytes] = field(default_factory=list)

    def add_weave(self, numbers: Array) -> None:
        """The tile of each of the next rows. All rows come before the first tile."""
        for start in range(0, len(numbers), MAX_CHUNK_ROWS):
            chunk = weave.encode(numbers[start : start + MAX_CHUNK_ROWS])
            self.woven.append(container.entry_bytes(chunk))
            self.body.write(chunk.body)

    def add(self, stream: Stream, bounds: Bounds) -> None:
        own = stream.header
        self.header = replace(
            self.header,
            losses=self.header.losses | own.losses,
            max_error=own.max_error or self.header.max_error,
        )
        numbers = [self.sections.setdefault(section, len(self.sections)) for section in stream.sections]
        scales = b"".join(scale.to_bytes() for scale in (*own.grid, own.color_scale))
        frame = wire.double(*bounds.low, *bounds.high) + scales + wire.uint(own.order, len(numbers), *numbers)
        self.tiles.append(frame + container.index_bytes(stream.chunks))
        self.body.writelines(chunk.body for chunk in stream.chunks)

    @property
    def head(self) -> bytes:
        index = b"".join([wire.uint(len(self.woven)), *self.woven, wire.uint(len(self.tiles)), *self.tiles])
        return container.head_bytes(replace(self.header, tiled=True), list(self.sections), index)

    @property
    def size(self) -> int:
        return len(self.head) + self.body.seek(0, os.SEEK_END)

    def write(self, file: BinaryIO) -> None:
        file.write(self.head)
        self.body.seek(0)
        shutil.copyfileobj(self.body, file)


def _read_frame(head: wire.Reader, header: Header, sections: Sequence[Section]) -> Tile:
    bounds = Bounds(tuple(head.double() for _ in AXES), tuple(head.double() for _ in AXES))
    grid, color_scale = tuple(Scale.read(head) for _ in AXES), Scale.read(head)
    header = replace(header, grid=grid, color_scale=color_scale, order=read_order(head))
    used = [sections[head.uint(len(sections) - 1)] for _ in range(head.uint(len(sections)))]
    return Tile(header, used, (), bounds)
