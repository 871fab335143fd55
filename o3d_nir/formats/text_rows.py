"""The rows of a text table, and what only a pass over all of them can tell."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np

from o3d_nir.cloud import AXES, CHANNELS, Array
from o3d_nir.errors import InputError
from o3d_nir.formats import columns, digits, rows
from o3d_nir.formats.arrays import Sign, find_signs
from o3d_nir.formats.text_layout import COMMENT, COUNT, MISSING, Column, TextLayout, split

FLOAT = np.dtype(np.float64)
_COLORS: list[np.dtype] = [np.dtype(np.uint8), np.dtype(np.uint16)]
_INTEGERS: list[np.dtype] = [np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.uint64)]

# A block's columns, and the fewest decimal places in each.
Parsed = tuple[Sequence[Array], Array]


@dataclass
class Body:
    """Reads the lines below the header. A whole pass also learns what lies among them, and how they end."""

    layout: TextLayout
    path: Path
    scans: list[int] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)
    crlf: bool = False
    open_end: bool = False

    def read(self) -> Iterator[Parsed]:
        self.scans, self.comments = [] if self.layout.count is None else [self.layout.count], []
        with rows.reading(self.path) as reader:
            yield from self._blocks(reader)
        self.crlf, self.open_end = reader.crlf, reader.open_end

    def _blocks(self, reader: rows.LineReader) -> Iterator[Parsed]:
        layout = self.layout
        plain = [column.index for column in layout.columns] == list(range(len(layout.kept)))
        list(reader.lines(layout.first_row))
        for block in iter(reader.take, None):
            parsed = None
            if plain:
                # Most files need no tidying, which costs far more than parsing.
                with suppress(InputError):
                    parsed = self._parse(block, tidied=False)
            if not parsed and (tidy := [line for line in map(self._tidy, block.lines) if line[1]]):
                parsed = self._parse(rows.Block.of(tidy), tidied=True)
            if parsed:
                yield parsed

    def _parse(self, block: rows.Block, tidied: bool) -> Parsed | None:
        separator, width = "\t" if tidied else self.layout.separator, len(self.layout.kept)
        comma = self.layout.decimal_comma and not tidied
        if comma and separator.startswith(","):
            return None
        reading = digits.read(rows.to_bytes(block.text), width, separator, "," if comma else ".")
        if reading.values is not None:
            return list(reading.values), reading.places
        if not tidied and (comma or not reading.regular):
            return None
        delimiter = None if separator == " " else separator
        values = rows.load(block.lines, [FLOAT] * width, delimiter)
        if reading.long.any():
            values = _with_long_integers(block.lines, values, reading.long, delimiter)
        return values, reading.places

    def _tidy(self, line: rows.Line) -> rows.Line:
        """The line's kept cells as plain numbers between tabs, or nothing if it is not a row."""
        number, text = line
        cells = split(text, self.layout.separator)
        if COMMENT.match(text):
            self.comments.append(text)
        elif self.scans and (count := COUNT.match(text)):
            self.scans.append(int(count[1]))
        elif any(cells):
            known = [cells[column.index] for column in self.layout.columns if column.index < len(cells)]
            if len(known) < len(self.layout.columns) or sum(map(bool, cells)) > sum(map(bool, known)):
                raise rows.wrong_width(number, len(cells), len(self.layout.columns))
            return number, "\t".join(
                [self._number(number, cells[column.index]) for column in self.layout.kept]
            )
        return number, ""

    def _number(self, number: int, cell: str) -> str:
        if cell in MISSING:
            return "nan"
        if not self.layout.decimal_comma:
            return cell
        if "." in cell:
            raise InputError(
                f"line {number} holds {cell[:60]!r} in a file with commas in its numbers; "
                "save it with one decimal mark and no grouping"
            )
        return cell.replace(",", ".")


@dataclass(frozen=True)
class Census:
    """What holds for all the rows."""

    rows: int
    places: Array  # each column's fewest decimal places
    holders: list[list[np.dtype]]  # the types that hold each column, narrowest first
    signs: set[Sign]

    @classmethod
    def take(cls, blocks: Iterable[Parsed], kept: Sequence[Column], named: bool) -> Self:
        count, places, signs = 0, np.full(len(kept), np.inf), set()
        holders = [[*_COLORS, *_INTEGERS, FLOAT] for _ in kept]
        for values, fewest in blocks:
            count, places = count + len(values[0]), np.minimum(places, fewest)
            holders = list(map(_still_holding, values, holders, strict=True))
            signs |= set() if named else find_signs([values])
        for column, dtypes in zip(kept, holders, strict=True):
            if not dtypes:
                raise InputError(
                    f"column {column.title} mixes integers too long for float64 with other numbers"
                )
        # A column that was written as 1.0, 2.0 stays float.
        holders = [
            [FLOAT] if fewest and FLOAT in dtypes else dtypes
            for fewest, dtypes in zip(places, holders, strict=True)
        ]
        return cls(count, places, holders, signs)

    @property
    def dtypes(self) -> list[np.dtype]:
        return [next(dtype for dtype in dtypes if dtype not in _COLORS) for dtypes in self.holders]

    def named_dtypes(self, names: Sequence[str]) -> list[np.dtype]:
        """x, y and z in one type, and whole colours in the 8 or 16 bits that other formats give them."""
        chosen = dict(zip(names, self.dtypes, strict=True))
        holders = dict(zip(names, self.holders, strict=True))
        for triple, dtypes in ((AXES, (_INTEGERS[0], FLOAT)), (CHANNELS, _COLORS)):
            if shared := [d for d in dtypes if all(d in holders.get(name, ()) for name in triple)]:
                chosen |= dict.fromkeys(triple, shared[0])
        return list(chosen.values())


def _with_long_integers(
    lines: Sequence[rows.Line], values: list[Array], long: Array, delimiter: str | None
) -> list[Array]:
    """float64 rounds integers beyond 2^53, such as times in nanoseconds, so `long` columns are read again."""
    dtypes = [
        np.dtype(np.int64 if column.min() < 0 else np.uint64) if is_long else FLOAT
        for is_long, column in zip(long, values, strict=True)
    ]
    with suppress(InputError):
        return rows.load(lines, dtypes, delimiter)
    for number, text in lines:
        for cell in map(str.strip, compress(text.split(delimiter), long)):
            if cell.lstrip("+-").isdigit() and Decimal(cell) != float(cell):
                raise InputError(
                    f"line {number} holds {cell[:60]}, which float64 would round, in a column that 64-bit "
                    "integers cannot hold; fill its empty cells, or shorten its numbers"
                )
    return values


def _still_holding(column: Array, dtypes: list[np.dtype]) -> list[np.dtype]:
    dtypes = columns.holders(column, dtypes) if dtypes != [column.dtype] else dtypes
    if dtypes != [FLOAT] and np.any(np.signbit(column) & (column == 0)):  # no integer is -0
        return [dtype for dtype in dtypes if dtype == FLOAT]
    return dtypes
