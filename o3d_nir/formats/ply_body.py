"""The rows of a PLY file: the vertices as a table, and the values of the small elements around them."""

import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Literal

from o3d_nir.cloud import Cloud
from o3d_nir.errors import InputError
from o3d_nir.formats import columns, rows
from o3d_nir.formats.declared_rows import DeclaredRows, vectors
from o3d_nir.formats.ply_elements import TYPES, Element
from o3d_nir.formats.storage import Storage, cells_of
from o3d_nir.formats.table import Table, empty

_LONGEST_LINE = 1 << 20


@dataclass
class Body:
    """What follows the header. Reading it collects the `values` of the elements that stand alone."""

    path: Path
    start: int
    elements: list[Element]
    place: int  # of the vertices among the elements
    points_only: bool
    values: dict[int, list[list[str]]] = field(default_factory=dict)  # by the element's place

    @property
    def vertex(self) -> Element:
        return self.elements[self.place]

    def is_wanted(self, place: int) -> bool:
        return place != self.place and self.elements[place].stands_alone(self.vertex.count)

    @property
    def after(self) -> range:
        """The places beyond the vertices, as far as the last that is wanted."""
        last = max(filter(self.is_wanted, range(len(self.elements))), default=0)
        return range(self.place + 1, max(last, self.place) + 1)

    def check_end(self, has_more: object) -> None:
        if has_more and not self.points_only and not any(e.count for e in self.elements[self.after.stop :]):
            raise columns.overlong(self.vertex.count)

    def as_text(self, first: int, names: list[str]) -> Table:
        """`first` is the number of its first line."""
        vertex, start = self.vertex, self.start
        rows.check_room(vertex.count, len(names), self.path.stat().st_size - start)
        with self.path.open("rb") as file:
            file.seek(start)
            with io.TextIOWrapper(file, "latin-1", newline="") as lines:

                def filled() -> Iterator[str]:
                    nonlocal start, first
                    for line in iter(partial(lines.readline, _LONGEST_LINE), ""):
                        start, first = start + len(line), first + 1
                        yield from [line] if line.strip() else ()

                for place in range(self.place):
                    self._take_lines(place, filled())

        def finish(reader: rows.LineReader) -> None:
            for place in self.after:
                self._take_lines(place, (text for _, text in reader.lines(self.elements[place].count)))
            self.check_end(reader.take())

        tidy = partial(_without_lists, element=vertex) if vertex.lists else None
        text = DeclaredRows(self.path, start, first, vertex.count, finish, tidy)
        dtypes, blocks = text.survey(vertex.dtypes("="), vectors(names))
        storage = Storage("text", start, cells_of(names, dtypes), decimal_comma=text.decimal_comma)
        return Table(Cloud(empty(names, dtypes)), vertex.count, blocks, storage=storage)

    def as_binary(self, order: str, names: list[str]) -> Table:
        vertex, size, dtypes = self.vertex, self.path.stat().st_size, self.vertex.dtypes(order)
        with self.path.open("rb") as file:
            file.seek(self.start)
            self._take_records(range(self.place), file, order)
            start = file.tell()
            columns.check_room(vertex.count, dtypes, size - start)
            if self.after:
                self._take_records(range(self.place, self.after.stop), file, order)
                self.check_end(_has_more(file))

        def blocks() -> columns.Blocks:
            with self.path.open("rb") as file:
                file.seek(start)
                yield from _read_binary(file, size, order, vertex)
                self.check_end(not self.after and _has_more(file))

        storage = None if vertex.lists else Storage("binary", start, cells_of(names, dtypes))
        return Table(Cloud(empty(names, dtypes)), vertex.count, blocks, storage=storage)

    def _take_lines(self, place: int, lines: Iterator[str]) -> None:
        element = self.elements[place]
        own = islice(lines, element.count if element.properties else 0)
        if not self.is_wanted(place):
            deque(own, 0)
            return
        self.values[place] = [line.replace(",", ".").split() for line in own]
        if len(self.values[place]) < element.count:
            raise _ends_within(element)

    def _take_records(self, places: Sequence[int], file: BinaryIO, order: str) -> None:
        size = self.path.stat().st_size
        for place in places:
            element = self.elements[place]
            length = element.count * sum(dtype.itemsize for dtype in element.dtypes(order))
            if length > size - file.tell():
                raise _ends_within(element)
            if self.is_wanted(place):
                (block,) = _read_binary(file, size, order, element)
                cells = (map(str, column.view("u1") if column.dtype == bool else column) for column in block)
                self.values[place] = list(map(list, zip(*cells, strict=True)))
            elif element.lists:
                deque(_read_binary(file, size, order, element), 0)
            else:
                file.seek(length, io.SEEK_CUR)


def _without_lists(line: rows.Line, element: Element) -> rows.Line:
    cells, kept, position = line[1].split(), [], 0
    for item in element.properties:
        cell = cells[position] if position < len(cells) else ""
        if not cell or (item.count_type and not re.fullmatch("[0-9]{1,9}", cell)):
            raise InputError(f"line {line[0]} has no valid {item.name}")
        position += 1 + (int(cell) if item.count_type else 0)
        if not item.count_type:
            kept.append(cell)
    return line[0], " ".join(kept)


def _has_more(file: BinaryIO) -> bool:
    return file.read(3) not in (b"", b"\n", b"\r\n", b"\r")


def _ends_within(element: Element) -> InputError:
    return InputError(f"it ends within its element {element.name}; it is truncated")


def _read_binary(file: BinaryIO, size: int, order: str, element: Element) -> columns.Blocks:
    """Blocks of an element's rows, without their lists."""

    def take(count: int) -> bytes:
        if count > size - file.tell():
            raise _ends_within(element)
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
                length = int.from_bytes(take(TYPES[item.count_type].itemsize), byte_order)
                take(length * TYPES[item.type].itemsize)
            else:
                kept += take(TYPES[item.type].itemsize)
        if dtypes:
            yield from columns.read_records(io.BytesIO(kept), dtypes, count)
