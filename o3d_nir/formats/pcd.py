"""The Point Cloud Library's PCD: ASCII, binary and compressed."""

import io
import math
import re
import struct
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, ClassVar

import lzf
import numpy as np

from o3d_nir.cloud import CHANNELS, Array, Cloud, Source
from o3d_nir.errors import InputError
from o3d_nir.formats import columns, rows
from o3d_nir.formats.notes import Notes

_TYPES = {
    (code[0].upper(), code[1]): np.dtype("<" + code)
    for code in ("u1", "i1", "u2", "i2", "i4", "u4", "i8", "u8", "f4", "f8")
}
_ENCODINGS = ("binary", "ascii", "binary_compressed")
_KEYS = ("VERSION", "FIELDS", "SIZE", "TYPE", "COUNT", "WIDTH", "HEIGHT", "VIEWPOINT", "POINTS", "DATA")
_PADDING = "_"
_PACKED = ("rgb", "rgba")
_SHIFTS = {"red": 16, "green": 8, "blue": 0, "alpha": 24}
_LONGEST_HEADER = 1 << 20
_LZF_BEST_RATIO = 88  # three bytes stand for at most 264
_LZF_LARGEST = 2**31 - 1


@dataclass(frozen=True)
class PcdNotes(Notes):
    FORMAT: ClassVar = "pcd"
    encoding: str = "binary"
    comments: list[str] = field(default_factory=lambda: ["# .PCD v0.7 - Point Cloud Data file format"])
    version: str = "0.7"
    viewpoint: str = "0 0 0 1 0 0 0"
    shape: list[int] = field(default_factory=list)  # width and height, if organised
    arrays: dict[str, int] = field(default_factory=dict)  # each field's COUNT, where above 1
    spelling: dict[str, str] = field(default_factory=dict)
    packed: str = ""  # the packed colour's name and TYPE, as "rgb F"; "no" if the channels were separate
    top_byte: int = 0  # of a packed colour that has no alpha

    def is_valid(self) -> bool:
        return (
            self.encoding in _ENCODINGS
            and all(comment.startswith("#") for comment in self.comments)
            and len(self.shape) in (0, 2)
            and all(side >= 0 for side in self.shape)
            and all(1 < count <= columns.MOST_COLUMNS for count in self.arrays.values())
            and re.fullmatch("|no|rgba? [FUI]", self.packed) is not None
            and 0 <= self.top_byte <= 255
        )


@dataclass(frozen=True)
class _Field:
    name: str
    dtype: np.dtype
    count: int


def read(path: Path, points_only: bool) -> Cloud:
    with path.open("rb") as file:
        header, comments, lines = _read_header(file)
        fields, (width, height) = _fields(header), _shape(header)
        count, encoding = width * height, " ".join(header["DATA"]).lower()
        dtypes = [item.dtype for item in fields for _ in range(item.count)]
        available = path.stat().st_size - file.tell()
        if encoding == "ascii":
            with io.TextIOWrapper(file, "ascii", "replace") as text:
                body = rows.filled(text, lines + 1)
                values, more = rows.read_rows(body, dtypes, count), any(body)
        elif encoding == "binary":
            values = columns.read_records(file, dtypes, count, available)
            more = bool(file.read().strip(b"\0\r\n"))  # PCL pads its files with zeros
        elif encoding == "binary_compressed":
            values, more = _decompress(file.read(), fields, count), False
        else:
            raise InputError(f"its DATA is {encoding[:30]!r}, which is none of {', '.join(_ENCODINGS)}")
    if more and not points_only:
        raise columns.overlong(count)
    named = [(item, name) for item in fields for name in columns.parts_of(item.name, item.count)]
    kept = [
        (name, column) for (item, name), column in zip(named, values, strict=True) if item.name != _PADDING
    ]
    names, spelling = columns.standardize([name for name, _ in kept])
    notes = PcdNotes(
        encoding=encoding,
        comments=comments,
        version=" ".join(header.get("VERSION", ["0.7"])),
        viewpoint=" ".join(header.get("VIEWPOINT", [])),
        shape=[width, height] if height != 1 else [],
        arrays={item.name: item.count for item in fields if item.count > 1 and item.name != _PADDING},
        spelling=spelling,
    )
    table, notes = _unpack_color({name: column for name, (_, column) in zip(names, kept, strict=True)}, notes)
    return Cloud(table, source=notes.pack())


def write(file: BinaryIO, cloud: Cloud, name: str) -> None:
    notes = PcdNotes.unpack(cloud.source)
    held = {
        key: columns.held_as(key, column, _TYPES.values(), "PCD")
        for key, column in columns.unscaled(cloud).items()
    }
    groups = _group(columns.respell(_pack_color(held, notes), notes.spelling), notes.arrays)
    columns.check_words(groups, "PCD")
    if _PADDING in groups:
        raise InputError(f"PCD takes a field named {_PADDING} for padding; leave it out with --fields")
    width, height = notes.shape if notes.shape and math.prod(notes.shape) == len(cloud) else (len(cloud), 1)
    entries = (
        notes.version,
        " ".join(groups),
        " ".join(str(group[0].itemsize) for group in groups.values()),
        " ".join(group[0].dtype.kind.upper() for group in groups.values()),
        " ".join(str(len(group)) for group in groups.values()),
        str(width),
        str(height),
        notes.viewpoint,
        str(len(cloud)),
        notes.encoding,
    )
    header = [f"{key} {entry}" for key, entry in zip(_KEYS, entries, strict=True) if entry]
    rows.write_lines(file, [*notes.comments, *header])
    if notes.encoding == "binary_compressed":
        file.write(_compress(list(groups.values())))
    else:
        write_table = rows.write_rows if notes.encoding == "ascii" else columns.write_records
        write_table(file, [column for group in groups.values() for column in group])


def reordered(source: Source) -> Source:
    return replace(PcdNotes.unpack(source), shape=[]).pack()


def _read_header(file: BinaryIO) -> tuple[dict[str, list[str]], list[str], int]:
    """Each key's words, the comments and the number of lines, leaving `file` after the line DATA."""
    header: dict[str, list[str]] = {}
    comments, number = [], 0
    while "DATA" not in header:
        raw = file.readline(_LONGEST_HEADER)
        if not raw or file.tell() > _LONGEST_HEADER:
            raise InputError("its header has no line DATA; it is truncated or not a PCD file")
        number += 1
        line = rows.to_text(raw).lstrip("\ufeff").strip().replace("\r", " ")
        if line.startswith("#"):
            comments.append(line)
        elif line:
            key, *words = line.split()
            key = key.upper().replace("COLUMNS", "FIELDS")  # its name in the oldest files
            if key not in _KEYS:
                raise InputError(f"line {number} of its header is not valid PCD: {line[:60]!r}")
            header[key] = words
    return header, comments, number


def _numbers(header: dict[str, list[str]], key: str, default: list[int]) -> list[int]:
    words = header.get(key, list(map(str, default)))
    if len(words) != len(default) or not all(re.fullmatch("[0-9]{1,18}", word) for word in words):
        raise InputError(
            f"its header's {key} should be {len(default)} whole number(s): {' '.join(words)[:60]!r}"
        )
    return list(map(int, words))


def _fields(header: dict[str, list[str]]) -> list[_Field]:
    names = header.get("FIELDS", [])
    counts = _numbers(header, "COUNT", [1] * len(names))
    kinds, sizes = header.get("TYPE", ["F"] * len(names)), header.get("SIZE", ["4"] * len(names))
    dtypes = [_TYPES[key] for key in zip(map(str.upper, kinds), sizes, strict=False) if key in _TYPES]
    if not 0 < len(names) == len(kinds) == len(sizes) == len(dtypes) or 0 in counts:
        raise InputError("its header does not give a valid SIZE, TYPE and COUNT for each of its FIELDS")
    if sum(counts) > columns.MOST_COLUMNS:
        raise columns.too_wide(sum(counts))
    return list(map(_Field, names, dtypes, counts))


def _shape(header: dict[str, list[str]]) -> tuple[int, int]:
    if "POINTS" not in header and "WIDTH" not in header:
        raise InputError("its header gives neither POINTS nor WIDTH")
    (height,) = _numbers(header, "HEIGHT", [1])
    (width,) = _numbers(header, "WIDTH" if "WIDTH" in header else "POINTS", [0])
    (points,) = _numbers(header, "POINTS", [width * height])
    if points != width * height:
        raise InputError(f"its header gives {points:,} POINTS in a shape of {width} x {height}; correct it")
    return width, height


def _decompress(data: bytes, fields: list[_Field], count: int) -> list[Array]:
    """Compressed PCD stores field after field, and no padding."""
    stored = [item for item in fields if item.name != _PADDING]
    size = count * sum(item.count * item.dtype.itemsize for item in stored)
    raw = b""
    if size:
        packed_size, raw_size = struct.unpack("<II", data[:8].ljust(8, b"\xff"))
        if packed_size > len(data) - 8:
            raise InputError("its compressed rows end early; it is truncated")
        try:
            if raw_size == size <= min(packed_size * _LZF_BEST_RATIO, _LZF_LARGEST):
                raw = lzf.decompress(data[8 : 8 + packed_size], size) or b""
        except ValueError as error:
            raise InputError("its compressed rows are damaged") from error
        if len(raw) != size:
            raise InputError(f"its compressed data are not the {count:,} rows that its header promises")
    values, offset = [], 0
    for item in fields:
        if item.name == _PADDING:
            values += [np.empty(0)] * item.count
            continue
        block = np.frombuffer(raw, item.dtype, count * item.count, offset)
        values += list(block.reshape(count, item.count).T.copy())
        offset += block.nbytes
    return values


def _compress(groups: list[list[Array]]) -> bytes:
    raw = b"".join(
        np.stack(group, axis=1).astype(group[0].dtype.newbyteorder("<")).tobytes() for group in groups
    )
    room = len(raw) + len(raw) // 16 + 64  # LZF makes noise a few percent larger
    if room > _LZF_LARGEST:
        raise InputError("it is too large for a compressed PCD; write .ply")
    packed = lzf.compress(raw, room) if raw else b""
    return struct.pack("<II", len(packed), len(raw)) + packed


def _unpack_color(table: dict[str, Array], notes: PcdNotes) -> tuple[dict[str, Array], PcdNotes]:
    """The table with its packed colour as uint8 channels, in the same place."""
    name = next((name for name in _PACKED if name in table and table[name].itemsize == 4), None)
    if name is None or table.keys() & _SHIFTS.keys():
        return table, replace(notes, packed="no" if "red" in table else "")
    channels = {
        key: (table[name].view(np.uint32) >> shift).astype(np.uint8) for key, shift in _SHIFTS.items()
    }
    notes = replace(notes, packed=f"{name} {table[name].dtype.kind.upper()}")
    if name == "rgb" and np.all(channels["alpha"] == channels["alpha"][:1]):
        notes = replace(notes, top_byte=int(channels.pop("alpha").max(initial=0)))
    parts = (channels if key == name else {key: column} for key, column in table.items())
    return {key: column for part in parts for key, column in part.items()}, notes


def _pack_color(table: dict[str, Array], notes: PcdNotes) -> dict[str, Array]:
    """The table with uint8 channels packed into one field. Deeper colours stay fields of their own."""
    channels = [key for key in _SHIFTS if key in table]
    if (
        notes.packed == "no"
        or table.keys() & _PACKED
        or not table.keys() >= set(CHANNELS)
        or any(table[key].dtype != np.uint8 for key in channels)
    ):
        return table
    packed = np.full(len(table["red"]), 0 if "alpha" in table else notes.top_byte << 24, np.uint32)
    for key in channels:
        packed |= table[key].astype(np.uint32) << _SHIFTS[key]
    name, kind = (notes.packed or ("rgba U" if "alpha" in table else "rgb F")).split()
    if "alpha" not in table:
        name = "rgb"
    # Bright opaque colours are NaNs as floats, and text keeps only the one NaN that it spells `nan`.
    if (
        notes.encoding == "ascii"
        and kind == "F"
        and np.any(np.isnan(packed.view(np.float32)) & (packed << 1 != 0xFF800000))
    ):
        kind = "U"
    colour = (name, packed.view(f"{kind.lower()}4"))
    return dict(colour if key in channels else (key, column) for key, column in table.items())


def _group(table: dict[str, Array], arrays: dict[str, int]) -> dict[str, list[Array]]:
    """Each PCD field's columns. An array that is no longer whole is written as single fields."""
    owner: dict[str, tuple[str, list[str]]] = {}
    for name, count in arrays.items():
        parts = columns.parts_of(name, count) if f"{name}_{count - 1}" in table and name not in table else []
        if table.keys() >= set(parts) and len({table[part].dtype for part in parts}) == 1:
            owner |= dict.fromkeys(parts, (name, parts))
    fields = dict(owner.get(key, (key, [key])) for key in table)
    return {name: [table[part] for part in parts] for name, parts in fields.items()}
