"""The .nir container: a header, the models that the chunks share, an index, and the chunks.

docs/format.md specifies it. Reading checks every checksum, and runs no model.
"""

import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntFlag
from typing import Self

import numpy as np

from o3d_nir.bitstream import wire
from o3d_nir.bitstream.grid import MAX_VOXEL, UNIT_GRID, Grid, Scale
from o3d_nir.bitstream.interface import MAX_EXTENT, Box, ModelId
from o3d_nir.bitstream.order import ORDERS, STORED
from o3d_nir.cloud import AXES, CHANNELS, DTYPES, Array, Scaling, Source
from o3d_nir.errors import StreamError

MAGIC = b"\x89NIR"
VERSION = 1
MAX_CHUNK_ROWS = 1 << 22
MAX_SOURCE_BYTES = 1 << 30

_COMMON_NAMES = ("", *AXES, *CHANNELS, "alpha", "nx", "ny", "nz", "intensity", "label", "classification")


class Loss(IntFlag):
    """What the user allowed to be lost."""

    ROW_ORDER = 1
    FIELDS = 2
    GEOMETRY = 4
    COLOR = 8


class _Has(IntFlag):
    SCALING = 1
    GRID = 2
    COLOR_SCALE = 4
    MAX_ERROR = 8


@dataclass(frozen=True)
class Header:
    """What is true of the whole table. `order` is a key of `order.ORDERS`."""

    dtypes: dict[str, np.dtype]
    source: Source
    scaling: Scaling | None = None
    grid: Grid = UNIT_GRID
    color_scale: Scale = Scale()  # noqa: RUF009
    order: int = STORED
    losses: Loss = Loss(0)  # noqa: RUF009
    max_error: float | None = None

    def to_bytes(self) -> bytes:
        optional = {
            _Has.SCALING: wire.double(*self.scaling.scale, *self.scaling.offset) if self.scaling else b"",
            _Has.GRID: b"".join(scale.to_bytes() for scale in self.grid) if self.grid != UNIT_GRID else b"",
            _Has.COLOR_SCALE: self.color_scale.to_bytes() if self.color_scale != Scale() else b"",
            _Has.MAX_ERROR: wire.double(self.max_error) if self.max_error else b"",
        }
        source = zlib.compress(self.source.data, 9, wbits=-15) if self.source.data else b""
        return b"".join(
            [
                wire.uint(len(self.dtypes)),
                *(_field(name, dtype) for name, dtype in self.dtypes.items()),
                wire.text(self.source.format) + wire.blob(source),
                wire.uint(self.order, self.losses, sum(flag for flag, data in optional.items() if data)),
                *optional.values(),
            ]
        )

    @classmethod
    def read(cls, reader: wire.Reader) -> Self:
        fields = [_read_field(reader) for _ in range(reader.uint(reader.remaining))]
        dtypes = dict(fields)
        wire.require(len(dtypes) == len(fields) and dtypes.keys() >= set(AXES), "its fields make no cloud")
        source = Source(reader.text(), _inflate(reader.blob()))
        order, losses, has = reader.uint(len(ORDERS) - 1), Loss(reader.uint(15)), _Has(reader.uint(15))
        scaling = None
        if _Has.SCALING in has:
            x, y, z, dx, dy, dz = (reader.double() for _ in range(6))
            scaling = Scaling((x, y, z), (dx, dy, dz))
        grid = tuple(Scale.read(reader) for _ in AXES) if _Has.GRID in has else UNIT_GRID
        color_scale = Scale.read(reader) if _Has.COLOR_SCALE in has else Scale()
        max_error = reader.double() if _Has.MAX_ERROR in has else None
        wire.require(max_error is None or math.isfinite(max_error), "its error bound is no number")
        return cls(dtypes, source, scaling, grid, color_scale, order, losses, max_error)


@dataclass(frozen=True)
class Section:
    """A model, and the bytes that all chunks share. A decoder may ignore a skippable one that it lacks."""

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


@dataclass(frozen=True)
class Stream:
    header: Header
    sections: Sequence[Section]
    chunks: Sequence[Chunk]

    @property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)

    def to_bytes(self) -> bytes:
        head = [self.header.to_bytes(), wire.uint(len(self.sections))]
        for section in self.sections:
            head.append(wire.uint(2 * section.task + section.skippable))
            head.append(
                wire.text(section.model.name) + wire.uint(section.model.version) + wire.blob(section.shared)
            )
        head.append(wire.uint(len(self.chunks)))
        bodies = [b"".join(filter(None, chunk.payloads)) for chunk in self.chunks]
        for chunk, body in zip(self.chunks, bodies, strict=True):
            head.append(wire.uint(2 * chunk.rows + (chunk.box is not None)))
            if chunk.box:
                head.append(wire.sint(*chunk.box.low) + wire.uint(*chunk.box.extent - 1))
            head.append(
                wire.uint(*(0 if payload is None else len(payload) + 1 for payload in chunk.payloads))
            )
            head.append(checksum([body]) + chunk.digest)
        start = MAGIC + wire.uint(VERSION) + wire.blob(b"".join(head))
        return b"".join([start, checksum([start]), *bodies])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        if not data.startswith(MAGIC):
            raise StreamError("it is not a .nir stream" if data else "it is empty")
        body = wire.Reader(data)
        body.take(len(MAGIC))
        if (version := body.uint(least=1)) > VERSION:
            raise StreamError(
                f"it has format version {version}, and this o3d-nir reads up to {VERSION}; upgrade it"
            )
        head = wire.Reader(body.blob())
        wire.require(checksum([data[: body.position]]) == body.take(4), "its header fails its checksum")
        header = Header.read(head)
        sections = [_read_section(head) for _ in range(head.uint(head.remaining))]
        chunks = [_read_chunk(head, body, len(sections)) for _ in range(head.uint(head.remaining))]
        wire.require(not head.remaining and not body.remaining, "it goes on past its end")
        return cls(header, sections, chunks)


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
    wire.require(common < len(_COMMON_NAMES) and kind < len(DTYPES), "a field has no known type")
    return _COMMON_NAMES[common] or reader.text(), DTYPES[kind]


def _inflate(data: bytes) -> bytes:
    inflater = zlib.decompressobj(-15)
    try:
        inflated = inflater.decompress(data, MAX_SOURCE_BYTES)
    except zlib.error:
        inflated = b""
    wire.require(inflater.eof or not data, "the source file's metadata does not inflate")
    return inflated


def _read_section(head: wire.Reader) -> Section:
    task, skippable = divmod(head.uint(), 2)
    return Section(task, ModelId(head.text(), head.uint()), head.blob(), bool(skippable))


def _read_chunk(head: wire.Reader, body: wire.Reader, sections: int) -> Chunk:
    rows, has_box = divmod(head.uint(2 * MAX_CHUNK_ROWS + 1, least=2), 2)
    box = None
    if has_box:
        low = tuple(head.sint(MAX_VOXEL) for _ in AXES)
        box = Box(low, tuple(start + head.uint(MAX_EXTENT - 1) for start in low))
    payloads = [body.take(size - 1) if size else None for size in [head.uint() for _ in range(sections)]]
    wire.require(checksum(filter(None, payloads)) == head.take(4), "a chunk fails its checksum")
    return Chunk(rows, box, payloads, head.take(4))
