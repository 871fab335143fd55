"""PLY: ASCII and both byte orders. The table is the element `vertex`."""

import io
import re
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO, ClassVar, Literal

import numpy as np

from o3d_nir.cloud import Cloud
from o3d_nir.errors import InputError
from o3d_nir.formats import columns, rows
from o3d_nir.formats.notes import Notes, OneLine
from o3d_nir.formats.storage import Storage, cells_of
from o3d_nir.formats.table import Table, empty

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
    comments: list[OneLine] = field(default_factory=list)  # whole lines, keyword included
    sized: list[str] = field(default_factory=list)  # types named by their size, as float32 for float

    def is_valid(self) -> bool:
        return self.encoding in _BYTE_ORDERS and all(map(_COMMENT.match, self.comments))


NOTES = PlyNotes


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

    @property
    def scalars(self) -> list[_Property]:
        return [item for item in self.properties if not item.count_type]

    def dtypes(self, order: str) -> list[np.dtype]:
        return [np.dtype(order + _TYPES[item.type].str[1:]) for item in self.scalars]


def read(path: Path, points_only: bool) -> Table:
    with path.open("rb") as file:
        header = _header_lines(file)
        start, size = file.tell(), path.stat().st_size
    encoding, comments, elements = _parse_header(header)
    vertex = next((element for element in elements if element.name == "vertex"), None)
    if vertex is None or not vertex.scalars:
        raise InputError("it has no element vertex with x, y and z")
    extras = [f"{item.count:,} {item.name}" for item in elements if item.count and item is not vertex]
    extras += [f"the list {name}" for name in vertex.lists]
    before, order = elements[: elements.index(vertex)], _BYTE_ORDERS[encoding]
    is_last = not points_only and not any(item.count for item in elements[len(before) + 1 :])
    dtypes = vertex.dtypes(order)
    if encoding == "ascii":
        rows.check_room(vertex.count, len(dtypes), size - start)
    else:
        columns.check_room(vertex.count, dtypes, size - start)

    def ascii_blocks() -> columns.Blocks:
        with rows.reading(path, start, len(header) + 1) as reader:
            deque(reader.lines(sum(element.count for element in before if element.properties)), 0)
            tidy = partial(_without_lists, element=vertex) if vertex.lists else None
            yield from rows.read_rows(reader, dtypes, vertex.count, tidy)
            if is_last and reader.take():
                raise columns.overlong(vertex.count)

    def binary_blocks() -> columns.Blocks:
        with path.open("rb") as file:
            _seek_rows(file, start, order, before)
            yield from _read_binary(file, size, order, vertex)
            if is_last and file.read(3) not in (b"", b"\n", b"\r\n", b"\r"):
                raise columns.overlong(vertex.count)

    names, spelling = columns.standardize([item.name for item in vertex.scalars])
    sized = sorted({item.type for item in vertex.scalars} - _CODES.keys())
    head = Cloud(empty(names, dtypes), source=PlyNotes(spelling, encoding, comments, sized).pack())
    cells, beyond = cells_of(names, dtypes), ", ".join(extras)
    if encoding == "ascii":
        return Table(head, vertex.count, ascii_blocks, storage=Storage("text", start, cells), beyond=beyond)
    with path.open("rb") as file:
        storage = None if vertex.lists else Storage("binary", _seek_rows(file, start, order, before), cells)
    return Table(head, vertex.count, binary_blocks, storage=storage, beyond=beyond)


def write(file: BinaryIO, table: Table, name: str) -> None:
    notes = PlyNotes.unpack(table.head.source)
    type_names = _NAMES | {_TYPES[name]: name for name in notes.sized if name in _TYPES}
    fields = columns.unscaled(table.head)
    dtypes = [
        columns.holder(key, column.dtype, (piece[key] for piece in table.preview()), type_names, "PLY")
        for key, column in fields.items()
    ]
    names = list(columns.respell(fields, notes.spelling))
    columns.check_words(names, "PLY")
    properties = [f"property {type_names[dtype]} {key}" for key, dtype in zip(names, dtypes, strict=True)]
    start = ["ply", f"format {notes.encoding} 1.0", *notes.comments]
    rows.write_lines(file, [*start, f"element vertex {table.rows}", *properties, "end_header"])
    for piece in table.pieces():
        values = list(map(np.asarray, columns.unscaled(piece).values(), dtypes, strict=True))
        if notes.encoding == "ascii":
            file.write(rows.spell_rows(values))
        else:
            columns.write_records(file, values, _BYTE_ORDERS[notes.encoding])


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


def _seek_rows(file: BinaryIO, start: int, order: str, before: list[_Element]) -> int:
    """Go past the elements that come `before` the vertices, from their `start`."""
    size = file.seek(0, io.SEEK_END)
    file.seek(start)
    for element in before:
        if element.properties:
            deque(_read_binary(file, size, order, element), 0)
    return file.tell()


def _read_binary(file: BinaryIO, size: int, order: str, element: _Element) -> columns.Blocks:
    """Blocks of an element's rows, without their lists."""

    def take(count: int) -> bytes:
        if count > size - file.tell():
            raise InputError(f"it ends within its element {element.name}; it is truncated")
        return file.read(count)

    dtypes = element.dtypes(order)
    if not element.lists:
        yield from columns.read_records(file, dtypes, element.count)
        return
    byte_order: Literal["big", "little"] = "big" if order == ">" else "little"
    for start in range(0, element.count, columns.BLOCK_ROWS):
        kept, count = bytearray(), min(columns.BLOCK_ROWS, element.count - start)
        for item in (item for _ in range(count) for item in element.properties):
            if item.count_type:
                length = int.from_bytes(take(_TYPES[item.count_type].itemsize), byte_order)
                take(length * _TYPES[item.type].itemsize)
            else:
                kept += take(_TYPES[item.type].itemsize)
        if dtypes:
            yield from columns.read_records(io.BytesIO(kept), dtypes, count)
