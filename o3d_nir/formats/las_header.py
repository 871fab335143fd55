"""Everything in a LAS file but its points, kept as the bytes that the file had.

laspy's own header would not survive: its writer dates an undated file today, cuts full-length names and
descriptions, and rewrites the records that it knows.
"""

import io
import struct
from dataclasses import dataclass, replace
from typing import BinaryIO, Self

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.errors import InputError
from o3d_nir.formats import crs_text

# The public header block of LAS 1.5. Each earlier version has a prefix of it.
_HEADER = np.dtype(
    [
        ("signature", "S4"),
        ("source_id", "<u2"),
        ("encoding", "<u2"),
        ("project", "V16"),
        ("version", "u1", 2),
        ("system", "S32"),
        ("software", "S32"),
        ("date", "<u2", 2),
        ("size", "<u2"),
        ("points_at", "<u4"),
        ("records", "<u4"),
        ("format", "u1"),
        ("row_size", "<u2"),
        ("legacy_count", "<u4"),
        ("legacy_returns", "<u4", 5),
        ("scale", "<f8", 3),
        ("offset", "<f8", 3),
        ("bounds", "<f8", (3, 2)),
        ("waveforms_at", "<u8"),
        ("extended_at", "<u8"),
        ("extended", "<u4"),
        ("count", "<u8"),
        ("returns", "<u8", 15),
        ("time_bounds", "<f8", 2),
        ("time_offset", "<u2"),
    ]
)
_SIZES = (227, 227, 227, 235, 375, 393)  # by minor version
_RECORD, _EXTENDED = struct.Struct("<2s16sHH32s"), struct.Struct("<2s16sHQ32s")
_INTERNAL_WAVEFORMS, _WKT = 2, 16  # bits of the global encoding
_LONGEST_CRS = 1 << 14  # so that any record made from it has a length of 16 bits
COMPRESSED = 0x80  # bit of the point format

LASZIP = (b"laszip encoded", 22204)
EXTRA_BYTES = (b"LASF_Spec", 4)
_WAVEFORMS = (b"LASF_Spec", 65535)
_PROJECTION, _CRS_WKT = b"LASF_Projection", 2112


@dataclass(frozen=True)
class Record:
    """A variable-length record, before the points or (extended) after them."""

    user: bytes
    number: int
    description: bytes
    data: bytes
    reserved: bytes = b""

    @property
    def key(self) -> tuple[bytes, int]:
        return self.user.split(b"\0")[0], self.number

    @property
    def describes_storage(self) -> bool:
        """Compression settings and the spatial indexes of COPC and LAStools hold for one file only."""
        return self.key in (LASZIP, (b"LAStools", 30)) or self.key[0] == b"copc"

    def pack(self, layout: struct.Struct) -> bytes:
        return (
            layout.pack(self.reserved, self.user, self.number, len(self.data), self.description) + self.data
        )


@dataclass(frozen=True)
class Envelope:
    header: Array  # one `_HEADER`, zero beyond its version's end
    header_tail: bytes = b""
    records: tuple[Record, ...] = ()
    gap: bytes = b""  # between the records and the points
    extended: tuple[Record, ...] = ()

    @classmethod
    def new(cls) -> Self:
        """LAS 1.4 with point format 6, undated so that the same cloud gives the same bytes."""
        header = np.zeros((), _HEADER)
        header["signature"], header["version"], header["software"] = b"LASF", (1, 4), b"o3d-nir"
        header["system"], header["format"], header["encoding"] = b"OTHER", 6, _WKT
        return cls(header)

    @classmethod
    def read(cls, file: BinaryIO) -> Self:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        start = file.read(_HEADER.itemsize)
        if not start.startswith(b"LASF"):
            raise InputError("it is not a LAS file: it does not begin with LASF")
        if len(start) >= _SIZES[0] and (start[24] != 1 or start[25] >= len(_SIZES)):
            raise InputError(f"LAS {start[24]}.{start[25]} is not a known version")
        file.seek(0)
        known = _take(file, _SIZES[start[25] if len(start) >= _SIZES[0] else 0], size)
        header = np.frombuffer(known.ljust(_HEADER.itemsize, b"\0"), _HEADER).reshape(()).copy()
        points_at = min(int(header["points_at"]), size)
        tail = _take(file, int(header["size"]) - len(known), points_at)
        records = tuple(_read_record(file, _RECORD, points_at) for _ in range(header["records"]))
        envelope = cls(header, tail, records, _take(file, int(header["points_at"]) - file.tell(), size))
        at, count = envelope.extended_span
        file.seek(min(at, size))
        return replace(envelope, extended=tuple(_read_record(file, _EXTENDED, size) for _ in range(count)))

    @property
    def minor(self) -> int:
        return int(self.header["version"][1])

    @property
    def count(self) -> int:
        return int(self.header["count"] or self.header["legacy_count"])

    @property
    def point_format(self) -> int:
        return int(self.header["format"]) & 0x3F

    @property
    def extended_span(self) -> tuple[int, int]:
        """Where the extended records begin, and their number. LAS 1.3 has at most one, for waveforms."""
        if self.minor == 3 and self.header["encoding"] & _INTERNAL_WAVEFORMS and self.header["waveforms_at"]:
            return int(self.header["waveforms_at"]), 1
        return int(self.header["extended_at"]), int(self.header["extended"])

    def find_all(self, key: tuple[bytes, int]) -> list[Record]:
        return [record for record in (*self.records, *self.extended) if record.key == key]

    def find(self, key: tuple[bytes, int]) -> Record | None:
        return next(iter(self.find_all(key)), None)

    def with_header(self, **values: object) -> Self:
        header = self.header.copy()
        for name, value in values.items():
            header[name] = value
        return replace(self, header=header)

    def with_record(self, key: tuple[bytes, int], data: bytes) -> Self:
        """With one such record, replaced or added, or with none if `data` is empty."""
        first = self.find(key) if data else None

        def changed(records: tuple[Record, ...]) -> tuple[Record, ...]:
            return tuple(
                replace(old, data=data) if old is first else old
                for old in records
                if old is first or old.key != key
            )

        added = (Record(*key, b"", data),) if data and not first else ()
        return replace(self, records=changed(self.records) + added, extended=changed(self.extended))

    def portable(self) -> Self:
        """Without what a writer recomputes. The count stays, to tell whether the rows are still the same."""
        return replace(
            self.with_header(format=self.point_format, legacy_returns=0, returns=0, bounds=0, time_bounds=0),
            records=tuple(record for record in self.records if not record.describes_storage),
            extended=tuple(record for record in self.extended if not record.describes_storage),
        )

    def pack(self, point_bytes: int) -> tuple[bytes, bytes]:
        """What goes before and after that many bytes of points."""
        known = _SIZES[self.minor]
        before = self.header_tail + b"".join(record.pack(_RECORD) for record in self.records) + self.gap
        after = [record.pack(_EXTENDED) for record in self.extended]
        end = known + len(before) + point_bytes
        keys = [record.key for record in self.extended]
        waveforms = keys.index(_WAVEFORMS) if _WAVEFORMS in keys else 0 if self.minor == 3 and keys else None
        header = self.with_header(
            size=known + len(self.header_tail),
            points_at=known + len(before),
            records=len(self.records),
            waveforms_at=0 if waveforms is None else end + sum(map(len, after[:waveforms])),
            extended_at=end if after else 0,
            extended=len(after),
        ).header
        return header.tobytes()[:known] + before, b"".join(after)

    @property
    def crs(self) -> str:
        """The definition, as `crs_text` has it. Where a file has both kinds, its header chooses."""
        numbers = (_CRS_WKT, crs_text.DIRECTORY, crs_text.DOUBLES, crs_text.STRINGS)
        text, *tags = (found.data if (found := self.find((_PROJECTION, n))) else b"" for n in numbers)
        wkt, keys = crs_text.of_wkt(text), crs_text.of_geotiff(*tags)
        return (wkt or keys) if self.header["encoding"] & _WKT else (keys or wkt)

    def with_crs(self, definition: str) -> Self:
        if len(definition.encode(errors="replace")) > _LONGEST_CRS:
            raise InputError("its CRS is too long for a LAS record")
        tags, envelope = crs_text.geotiff_tags(definition), self
        for number, data in (tags or {_CRS_WKT: definition.encode(errors="replace") + b"\0"}).items():
            envelope = envelope.with_record((_PROJECTION, number), data)
        return envelope.with_header(encoding=0 if tags else _WKT)


def _take(file: BinaryIO, count: int, end: int) -> bytes:
    if not 0 <= count <= end - file.tell():
        raise InputError("its header or one of its records is truncated or damaged")
    return file.read(count)


def _read_record(file: BinaryIO, layout: struct.Struct, end: int) -> Record:
    reserved, user, number, length, description = layout.unpack(_take(file, layout.size, end))
    return Record(user, number, description, _take(file, length, end), reserved)
