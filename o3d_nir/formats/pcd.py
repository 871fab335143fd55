"""The Point Cloud Library's PCD: ASCII, binary and compressed. A compressed one is held in memory whole."""

import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from o3d_nir.cloud import CHANNELS, Array, Cloud, Source
from o3d_nir.errors import InputError
from o3d_nir.formats import columns, conventions, crs_text, lzf, rows
from o3d_nir.formats.declared_rows import DeclaredRows, vectors
from o3d_nir.formats.pcd_header import (
    ENCODINGS,
    KEYS,
    PADDING,
    TYPES,
    Field,
    PcdNotes,
    declared_fields,
    declared_shape,
    read_header,
)
from o3d_nir.formats.storage import Storage, cells_of
from o3d_nir.formats.table import Table, empty

NOTES = PcdNotes
_PACKED = ("rgb", "rgba")
_SHIFTS = {"red": 16, "green": 8, "blue": 0, "alpha": 24}
_LZF_BEST_RATIO = 88  # three bytes stand for at most 264


def read(path: Path, points_only: bool) -> Table:
    with path.open("rb") as file:
        header, comments, lines = read_header(file)
        start, available = file.tell(), path.stat().st_size - file.tell()
        fields, (width, height) = declared_fields(header), declared_shape(header)
        count, encoding = width * height, " ".join(header["DATA"]).lower()
        stored = [item for item in fields if item.name != PADDING]
        dtypes = [item.dtype for item in fields for _ in range(item.count)]
        if encoding == "ascii":
            rows.check_room(count, len(dtypes), available)
        elif encoding == "binary":
            columns.check_room(count, dtypes, available)
        elif encoding == "binary_compressed":
            inflated = _decompress(file.read(), stored, count)
        else:
            raise InputError(f"its DATA is {encoding[:30]!r}, which is none of {', '.join(ENCODINGS)}")
    kept = [item.name != PADDING for item in fields for _ in range(item.count)]
    names, spelling = _names(stored)

    def check_end(has_more: object) -> None:
        if has_more and not points_only:
            raise columns.overlong(count)

    def binary_blocks() -> columns.Blocks:
        with path.open("rb") as file:
            file.seek(start)
            yield from columns.read_records(file, dtypes, count)
            # PCL pads its files with zeros.
            check_end(any(rest.strip(b"\0\r\n") for rest in iter(partial(file.read, 1 << 20), b"")))

    parsed_blocks: Callable[[], columns.Blocks] = binary_blocks
    text = DeclaredRows(path, start, lines + 1, count, lambda reader: check_end(reader.take()))
    if encoding == "ascii":
        ours = {theirs: name for name, theirs in spelling.items()} | dict.fromkeys((PADDING, *_PACKED))
        owners = [ours.get(item.name, item.name) for item in fields for _ in range(item.count)]
        dtypes, parsed_blocks = text.survey(dtypes, vectors(owners))

    def blocks() -> columns.Blocks:
        if encoding == "binary_compressed":
            return [inflated]
        return (list(compress(block, kept)) for block in parsed_blocks())

    notes = PcdNotes(
        encoding=encoding,
        comments=comments,
        version=" ".join(header.get("VERSION", ["0.7"])),
        viewpoint=" ".join(header.get("VIEWPOINT", [])),
        shape=[width, height] if height != 1 else [],
        arrays={item.name: item.count for item in stored if item.count > 1},
        spelling=spelling,
    )
    own = iter(names)
    cells = cells_of([next(own) if is_kept else None for is_kept in kept], dtypes)
    storage = Storage("binary", start, cells)
    if encoding != "binary":
        storage = Storage("text", start, tuple(compress(cells, kept)), decimal_comma=text.decimal_comma)
    if encoding == "binary_compressed":
        storage = replace(storage, encoding="lzf", planes=tuple(item.count for item in stored))
    head = Cloud(empty(names, compress(dtypes, kept)))
    return _unpack_color(Table(head, count, blocks, storage=storage), notes)


def adopt(table: Table, name: str, crs: str) -> Table:
    if table.head.source.format == PcdNotes.FORMAT:
        return table
    table = conventions.with_color_depth(conventions.with_normals(table, columns.PCD_NORMALS), np.uint8)
    geometry = conventions.geometry(table.head)
    for names in geometry:
        table = conventions.with_float32(table, names)
    # Open3D's legacy reader takes 8 binary bytes for 0, and reads the same number as text.
    is_wide = any(table.head[key].itemsize == 8 for names in geometry for key in names)
    comments = [*PcdNotes().comments, *crs_text.to_comments(crs, "#")]
    return table.with_source(PcdNotes(encoding="ascii" if is_wide else "binary", comments=comments).pack())


def crs(source: Source) -> str:
    return crs_text.of_comments(PcdNotes.unpack(source).comments)


def write(file: BinaryIO, table: Table, name: str) -> None:
    notes = PcdNotes.unpack(table.head.source)
    notes = replace(notes, packed=_choose_packing(table, notes))
    groups = _group(table.head, notes)
    columns.check_words(groups, "PCD")
    if PADDING in groups:
        raise InputError(f"PCD takes a field named {PADDING} for padding; leave it out with --fields")
    width, height = notes.shape if notes.shape and math.prod(notes.shape) == table.rows else (table.rows, 1)
    entries = (
        notes.version,
        " ".join(groups),
        " ".join(str(group[0].itemsize) for group in groups.values()),
        " ".join(group[0].dtype.kind.upper() for group in groups.values()),
        " ".join(str(len(group)) for group in groups.values()),
        str(width),
        str(height),
        notes.viewpoint,
        str(table.rows),
        notes.encoding,
    )
    header = [f"{key} {entry}" for key, entry in zip(KEYS, entries, strict=True) if entry]
    rows.write_lines(file, [*notes.comments, *header])
    if notes.encoding == "binary_compressed":
        file.write(_compress(_group(table.whole(), notes).values()))
        return
    for piece in table.pieces():
        values = [column for group in _group(piece, notes).values() for column in group]
        if notes.encoding == "ascii":
            file.write(rows.spell_rows(values))
        else:
            columns.write_records(file, values)


def reordered(source: Source) -> Source:
    return replace(PcdNotes.unpack(source), shape=[]).pack()


def _names(stored: Sequence[Field]) -> tuple[list[str], dict[str, str]]:
    """As `standardize` gives them. Beside a packed colour, fields like r, g and b are something else."""
    names = [name for item in stored for name in columns.parts_of(item.name, item.count)]
    is_packed = any(item.name in _PACKED and item.count * item.dtype.itemsize == 4 for item in stored)
    taken = CHANNELS if is_packed and _SHIFTS.keys().isdisjoint(names) else ()
    found, spelling = columns.standardize([*names, *taken])
    return found[: len(names)], spelling


def _decompress(data: bytes, fields: Sequence[Field], count: int) -> list[Array]:
    """Compressed PCD stores field after field, and no padding."""
    size = count * sum(item.count * item.dtype.itemsize for item in fields)
    raw = b""
    if size:
        packed_size, raw_size = struct.unpack("<II", data[:8].ljust(8, b"\xff"))
        if packed_size > len(data) - 8:
            raise InputError("its compressed rows end early; it is truncated")
        if raw_size == size <= min(packed_size * _LZF_BEST_RATIO, lzf.LARGEST):
            raw = lzf.decompress(data[8 : 8 + packed_size], size)
        if len(raw) != size:
            raise InputError(f"its compressed data are not the {count:,} rows that its header promises")
    values, offset = [], 0
    for item in fields:
        block = np.frombuffer(raw, item.dtype, count * item.count, offset)
        values += list(block.reshape(count, item.count).T)
        offset += block.nbytes
    return values


def _compress(groups: Iterable[list[Array]]) -> bytes:
    raw = b"".join(
        np.stack(group, axis=1).astype(group[0].dtype.newbyteorder("<")).tobytes() for group in groups
    )
    if len(raw) > lzf.LARGEST:
        raise InputError("it is too large for a compressed PCD; write .ply")
    return lzf.compress(raw)


def _unpack_color(table: Table, notes: PcdNotes) -> Table:
    """The table with its notes, and with its packed colour as uint8 channels in the same place."""
    fields = table.head.fields
    name = next((name for name in _PACKED if name in fields and fields[name].itemsize == 4), None)
    if name is None or fields.keys() & _SHIFTS.keys():
        notes = replace(notes, packed="no" if "red" in fields else "")
        return table.with_source(notes.pack())
    shifts, notes = dict(_SHIFTS), replace(notes, packed=f"{name} {fields[name].dtype.kind.upper()}")
    if name == "rgb":
        tops = {int(top) for piece in table.pieces() for top in np.unique(piece[name].view(np.uint32) >> 24)}
        if len(tops) <= 1:
            del shifts["alpha"]
            notes = replace(notes, top_byte=max(tops, default=0))
    source = notes.pack()

    def unpacked(piece: Cloud) -> Cloud:
        channels = {key: (piece[name].view(np.uint32) >> by).astype(np.uint8) for key, by in shifts.items()}
        parts = (channels if key == name else {key: column} for key, column in piece.fields.items())
        return Cloud({key: column for part in parts for key, column in part.items()}, source=source)

    storage = table.storage and table.storage.packing(name, shifts, notes.top_byte << 24)
    return replace(table.map(unpacked), storage=storage)


def _choose_packing(table: Table, notes: PcdNotes) -> str:
    """`PcdNotes.packed` for this table. Channels deeper than uint8 stay fields of their own."""
    fields = table.head.fields
    if (
        notes.packed == "no"
        or fields.keys() & _PACKED
        or not fields.keys() >= set(CHANNELS)
        or any(fields[key].dtype != np.uint8 for key in fields.keys() & _SHIFTS)
    ):
        return "no"
    name, kind = (notes.packed or ("rgba U" if "alpha" in fields else "rgb F")).split()
    if notes.encoding == "ascii" and kind == "F":
        # Bright opaque colours are NaNs as floats, and text keeps only the one NaN that it spells `nan`.
        colors = (_pack(piece.fields, notes.top_byte) for piece in table.preview())
        if any(np.any(np.isnan(packed.view(np.float32)) & (packed << 1 != 0xFF800000)) for packed in colors):
            kind = "U"
    return f"{name if 'alpha' in fields else 'rgb'} {kind}"


def _pack(fields: Mapping[str, Array], top_byte: int) -> Array:
    packed = np.full(len(fields["red"]), 0 if "alpha" in fields else top_byte << 24, np.uint32)
    for key in fields.keys() & _SHIFTS:
        packed |= fields[key].astype(np.uint32) << _SHIFTS[key]
    return packed


def _group(cloud: Cloud, notes: PcdNotes) -> dict[str, list[Array]]:
    """Each PCD field's columns. An array that is no longer whole is written as single fields."""
    fields = {
        key: columns.held_as(key, c, TYPES.values(), "PCD") for key, c in columns.unscaled(cloud).items()
    }
    if notes.packed != "no":
        name, kind = notes.packed.split()
        color = (name, _pack(fields, notes.top_byte).view(f"{kind.lower()}4"))
        fields = dict(color if key in _SHIFTS else (key, column) for key, column in fields.items())
    fields = columns.respell(fields, notes.spelling)
    owner: dict[str, tuple[str, list[str]]] = {}
    for name, count in notes.arrays.items():
        parts = (
            columns.parts_of(name, count) if f"{name}_{count - 1}" in fields and name not in fields else []
        )
        if fields.keys() >= set(parts) and len({fields[part].dtype for part in parts}) == 1:
            owner |= dict.fromkeys(parts, (name, parts))
    groups = dict(owner.get(key, (key, [key])) for key in fields)
    return {name: [fields[part] for part in parts] for name, parts in groups.items()}
