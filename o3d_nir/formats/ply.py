"""PLY: ASCII and both byte orders. The table is the element `vertex`."""

import io
import re
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import BinaryIO, ClassVar

import numpy as np

from o3d_nir.cloud import Array, Cloud
from o3d_nir.errors import InputError
from o3d_nir.formats import columns, rows
from o3d_nir.formats.notes import Notes

_CODES = {
    "uchar": "u1",
    "char": "i1",
    "ushort": "u2",
    "short": "i2",
    "int": "i4",
    "uint": "u4",
    "float": "f4",
    "double": "f8",
}
_NAMES = {np.dtype(code): name for name, code in _CODES.items()}
# 64-bit integers are outside the specification: they are read, and written back only to files that had them.
_TYPES = {name: dtype for dtype, name in _NAMES.items()} | {
    dtype.name: dtype for dtype in (*_NAMES, np.dtype("i8"), np.dtype("u8"))
}
_BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "="}
_COMMENT = re.compile(r"\s*(comment|obj_info)(\s|$)")
_LONGEST_HEADER = 1 << 20


@dataclass(frozen=True)
class PlyNotes(Notes):
    FORMAT: ClassVar = "ply"
    encoding: str = "binary_little_endian"
    comments: list[str] = field(default_factory=list)  # whole lines, keyword included
    spelling: dict[str, str] = field(default_factory=dict)
    sized: list[str] = field(default_factory=list)  # types named by their size, as float32 for float

    def is_valid(self) -> bool:
        return self.encoding in _BYTE_ORDERS and all(map(_COMMENT.match, self.comments))


@dataclass(frozen=True)
class _Property:
    name: str
    type: str
    count_type: str | None  # of a list's length


@dataclass(frozen=True)
class _Element:
    name: str
    count: int
    properties: list[_Property]

    @property
    def lists(self) -> list[str]:
        return [item.name for item in self.properties if item.count_type]


def read(path: Path, points_only: bool) -> Cloud:
    with path.open("rb") as file:
        header = _header_lines(file)
        encoding, comments, elements = _parse_header(header)
        vertex = next((element for element in elements if element.name == "vertex"), None)
        if vertex is None or len(vertex.lists) == len(vertex.properties):
            raise InputError("it has no element vertex with x, y and z")
        extras = [f"{item.count:,} {item.name}" for item in elements if item.count and item is not vertex]
        extras += [f"the list {name}" for name in vertex.lists]
        if extras and not points_only:
            raise InputError(
                f"it holds more than points ({', '.join(extras)}); pass --points-only to drop the rest"
            )
        before = elements[: elements.index(vertex)]
        if encoding == "ascii":
            values, more = _read_ascii(file, len(header), before, vertex)
        else:
            values, more = _read_binary(file, path.stat().st_size, _BYTE_ORDERS[encoding], before, vertex)
    if more and not points_only:
        raise columns.overlong(vertex.count)
    scalars = [item for item in vertex.properties if not item.count_type]
    names, spelling = columns.standardize([item.name for item in scalars])
    sized = sorted({item.type for item in scalars} - _CODES.keys())
    notes = PlyNotes(encoding, comments, spelling, sized)
    return Cloud(dict(zip(names, values, strict=True)), source=notes.pack())


def write(file: BinaryIO, cloud: Cloud, name: str) -> None:
    notes = PlyNotes.unpack(cloud.source)
    type_names = _NAMES | {_TYPES[name]: name for name in notes.sized if name in _TYPES}
    held = {
        key: columns.held_as(key, column, type_names, "PLY")
        for key, column in columns.unscaled(cloud).items()
    }
    table = columns.respell(held, notes.spelling)
    columns.check_words(table, "PLY")
    properties = [f"property {type_names[column.dtype]} {key}" for key, column in table.items()]
    start = ["ply", f"format {notes.encoding} 1.0", *notes.comments]
    rows.write_lines(file, [*start, f"element vertex {len(cloud)}", *properties, "end_header"])
    if notes.encoding == "ascii":
        rows.write_rows(file, list(table.values()))
    else:
        columns.write_records(file, list(table.values()), _BYTE_ORDERS[notes.encoding])


def _header_lines(file: BinaryIO) -> list[str]:
    """The lines from `ply` to `end_header`, leaving `file` at the first byte after them."""
    start = file.read(_LONGEST_HEADER)
    magic = re.match(rb"(?:\xef\xbb\xbf)?ply[ \t]*(\r\n|\n|\r)", start)
    if not magic:
        raise InputError("it is not a PLY file: it does not begin with the line `ply`")
    # Binary rows may begin with a line feed, so only the first line can tell whether a lone CR ends a line.
    newline = rb"\r" if magic[1] == b"\r" else rb"\r?\n"
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(?:" + newline + rb"|\Z)", start)
    if not end:
        raise InputError("its header has no end_header; it is truncated")
    file.seek(end.end())
    return [rows.to_text(line) for line in start[: end.end()].splitlines()]


def _parse_header(lines: list[str]) -> tuple[str, list[str], list[_Element]]:
    """The encoding, the comments and the elements."""
    encoding, comments = "", []
    elements: list[_Element] = []
    for number, line in enumerate(lines[1:-1], 2):
        match line.split():
            case []:
                pass
            case _ if _COMMENT.match(line):
                comments.append(line)
            case ["format", kind, _] if kind in _BYTE_ORDERS:
                encoding = kind
            case ["element", name, count] if re.fullmatch("[0-9]{1,18}", count):
                elements.append(_Element(name, int(count), []))
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].properties.append(_Property(name, kind, None))
            case ["property", "list", length, kind, name] if elements and {length, kind} <= _TYPES.keys():
                elements[-1].properties.append(_Property(name, kind, length))
            case _:
                raise InputError(f"line {number} of its header is not valid PLY: {line[:60]!r}")
    if not encoding:
        raise InputError("its header has no format line")
    return encoding, comments, elements


def _read_ascii(
    file: BinaryIO, header_lines: int, before: list[_Element], vertex: _Element
) -> tuple[list[Array], bool]:
    """The vertices' scalar columns, and whether anything follows them."""
    with io.TextIOWrapper(file, "ascii", "replace") as text:
        lines = rows.filled(text, header_lines + 1)
        for element in before:
            lines = islice(lines, element.count, None)
        if vertex.lists:
            lines = (_without_lists(line, vertex) for line in lines)
        dtypes = [_TYPES[item.type] for item in vertex.properties if not item.count_type]
        return rows.read_rows(lines, dtypes, vertex.count), not vertex.lists and any(lines)


def _without_lists(line: rows.Line, element: _Element) -> rows.Line:
    cells, kept, position = line[1].split(), [], 0
    for item in element.properties:
        cell = cells[position] if position < len(cells) else ""
        if not cell or (item.count_type and not re.fullmatch("[0-9]{1,9}", cell)):
            raise InputError(f"line {line[0]} has no valid {item.name}")
        position += 1 + (int(cell) if item.count_type else 0)
        if not item.count_type:
            kept.append(cell)
    return line[0], " ".join(kept)


def _read_binary(
    file: BinaryIO, size: int, order: str, before: list[_Element], vertex: _Element
) -> tuple[list[Array], bool]:
    """The vertices' scalar columns, and whether anything but a closing line break follows them."""
    for element in before:
        _scalar_bytes(file, size, order, element)
    dtypes = [_TYPES[item.type].newbyteorder(order) for item in vertex.properties if not item.count_type]  # type: ignore[arg-type]
    if vertex.lists:
        data = _scalar_bytes(file, size, order, vertex)
        values = columns.read_records(io.BytesIO(data), dtypes, vertex.count, len(data))
    else:
        values = columns.read_records(file, dtypes, vertex.count, size - file.tell())
    return values, file.read(3) not in (b"", b"\n", b"\r\n", b"\r")


def _scalar_bytes(file: BinaryIO, size: int, order: str, element: _Element) -> bytes:
    """Pass over an element, and return its rows without their lists."""

    def take(count: int) -> bytes:
        if not 0 <= count <= size - file.tell():
            raise InputError(f"it ends within its element {element.name}; it is truncated")
        return file.read(count)

    if not element.lists:
        return take(element.count * sum(_TYPES[item.type].itemsize for item in element.properties))
    kept = bytearray()
    for _ in range(element.count):
        for item in element.properties:
            if item.count_type:
                length = int.from_bytes(
                    take(_TYPES[item.count_type].itemsize), "big" if order == ">" else "little"
                )
                take(length * _TYPES[item.type].itemsize)
            else:
                kept += take(_TYPES[item.type].itemsize)
    return bytes(kept)
