"""PLY: ASCII and both byte orders. The table is the element `vertex`."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, ClassVar

import numpy as np

from o3d_nir.cloud import Source
from o3d_nir.errors import InputError
from o3d_nir.formats import columns, conventions, crs_text, ply_elements, rows
from o3d_nir.formats.notes import Notes, OneLine
from o3d_nir.formats.ply_body import Body
from o3d_nir.formats.ply_elements import CODES, NAMES, TYPES, Element, Kept, Property
from o3d_nir.formats.table import Table

_BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "="}
_COMMENT = re.compile(r"\s*(comment|obj_info)(\s|$)")
_LONGEST_HEADER = 1 << 20


@dataclass(frozen=True)
class PlyNotes(Notes):
    FORMAT: ClassVar = "ply"
    encoding: str = "binary_little_endian"
    comments: list[OneLine] = field(default_factory=list)  # whole lines, keyword included
    sized: list[str] = field(default_factory=list)  # types named by their size, as float32 for float
    elements: list[Kept] = field(default_factory=list)

    def is_valid(self) -> bool:
        return (
            self.encoding in _BYTE_ORDERS
            and all(map(_COMMENT.match, self.comments))
            and all(map(ply_elements.is_valid, self.elements))
        )


NOTES = PlyNotes


def read(path: Path, points_only: bool) -> Table:
    with path.open("rb") as file:
        header = _header_lines(file)
        start = file.tell()
    encoding, comments, elements = _parse_header(header)
    vertex = next((element for element in elements if element.name == "vertex"), None)
    if vertex is None or not vertex.scalars:
        raise InputError("it has no element vertex with x, y and z")
    names, spelling = columns.standardize([item.name for item in vertex.scalars])
    body = Body(path, start, elements, elements.index(vertex), points_only)
    if encoding == "ascii":
        table = body.as_text(len(header) + 1, names)
    else:
        table = body.as_binary(_BYTE_ORDERS[encoding], names)
    kept = {
        place: note
        for place, values in body.values.items()
        if (note := ply_elements.keep(elements[place], values, place < body.place, vertex.count))
    }
    others = (item for place, item in enumerate(elements) if place != body.place and place not in kept)
    extras = [f"{item.count:,} {item.name}" for item in others if item.count]
    extras += [f"the list {name}" for name in vertex.lists]
    sized = sorted({item.type for item in vertex.scalars} - CODES.keys())
    notes = PlyNotes(spelling, encoding, comments, sized, list(kept.values()))
    return replace(table.with_source(notes.pack()), beyond=", ".join(extras))


def adopt(table: Table, name: str, crs: str) -> Table:
    if table.head.source.format == PlyNotes.FORMAT:
        return table
    table = conventions.with_color_depth(conventions.with_normals(table, columns.NORMALS), np.uint8)
    return table.with_source(PlyNotes(comments=crs_text.to_comments(crs, "comment")).pack())


def crs(source: Source) -> str:
    return crs_text.of_comments(PlyNotes.unpack(source).comments)


def write(file: BinaryIO, table: Table, name: str) -> None:
    notes = PlyNotes.unpack(table.head.source)
    type_names = NAMES | {TYPES[name]: name for name in notes.sized if name in TYPES}
    fields = columns.unscaled(table.head)
    dtypes = [
        columns.holder(key, column.dtype, (piece[key] for piece in table.preview()), type_names, "PLY")
        for key, column in fields.items()
    ]
    names = list(columns.respell(fields, notes.spelling))
    columns.check_words(names, "PLY")
    before, after = ([kept for kept in notes.elements if kept["before"] == side] for side in (True, False))
    header = [
        *("ply", f"format {notes.encoding} 1.0", *notes.comments),
        *(line for kept in before for line in ply_elements.declare(kept)),
        f"element vertex {table.rows}",
        *(f"property {type_names[dtype]} {key}" for key, dtype in zip(names, dtypes, strict=True)),
        *(line for kept in after for line in ply_elements.declare(kept)),
    ]
    rows.write_lines(file, [*header, "end_header"])
    _write_elements(file, before, notes.encoding, table.rows)
    for piece in table.pieces():
        values = list(map(np.asarray, columns.unscaled(piece).values(), dtypes, strict=True))
        if notes.encoding == "ascii":
            file.write(rows.spell_rows(values))
        else:
            columns.write_records(file, values, _BYTE_ORDERS[notes.encoding])
    _write_elements(file, after, notes.encoding, table.rows)


def _write_elements(file: BinaryIO, elements: list[Kept], encoding: str, vertices: int) -> None:
    for kept in elements:
        lines = ply_elements.lines(kept, vertices)
        if encoding == "ascii":
            rows.write_lines(file, lines)
        else:
            values = rows.parse(rows.Block.of(list(enumerate(lines, 1))), [TYPES[t] for t in kept["types"]])
            columns.write_records(file, values, _BYTE_ORDERS[encoding])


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


def _parse_header(lines: list[str]) -> tuple[str, list[str], list[Element]]:
    """The encoding, the comments and the elements."""
    encoding, comments = "", []
    elements: list[Element] = []
    for number, line in enumerate(lines[1:-1], 2):
        match line.split():
            case []:
                pass
            case _ if _COMMENT.match(line):
                comments.append(line)
            case ["format", kind, _] if kind in _BYTE_ORDERS:
                encoding = kind
            case ["element", name, count] if re.fullmatch("[0-9]{1,18}", count):
                elements.append(Element(name, int(count), []))
            case ["property", kind, name] if elements and kind in TYPES:
                elements[-1].properties.append(Property(name, kind, None))
            case ["property", "list", length, kind, name] if elements and {length, kind} <= TYPES.keys():
                elements[-1].properties.append(Property(name, kind, length))
            case _:
                raise InputError(f"line {number} of its header is not valid PLY: {line[:60]!r}")
    if not encoding:
        raise InputError("its header has no format line")
    return encoding, comments, elements
