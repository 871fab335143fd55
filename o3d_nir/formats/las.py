"""LAS and LAZ, COPC included. x, y and z are the file's integers, and `Cloud.scaling` makes them positions.

`Cloud.source` holds the file without its points.
"""

import io
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from o3d_nir.cloud import AXES, Array, Cloud, Scaling, Source
from o3d_nir.errors import InputError, StreamError
from o3d_nir.formats import columns, conventions, crs_text, laz
from o3d_nir.formats.las_header import COMPRESSED, EXTRA_BYTES, LASZIP, Envelope
from o3d_nir.formats.las_lattice import on_lattice
from o3d_nir.formats.las_rows import RowLayout
from o3d_nir.formats.storage import Storage
from o3d_nir.formats.table import Table, empty

_EMPTY_LAZ_BYTES = 256  # ample for a chunk table and a chunk of no rows
_MODERN_FIELDS = ("scan_angle", "overlap", "scanner_channel")

_ADJUSTED_TIME = 1  # a bit of the global encoding


@dataclass
class _Totals:
    """What a header says of the rows, gathered as they are written."""

    returns: Array = field(default_factory=lambda: np.zeros(16, np.int64))
    ends: dict[str, Array] = field(default_factory=dict)  # the largest and smallest value of some fields

    def add(self, fields: Mapping[str, Array]) -> None:
        self.returns += np.bincount(fields["return_number"], minlength=len(self.returns))
        for name in fields.keys() & {*AXES, "gps_time"} if len(fields["x"]) else ():
            values = np.append(self.ends.get(name, fields[name][:0]), fields[name])
            self.ends[name] = np.array([values.max(), values.min()])


def read(path: Path, points_only: bool) -> Table:
    with path.open("rb") as file:
        envelope = Envelope.read(file)
        layout = RowLayout.of(envelope)
        scale, offset = envelope.header["scale"], envelope.header["offset"]
        if not (np.all(np.abs([scale, offset]) < 1e100) and scale.all()):
            raise InputError(f"its header's scale {scale.tolist()} or offset {offset.tolist()} is not usable")
        read_rows, storage = _row_reader(file, envelope, layout, points_only)

    def blocks() -> columns.Blocks:
        with path.open("rb") as file:
            file.seek(int(envelope.header["points_at"]))
            for block in read_rows(file):
                yield [slot.get(block) for slot in layout.slots.values()]

    head = Cloud(
        empty(layout.slots, (slot.dtype for slot in layout.slots.values())),
        Scaling(tuple(scale.tolist()), tuple(offset.tolist())),
        Source("las", b"".join(envelope.portable().pack(0))),
    )
    return Table(head, envelope.count, blocks, storage=storage)


def adopt(table: Table, name: str, crs: str) -> Table:
    if table.head.source.format == "las":
        return table
    envelope = Envelope.new().with_crs(crs) if crs else Envelope.new()
    # Only the older point formats may have GeoTIFF keys in place of WKT.
    if crs_text.geotiff_tags(crs) and table.head.fields.keys().isdisjoint(_MODERN_FIELDS):
        envelope = envelope.with_header(format=0)
    envelope = envelope.with_header(row_size=RowLayout(envelope.point_format, []).dtype.itemsize)
    table = conventions.with_color_depth(table, np.uint16)
    return table.with_source(Source("las", b"".join(envelope.pack(0))))


def write(file: BinaryIO, table: Table, name: str) -> None:
    envelope, original = _unpack(table.head.source, table.head.fields)
    if table.rows >= 2**32 and envelope.minor < 4:
        raise InputError(f"LAS 1.{envelope.minor} cannot count {table.rows:,} rows")
    if not table.head.scaling:
        table = on_lattice(table)
    layout = original.fitted(table.head.fields, same_rows=table.rows == envelope.count)
    if layout.descriptors != RowLayout.of(envelope, first_only=True).descriptors:
        envelope = envelope.with_record(EXTRA_BYTES, layout.descriptors)
    envelope, totals = envelope.with_header(format=layout.point_format), _Totals()
    if name.endswith(".laz"):
        settings = laz.settings(layout.point_format, layout.extra_size)
        envelope = envelope.with_header(format=layout.point_format | COMPRESSED).with_record(LASZIP, settings)
        start = file.write(envelope.pack(0)[0])
        pieces = table.pieces(laz.rows_at_once(settings))
        laz.compress(file, settings, (_rows(piece, layout, totals) for piece in pieces))
    else:
        start = file.write(envelope.pack(0)[0])
        file.writelines(_rows(piece, layout, totals).tobytes() for piece in table.pieces())
    before, after = _summarize(envelope, layout, table, totals).pack(file.seek(0, io.SEEK_END) - start)
    file.write(after)
    file.seek(0)
    file.write(before)


def crs(source: Source) -> str:
    return _unpack(source)[0].crs


def units(cloud: Cloud) -> dict[str, object]:
    """What gives the numbers of its extra bytes and times their meaning."""
    envelope, layout = _unpack(cloud.source, cloud.fields)
    found: dict[str, object] = {
        name: repr((extra.scales.get(name), extra.no_data.get(name)))
        for extra in layout.extras
        for name in extra.scales.keys() | extra.no_data.keys()
    }
    if envelope.header["encoding"] & _ADJUSTED_TIME:
        found["gps_time"] = "adjusted standard time"
    return {name: unit for name, unit in found.items() if name in cloud.fields}


def in_units(table: Table) -> Table:
    """The table for another format: extra bytes have their scale and offset applied, and NaN for no data."""
    extras, fields = _unpack(table.head.source, table.head.fields)[1].extras, table.head.fields
    scales = {name: pair for extra in extras for name, pair in extra.scales.items() if name in fields}
    marks = {name: mark for extra in extras for name, mark in extra.no_data.items() if name in fields}
    # A 64-bit integer keeps its mark, because a float would round its other values.
    marks = {n: mark for n, mark in marks.items() if n in scales or fields[n].dtype not in ("i8", "u8")}

    def in_unit(name: str, column: Array) -> Array:
        with np.errstate(all="ignore"):
            values = (
                column.astype(np.float64) * scales[name][0] + scales[name][1] if name in scales else column
            )
            return np.where(column == marks[name], np.nan, values) if name in marks else values

    def converted(piece: Cloud) -> Cloud:
        return piece.with_fields({name: in_unit(name, piece[name]) for name in scales | marks})

    return table.map(converted) if scales or marks else table


def _row_reader(
    file: BinaryIO, envelope: Envelope, layout: RowLayout, points_only: bool
) -> tuple[Callable[[BinaryIO], Iterator[Array]], Storage]:
    """Checks the header's count. Gives what reads the rows from a file at its points, and their storage."""
    start, count, dtype = int(envelope.header["points_at"]), envelope.count, layout.dtype
    available = (envelope.extended_span[0] if envelope.extended else file.seek(0, io.SEEK_END)) - start
    storage = Storage("binary", start, layout.cells)
    if not envelope.header["format"] & COMPRESSED:
        columns.check_room(count, [dtype], available)
        if available // dtype.itemsize > count and not points_only:
            raise columns.overlong(count)
    elif count:
        file.seek(start)
        record, chunks = laz.find_chunks(file, envelope, laz.settings(layout.point_format, layout.extra_size))
        storage = Storage("laz", start + laz.POINTER, layout.cells, laszip=record, chunks=tuple(chunks))
        return lambda file: laz.decompress(file, record, chunks, dtype), storage
    elif available > _EMPTY_LAZ_BYTES:  # its writer stopped before it could fill in the count
        raise columns.overlong(count, droppable=False)
    return lambda file: (block for (block,) in columns.read_records(file, [dtype], count)), storage


def _unpack(source: Source, names: Collection[str] = ()) -> tuple[Envelope, RowLayout]:
    """The layout is the one that describes most of these fields."""
    try:
        envelope = Envelope.read(io.BytesIO(source.data)).portable()
        # In a stream of 1.0.0, what a second record of extra bytes describes is plain bytes.
        layouts = (RowLayout.of(envelope), RowLayout.of(envelope, first_only=True))
        return envelope, max(layouts, key=lambda layout: len(layout.slots.keys() & set(names)))
    except InputError as error:
        raise StreamError("the stream is damaged: its copy of the LAS header makes no sense") from error


def _rows(piece: Cloud, layout: RowLayout, totals: _Totals) -> Array:
    # LAS has no empty fields: those that the cloud lacks are zero, but a point is at least return 1 of 1.
    fields = dict.fromkeys(("return_number", "number_of_returns"), np.ones(len(piece), np.uint8))
    fields |= {name: layout.slots[name].hold(name, column) for name, column in piece.fields.items()}
    totals.add(fields)
    block = np.zeros(len(piece), layout.dtype)
    for name, column in fields.items():
        layout.slots[name].put(block, column)
    return block


def _summarize(envelope: Envelope, layout: RowLayout, table: Table, totals: _Totals) -> Envelope:
    """The envelope with the counts and bounds of these rows."""
    scaling, returns = table.head.scaling, totals.returns[1:]
    assert scaling
    legacy = envelope.minor < 4 or (layout.point_format < 6 and table.rows < 2**32)
    envelope = envelope.with_header(
        row_size=layout.dtype.itemsize,
        scale=scaling.scale,
        offset=scaling.offset,
        count=table.rows,
        returns=returns,
        legacy_count=table.rows if legacy else 0,
        legacy_returns=returns[:5] if legacy else 0,
        time_bounds=totals.ends.get("gps_time", 0),
    )
    if not table.rows:
        return envelope
    corners = Cloud({axis: totals.ends[axis] for axis in AXES}, scaling).positions
    return envelope.with_header(bounds=np.stack([corners.max(axis=0), corners.min(axis=0)], axis=1))
