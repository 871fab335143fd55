"""Tables as text: XYZ, PTS, CSV and Semantic3D's .txt."""

import csv
import io
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud, Source
from o3d_nir.errors import InputError
from o3d_nir.formats import columns, rows
from o3d_nir.formats.arrays import guess_names
from o3d_nir.formats.text_layout import (
    COMMENT,
    COUNT,
    FORMULA,
    MISSING,
    Column,
    Layout,
    TextNotes,
    detect,
    split,
)

_SAMPLE_LINES = 200
_SCANNER_SUFFIXES = (".pts", ".txt")
_PTS_ORDER = (*AXES, "intensity", *CHANNELS, *columns.NORMALS)
_FLOAT = np.dtype(np.float64)


@dataclass
class _Body:
    """Reads the lines below the header, and collects the counts and comments that lie among them."""

    layout: Layout
    kept: list[Column]
    scans: list[int]
    comments: list[str] = field(default_factory=list)

    def read(self, lines: Iterable[rows.Line]) -> list[list[Array]]:
        """For each kept column, its values block by block."""
        plain = not self.layout.decimal_comma and [c.index for c in self.layout.columns] == list(
            range(len(self.kept))
        )
        pieces: list[list[Array]] = [[] for _ in self.kept]
        for block in rows.blocks(iter(lines)):
            values = None
            if plain:
                # Most files need no tidying, which costs far more than parsing.
                with suppress(InputError):
                    values = self._parse(
                        block, None if self.layout.separator == " " else self.layout.separator
                    )
            if values is None and (tidy := [line for line in map(self._tidy, block) if line[1]]):
                values = self._parse(tidy, "\t")
            for piece, column in zip(pieces, values or (), strict=False):
                piece.append(column)
        return pieces

    def _parse(self, block: Sequence[rows.Line], separator: str | None) -> list[Array]:
        values = rows.parse(block, [_FLOAT] * len(self.kept), separator)
        # Integers beyond 2^53, such as times in nanoseconds, have just been rounded, so they are read again.
        dtypes = [
            np.dtype(np.int64 if column.min() < 0 else np.uint64)
            if kept.decimals == 0 and 2**53 <= np.fmax.reduce(np.abs(column)) <= 2**64
            else _FLOAT
            for kept, column in zip(self.kept, values, strict=True)
        ]
        return values if set(dtypes) == {_FLOAT} else rows.parse(block, dtypes, separator)

    def _tidy(self, line: rows.Line) -> rows.Line:
        """The line's kept cells as plain numbers between tabs, or nothing if it is not a row."""
        number, text = line
        cells = split(text, self.layout.separator)
        if COMMENT.match(text):
            self.comments.append(text.rstrip("\n"))
        elif self.scans and (count := COUNT.match(text)):
            self.scans.append(int(count[1]))
        elif any(cells):
            known = [cells[column.index] for column in self.layout.columns if column.index < len(cells)]
            if len(known) < len(self.layout.columns) or sum(map(bool, cells)) > sum(map(bool, known)):
                raise rows.wrong_width(number, len(cells), len(self.layout.columns))
            return number, "\t".join([self._number(number, cells[column.index]) for column in self.kept])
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


def read(path: Path, points_only: bool) -> Cloud:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        lines = rows.filled(file)
        sample = list(islice(lines, _SAMPLE_LINES))
        layout = detect(sample)
        kept = [column for column in layout.columns if not column.is_text]
        if len(kept) < len(layout.columns) and not points_only:
            words = ", ".join(c.name or str(c.index + 1) for c in layout.columns if c.is_text)
            raise InputError(f"column {words} holds text, not numbers; pass --points-only to drop it")
        body = _Body(layout, kept, [] if layout.count is None else [layout.count])
        pieces = body.read(chain(sample[layout.first_row :], lines))
        crlf = file.newlines == "\r\n"
    values = [_join(column, piece) for column, piece in zip(kept, pieces, strict=True)]
    suffix, named = path.suffix.lower(), layout.header_mark is not None
    if named:
        names, spelling = columns.standardize([c.name or f"column_{c.index + 1}" for c in kept])
    elif len(kept) >= len(AXES):
        names, spelling = guess_names(values, scanner=suffix in _SCANNER_SUFFIXES), {}
    else:
        raise InputError("it has fewer than three columns of numbers")
    table = _settle_types(dict(zip(names, values, strict=True)))
    count = len(values[0])
    if body.scans and sum(body.scans) > count:
        raise columns.truncated(sum(body.scans), count)
    if body.scans and sum(body.scans) < count:
        raise columns.overlong(sum(body.scans), droppable=False)
    notes = TextNotes(
        suffix=suffix,
        separator=layout.separator,
        decimal_comma=layout.decimal_comma,
        crlf=crlf,
        titles=layout.titles + body.comments,
        header=named,
        header_mark=layout.header_mark or "",
        spelling=spelling,
        decimals={
            name: column.decimals
            for name, column in zip(names, kept, strict=True)
            if column.decimals is not None and table[name].dtype == _FLOAT
        },
        scans=body.scans,
        label_column=columns.LABEL in names,
    )
    return Cloud(table, source=notes.pack())


def write(file: BinaryIO, cloud: Cloud, name: str) -> None:
    suffix, notes = Path(name).suffix, TextNotes.unpack(cloud.source)
    # Text is read as float64, so a float32 needs all the digits of its exact value to come back the same.
    table = {
        key: c.astype(_FLOAT) if c.dtype.kind == "f" else c for key, c in columns.unscaled(cloud).items()
    }
    if notes.suffix != suffix:
        notes = TextNotes(
            separator="," if suffix == ".csv" else " ",
            header=suffix == ".csv",
            decimals=notes.decimals,
            scans=[len(cloud)] if suffix == ".pts" else [],
        )
        if suffix == ".pts":
            table = _for_pts(table)
    newline = "\r\n" if notes.crlf else "\n"
    named = notes.header or not _reads_back_unnamed(table, suffix, notes)
    if named and not notes.header and suffix == ".pts" and len(cloud):
        raise InputError(
            f"PTS has no layout for {', '.join(table)} with these values; choose with --fields, or write .csv"
        )
    header = [_header(columns.respell(table, notes.spelling), notes)] if named else []
    rows.write_lines(file, [*notes.titles, *header], newline)
    first = 0
    for count in notes.scans if notes.scans and sum(notes.scans) == len(cloud) else [len(cloud)]:
        rows.write_lines(file, [str(count)] if notes.scans else [], newline)
        for start in range(first, first + count, columns.BLOCK_ROWS):
            block = slice(start, min(start + columns.BLOCK_ROWS, first + count))
            cells = [rows.spell(column[block], notes.decimals.get(key, -1)) for key, column in table.items()]
            if notes.decimal_comma and notes.separator == ";":
                cells = [[cell.replace(".", ",") for cell in column] for column in cells]
            rows.write_lines(file, map(notes.separator.join, zip(*cells, strict=True)), newline)
        first += count


def reordered(source: Source) -> Source:
    notes = TextNotes.unpack(source)
    return replace(notes, scans=[sum(notes.scans)] if notes.scans else []).pack()


def in_degrees(source: Source) -> bool:
    return TextNotes.unpack(source).spelling.get("x", "").lower().startswith("lon")


def _join(column: Column, pieces: list[Array]) -> Array:
    """A column's blocks as one array: of integers if it was written so and -0 is not among them."""
    whole = column.decimals == 0 and not any(np.any(np.signbit(piece) & (piece == 0)) for piece in pieces)
    for dtype in (np.int32, np.int64, np.uint64, _FLOAT) if whole else (_FLOAT,):
        cast = [values for piece in pieces if (values := columns.exactly(piece, dtype)) is not None]
        if len(cast) == len(pieces):
            pieces.clear()
            return np.concatenate([np.empty(0, dtype), *cast])
    raise InputError(
        f"column {column.name or column.index + 1} mixes fractions with integers too long for float64"
    )


def _settle_types(table: dict[str, Array]) -> dict[str, Array]:
    """x, y and z in one type, and whole colours in the 8 or 16 bits that other formats give them."""
    for names, dtypes in ((AXES, (np.int32, _FLOAT)), (CHANNELS, (np.uint8, np.uint16))):
        present = [table[name] for name in names if name in table]
        whole = all(column.dtype != _FLOAT for column in present)
        for dtype in dtypes if len(present) == len(names) else ():
            cast = [columns.exactly(column, dtype) for column in present if whole or dtype is _FLOAT]
            if cast and all(column is not None for column in cast):
                table |= dict(zip(names, cast, strict=True))  # type: ignore[arg-type]
                break
    return table


def _reads_back_unnamed(table: dict[str, Array], suffix: str, notes: TextNotes) -> bool:
    """Whether a reader would guess these columns' names without a header."""
    if not len(table["x"]):
        return bool(notes.scans) and tuple(table) == AXES
    return guess_names(list(table.values()), scanner=suffix in _SCANNER_SUFFIXES) == list(table)


def _for_pts(table: dict[str, Array]) -> dict[str, Array]:
    if extra := [name for name in table if name not in _PTS_ORDER]:
        raise InputError(f"PTS has no place for {', '.join(extra)}; {columns.LEAVE_OUT}")
    return {name: table[name] for name in _PTS_ORDER if name in table}


def _header(names: Iterable[str], notes: TextNotes) -> str:
    cells = [f"'{name}" if FORMULA.match(name) else name for name in names]
    if bad := [cell for cell in cells if cell != cell.strip() or len(cell.splitlines()) != 1 or "\0" in cell]:
        raise InputError(f"text cannot name a field {bad[0]!r}; leave it out with --fields, or write .npy")
    line = io.StringIO()
    csv.writer(line, delimiter=notes.separator, lineterminator="").writerow(cells)
    return notes.header_mark + line.getvalue()
