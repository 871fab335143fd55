"""The .nir container: a header, the models that the chunks share, an index, and the chunks.

docs/format.md specifies it. Reading checks every checksum, and runs no model.
"""

import io
import math
import os
import zlib
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntFlag
from typing import BinaryIO, Self

import numpy as np

from o3d_nir import wire
from o3d_nir.bitstream.boxes import MAX_EXTENT, Box, ModelId, Task
from o3d_nir.bitstream.grid import MAX_VOXEL, UNIT_GRID, Grid, Scale
from o3d_nir.bitstream.order import LISTED, STORED, read_order
from o3d_nir.cloud import AXES, CHANNELS, DTYPES, Array, Cloud, Scaling, Source
from o3d_nir.errors import StreamError

MAGIC = b"\x89NIR"
VERSION = 1
MAX_CHUNK_ROWS = 1 << 22
MAX_SOURCE_BYTES = 1 << 30
MAX_HEAD_BYTES = 1 << 31

_COMMON_NAMES = ("", *AXES, *CHANNELS, "alpha", "nx", "ny", "nz", "intensity", "label", "classification")


class Loss(IntFlag):
    """What the user allowed to be lost."""

    ROW_ORDER = 1
    FIELDS = 2
    GEOMETRY = 4
    COLOR = 8
    VALUES = 16

    @property
    def names(self) -> tuple[str, ...]:
        """A loss that only a later release knows is "other"."""
        known = tuple(str(loss.name).lower().replace("_", " ") for loss in Loss if loss in self)
        return (*known, "other") if self >> len(Loss) else known


class _Has(IntFlag):
    SCALING = 1
    GRID = 2
    COLOR_SCALE = 4
    MAX_ERROR = 8
    TILES = 16
    APPENDIX = 32
    DIRECTIONS = 64


@dataclass(frozen=True)
class Header:
    """What is true of the whole table. `order` is a key of `order.ORDERS`.

    `appendix` is the size and CRC of what follows the chunks: the steps of a replica that is too large for
    the head. The three fields named in `directions` are normalised once they are decoded.
    """

    dtypes: dict[str, np.dtype]
    source: Source
    scaling: Scaling | None = None
    grid: Grid = UNIT_GRID
    color_scale: Scale = Scale()  # noqa: RUF009
    order: int = STORED
    losses: Loss = Loss(0)  # noqa: RUF009
    max_error: float | None = None
    tiled: bool = False
    appendix: tuple[int, bytes] | None = None
    directions: tuple[str, ...] = ()

    @property
    def empty(self) -> Cloud:
        """The table with no rows."""
        return Cloud(
            {name: np.empty(0, dtype) for name, dtype in self.dtypes.items()}, self.scaling, self.source
        )

    def other_fields(self, tasks: Container[int]) -> list[tuple[str, np.dtype]]:
        """The columns that a chunk with these tasks leaves to its fields model. Places have no name."""
        modelled = (AXES if Task.GEOMETRY in tasks else ()) + (CHANNELS if Task.COLOR in tasks else ())
        others = [(name, dtype) for name, dtype in self.dtypes.items() if name not in modelled]
        return [*others, ("", np.dtype(np.int64))] if self.order == LISTED else others

    def to_bytes(self) -> bytes:
        optional = {
            _Has.SCALING: wire.double(*self.scaling.scale, *self.scaling.offset) if self.scaling else b"",
            _Has.GRID: b"".join(scale.to_bytes() for scale in self.grid) if self.grid != UNIT_GRID else b"",
            _Has.COLOR_SCALE: self.color_scale.to_bytes() if self.color_scale != Scale() else b"",
            _Has.MAX_ERROR: wire.double(self.max_error) if self.max_error else b"",
            _Has.APPENDIX: wire.uint(self.appendix[0]) + self.appendix[1] if self.appendix else b"",
            _Has.DIRECTIONS: b"".join(wire.uint([*self.dtypes].index(name)) for name in self.directions),
        }
        has = sum(flag for flag, data in optional.items() if data) | _Has.TILES * self.tiled
        source = zlib.compress(self.source.data, 9, wbits=-15) if self.source.data else b""
        return b"".join(
            [
                wire.uint(len(self.dtypes)),
                *(_field(name, dtype) for name, dtype in self.dtypes.items()),
                wire.text(self.source.format) + wire.blob(source),
                wire.uint(self.order, self.losses, has),
                *optional.values(),
            ]
        )

    @classmethod
    def read(cls, reader: wire.Reader) -> Self:
        fields = [_read_field(reader) for _ in range(reader.uint(reader.remaining))]
        dtypes = dict(fields)
        wire.require(len(dtypes) == len(fields) and dtypes.keys() >= set(AXES), "its fields make no cloud")
        source = Source(reader.text(), wire.inflate(reader.blob(), MAX_SOURCE_BYTES))
        order, losses, has = read_order(reader), Loss(reader.uint()), _Has(reader.uint())
        wire.require_known(not has >> len(_Has), f"the header options {int(has)}")
        scaling = None
        if _Has.SCALING in has:
            x, y, z, dx, dy, dz = (reader.double() for _ in range(6))
            scaling = Scaling((x, y, z), (dx, dy, dz))
        grid = tuple(Scale.read(reader) for _ in AXES) if _Has.GRID in has else UNIT_GRID
        color_scale = Scale.read(reader) if _Has.COLOR_SCALE in has else Scale()
        max_error = reader.double() if _Has.MAX_ERROR in has else None
        wire.require(max_error is None or math.isfinite(max_error), "its error bound is no number")
        appendix = (reader.uint(), reader.take(4)) if _Has.APPENDIX in has else None
        chosen = [fields[reader.uint(len(fields) - 1)] for _ in range(3 * (_Has.DIRECTIONS in has))]
        directions = tuple(name for name, dtype in chosen if dtype.kind == "f" and name not in AXES)
        wire.require(len(set(directions)) == len(chosen), "its directions are not three float fields")
        rest = max_error, _Has.TILES in has, appendix, directions
        return cls(dtypes, source, scaling, grid, color_scale, order, losses, *rest)


@dataclass(frozen=True)
class Section:
    """A model, and the bytes that all chunks share. The table does not depend on a skippable one."""

    task: int
    model: ModelId
    shared: bytes = b""
    skippable: bool = False


@dataclass(frozen=True)
class Chunk:
    """`payloads` has an entry for each section, None where the chunk does not use it."""

    rows: int
    box: Box | None
    payloads: Sequence[bytes | None]
    digest: bytes

    @property
    def body(self) -> bytes:
        return b"".join(filter(None, self.payloads))


@dataclass(frozen=True)
class Entry:
    """What the index says of a chunk, whose payloads start at `offset` in the file."""

    rows: int
    box: Box | None
    sizes: Sequence[int | None]
    check: bytes
    digest: bytes
    offset: int

    @property
    def size(self) -> int:
        return sum(filter(None, self.sizes))

    def load(self, file: BinaryIO) -> Chunk:
        file.seek(self.offset)
        body = wire.Reader(file.read(self.size))
        wire.require(checksum([body.data]) == self.check, "a chunk fails its checksum")
        payloads = [None if size is None else body.take(size) for size in self.sizes]
        return Chunk(self.rows, self.box, payloads, self.digest)


@dataclass(frozen=True)
class Stream:
    """A stream that is not tiled, or one tile of a stream, in memory. `index.Index` reads either kind.

    One that holds its file verbatim has the `table` that was read from that.
    """

    header: Header
    sections: Sequence[Section]
    chunks: Sequence[Chunk]
    table: Cloud | None = None

    @property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)

    def with_section(self, section: Section) -> Self:
        """With one more, which no chunk uses."""
        chunks = [replace(chunk, payloads=[*chunk.payloads, None]) for chunk in self.chunks]
        return replace(self, sections=[*self.sections, section], chunks=chunks)

    def to_bytes(self) -> bytes:
        head = head_bytes(self.header, self.sections, index_bytes(self.chunks))
        return b"".join([head, *(chunk.body for chunk in self.chunks)])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        file = io.BytesIO(data)
        head, size = read_head(file)
        header, sections = Header.read(head), read_sections(head)
        wire.require(not header.tiled, "it has tiles where none belong")
        entries = read_entries(head, len(sections), file.tell())
        check_end(head, file.tell() + sum(entry.size for entry in entries), size)
        return cls(header, sections, [entry.load(file) for entry in entries])


def head_bytes(header: Header, sections: Sequence[Section], index: bytes) -> bytes:
    """All that comes before the chunks."""
    head = [header.to_bytes(), wire.uint(len(sections))]
    for section in sections:
        head.append(wire.uint(2 * section.task + section.skippable) + wire.text(section.model.name))
        head.append(wire.uint(section.model.version) + wire.blob(section.shared))
    start = MAGIC + wire.uint(VERSION) + wire.blob(b"".join([*head, index]))
    return start + checksum([start])


def index_bytes(chunks: Sequence[Chunk]) -> bytes:
    return wire.uint(len(chunks)) + b"".join(map(entry_bytes, chunks))


def entry_bytes(chunk: Chunk) -> bytes:
    box = wire.sint(*chunk.box.low) + wire.uint(*chunk.box.extent - 1) if chunk.box else b""
    sizes = wire.uint(*(0 if payload is None else len(payload) + 1 for payload in chunk.payloads))
    checks = checksum(filter(None, chunk.payloads)) + chunk.digest
    return wire.uint(2 * chunk.rows + bool(chunk.box)) + box + sizes + checks


def read_head(file: BinaryIO) -> tuple[wire.Reader, int]:
    """The checked head, and the file's size. The file is left at its first chunk."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = wire.Reader(file.read(32))
    if not start.data.startswith(MAGIC):
        raise StreamError("it is not a .nir stream" if size else "it is empty")
    start.take(len(MAGIC))
    version = start.uint(least=1)
    wire.require_known(version <= VERSION, f"format version {version}")
    length = start.uint(MAX_HEAD_BYTES)
    wire.require(start.position + length + 4 <= size, "it ends too early")
    file.seek(start.position)
    head = file.read(length)
    wire.require(
        checksum([start.data[: start.position], head]) == file.read(4), "its header fails its checksum"
    )
    return wire.Reader(head), size


def read_sections(head: wire.Reader) -> list[Section]:
    return [_read_section(head) for _ in range(head.uint(head.remaining))]


def read_entries(head: wire.Reader, sections: int, offset: int) -> list[Entry]:
    entries = []
    for _ in range(head.uint(head.remaining)):
        entries.append(_read_entry(head, sections, offset))
        offset += entries[-1].size
    return entries


def check_end(head: wire.Reader, end: int, size: int) -> None:
    """The index must account for the file's `size`, so no chunk that it declares is larger than that."""
    wire.require(end <= size, "it ends too early")
    wire.require(not head.remaining and end == size, "it goes on past its end")


def checksum(pieces: Iterable[bytes | Array]) -> bytes:
    """CRC-32 of bytes, or of columns in little-endian order."""
    value = 0
    for piece in pieces:
        data = (
            piece
            if isinstance(piece, bytes)
            else np.ascontiguousarray(piece, piece.dtype.newbyteorder("<")).data
        )
        value = zlib.crc32(data, value)
    return value.to_bytes(4, "little")


def _field(name: str, dtype: np.dtype) -> bytes:
    common = _COMMON_NAMES.index(name) if name in _COMMON_NAMES else 0
    return bytes([common << 4 | DTYPES.index(dtype)]) + (b"" if common else wire.text(name))


def _read_field(reader: wire.Reader) -> tuple[str, np.dtype]:
    common, kind = divmod(reader.take(1)[0], 16)
    wire.require_known(common < len(_COMMON_NAMES), f"field name {common}")
    wire.require_known(kind < len(DTYPES), f"field type {kind}")
    return _COMMON_NAMES[common] or reader.text(), DTYPES[kind]


def _read_section(head: wire.Reader) -> Section:
    task, skippable = divmod(head.uint(), 2)
    section = Section(task, ModelId(head.text(), head.uint()), head.blob(), bool(skippable))
    if skippable:
        wire.require(task >= len(Task), "it marks a part of its table as skippable")
    return section


def _read_entry(head: wire.Reader, sections: int, offset: int) -> Entry:
    rows, has_box = divmod(head.uint(2 * MAX_CHUNK_ROWS + 1, least=2), 2)
    box = None
    if has_box:
        low = tuple(head.sint(MAX_VOXEL) for _ in AXES)
        box = Box(low, tuple(start + head.uint(MAX_EXTENT - 1) for start in low))
    sizes = [size - 1 if (size := head.uint()) else None for _ in range(sections)]
    return Entry(rows, box, sizes, head.take(4), head.take(4), offset)
