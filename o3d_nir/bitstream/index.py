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
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self, cast

import numpy as np

from o3d_nir import wire
from o3d_nir.bitstream import container, weave
from o3d_nir.bitstream.boxes import BOUNDS, Extension
from o3d_nir.bitstream.container import MAX_CHUNK_ROWS, Entry, Header, Section, Stream
from o3d_nir.bitstream.field_errors import FieldErrors
from o3d_nir.bitstream.grid import Scale
from o3d_nir.bitstream.order import read_order
from o3d_nir.bitstream.replica import section as replicas
from o3d_nir.bitstream.replica.files import Original, Replica
from o3d_nir.cloud import AXES, Array, Cloud, Source
from o3d_nir.errors import StreamError
from o3d_nir.files import PathLike, reporting

_MOST_INLINE_BYTES = 1 << 20


class Bounds(NamedTuple):
    """The positions from `low` to `high`, both included, in the file's units."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def around(cls, positions: Array) -> Self:
        """NaN lies nowhere, and bounds around nothing have `low` above `high`."""
        low = (float(np.fmin.reduce(axis, initial=np.inf)) for axis in positions.T)
        return cls(tuple(low), tuple(float(np.fmax.reduce(axis, initial=-np.inf)) for axis in positions.T))

    @classmethod
    def read(cls, reader: wire.Reader) -> Self:
        return cls(tuple(reader.double() for _ in AXES), tuple(reader.double() for _ in AXES))

    def to_bytes(self) -> bytes:
        return wire.double(*self.low, *self.high)

    def to_section(self) -> Section:
        return Section(Extension.BOUNDS, BOUNDS, self.to_bytes(), skippable=True)

    def meets(self, other: Bounds) -> bool:
        return bool(np.all(np.maximum(self.low, other.low) <= np.minimum(self.high, other.high)))

    def holds(self, positions: Array) -> Array:
        """Which of the (n, 3) positions."""
        x, y, z = ((self.low <= positions) & (positions <= self.high)).T
        return np.asarray(x & y & z)


@dataclass(frozen=True)
class Tile:
    """`bounds` is None where the stream does not give them. `table` is as in `Stream`."""

    header: Header
    sections: Sequence[Section]
    entries: Sequence[Entry]
    bounds: Bounds | None = None
    table: Cloud | None = None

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
        own = replace(header, source=Source(), tiled=False, appendix=None)
        woven = container.read_entries(head, 1, offset) if header.tiled else []
        offset += sum(entry.size for entry in woven)
        tiles = []
        for _ in range(head.uint(head.remaining) if header.tiled else 1):
            tile = (
                _read_frame(head, own, sections)
                if header.tiled
                else Tile(own, sections, (), _stored_bounds(sections))
            )
            entries = container.read_entries(head, len(tile.sections), offset)
            offset += sum(entry.size for entry in entries)
            tiles.append(replace(tile, entries=entries))
        container.check_end(head, offset + (header.appendix[0] if header.appendix else 0), size)
        if (section := replicas.find(sections)) and not section.skippable:
            wire.require(not any(tile.entries for tile in tiles), "it has chunks beside its file")
            return cls._of_verbatim(file, size, header, section)
        index = cls(file, size, header, sections, tiles, woven)
        wire.require(not woven or sum(entry.rows for entry in woven) == index.rows, "its weave misses rows")
        return index

    @classmethod
    def _of_verbatim(cls, file: BinaryIO, size: int, declared: Header, section: Section) -> Self:
        cloud = replicas.read_table(section, declared.empty)
        header = Header(dict(cloud.dtypes), cloud.source, cloud.scaling)
        entries = [Entry(len(cloud), None, (), container.checksum([]), b"", 0)] if len(cloud) else []
        return cls(
            file,
            size,
            header,
            [section],
            [Tile(header, (), entries, Bounds.around(cloud.positions), cloud)],
            (),
        )

    @property
    def rows(self) -> int:
        return sum(tile.rows for tile in self.tiles)

    @cached_property
    def replica(self) -> Replica | None:
        section = replicas.find(self.sections)
        return replicas.read(section, self._open_appendix)[0] if section else None

    @property
    def field_errors(self) -> FieldErrors:
        return FieldErrors.find(self.sections, list(self.header.dtypes))

    def check_appendix(self) -> None:
        if self.header.appendix:
            file = self._open_appendix()
            found = container.checksum(iter(partial(file.read, 1 << 20), b""))
            wire.require(found == self.header.appendix[1], "its appendix fails its checksum")

    def _open_appendix(self) -> BinaryIO:
        return cast(BinaryIO, _View(self.file, self.size - (self.header.appendix or [0])[0]))

    def in_order(self, head: Cloud, tiles: Iterable[Cloud], spool: BinaryIO) -> Iterable[Cloud]:
        """The table in pieces, from all its decoded tiles. They may have to wait in `spool`."""
        if not self.weave:
            return tiles
        loom = weave.Loom(head, [tile.rows for tile in self.tiles], spool)
        return loom.weave(tiles, (entry.load(self.file) for entry in self.weave))

    def load(self, tile: Tile) -> Stream:
        return Stream(
            tile.header, tile.sections, [entry.load(self.file) for entry in tile.entries], tile.table
        )


@dataclass
class _View:
    """A place of its own in a file that others read too."""

    file: BinaryIO
    place: int

    def tell(self) -> int:
        return self.place

    def seek(self, place: int) -> None:
        self.place = place

    def read(self, count: int) -> bytes:
        self.file.seek(self.place)
        data = self.file.read(count)
        self.place += len(data)
        return data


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

    def add_section(self, section: Section) -> None:
        """One that no tile uses."""
        self.sections[section] = len(self.sections)

    def add_replica(self, originals: Sequence[Original], steps: BinaryIO) -> None:
        """After the last tile. Long steps follow the chunks, so that no reader must hold them."""
        size = steps.seek(0, os.SEEK_END)
        steps.seek(0)
        inline = steps.read() if size <= _MOST_INLINE_BYTES else b""
        self.add_section(replicas.section_of(originals, inline))
        if size > _MOST_INLINE_BYTES:
            check = container.checksum(iter(partial(steps.read, 1 << 20), b""))
            self.header = replace(self.header, appendix=(size, check))
            steps.seek(0)
            self.body.seek(0, os.SEEK_END)
            shutil.copyfileobj(steps, self.body)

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
        frame = bounds.to_bytes() + scales + wire.uint(own.order, len(numbers), *numbers)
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
    bounds = Bounds.read(head)
    grid, color_scale = tuple(Scale.read(head) for _ in AXES), Scale.read(head)
    header = replace(header, grid=grid, color_scale=color_scale, order=read_order(head))
    used = [sections[head.uint(len(sections) - 1)] for _ in range(head.uint(len(sections)))]
    return Tile(header, used, (), bounds)


def _stored_bounds(sections: Sequence[Section]) -> Bounds | None:
    found = (s.shared for s in sections if (s.task, s.model) == (Extension.BOUNDS, BOUNDS))
    return next((Bounds.read(wire.Reader(shared)) for shared in found), None)
