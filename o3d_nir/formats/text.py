"""Tables as text: XYZ, PTS, CSV and Semantic3D's .txt."""

import csv
import io
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

import numpy as np

from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud, Source
from o3d_nir.errors import InputError
from o3d_nir.formats import columns, rows
from o3d_nir.formats.arrays import guess_names, would_guess
from o3d_nir.formats.table import Table, empty
from o3d_nir.formats.text_layout import FORMULA, MOST_DECIMALS, TextNotes, detect
from o3d_nir.formats.text_rows import FLOAT, Body, Census

NOTES = TextNotes
_SAMPLE_LINES = 200
_SCANNER_SUFFIXES = (".pts", ".txt")
_PTS_ORDER = (*AXES, "intensity", *CHANNELS, *columns.NORMALS)


def read(path: Path, points_only: bool) -> Table:
    """Passes over the file once, since its last row can still change a column's type or name."""
    with rows.reading(path) as reader:
        layout = detect(list(reader.lines(_SAMPLE_LINES)))
    kept, named, suffix = layout.kept, layout.header_mark is not None, path.suffix.lower()
    if len(kept) < len(layout.columns) and not points_only:
        words = ", ".join(column.title for column in layout.columns if column.is_text)
        raise InputError(f"column {words} holds text, not numbers; pass --points-only to drop it")
    if len(kept) < len(AXES):
        raise InputError("it has fewer than three columns of numbers")
    body = Body(layout)
    with rows.reading(path) as reader:
        census = Census.take(body.read(reader), kept, named)
        crlf = reader.file.newlines == "\r\n"
    if body.scans and sum(body.scans) > census.rows:
        raise columns.truncated(sum(body.scans), census.rows)
    if body.scans and sum(body.scans) < census.rows:
        raise columns.overlong(sum(body.scans), droppable=False)
    if named:
        names, spelling = columns.standardize([c.name or f"column_{c.index + 1}" for c in kept])
    else:
        names, spelling = guess_names(census.dtypes, census.signs, scanner=suffix in _SCANNER_SUFFIXES), {}
    dtypes = census.named_dtypes(names)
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
            name: int(places)
            for name, dtype, places in zip(names, dtypes, census.places, strict=True)
            if dtype == FLOAT and places != 1 and places <= MOST_DECIMALS
        },
        scans=body.scans,
        label_column=columns.LABEL in names,
    )

    def blocks() -> columns.Blocks:
        with rows.reading(path) as reader:
            yield from (values for values, _ in Body(layout).read(reader))

    return Table(Cloud(empty(names, dtypes), source=notes.pack()), census.rows, blocks)


def write(file: BinaryIO, table: Table, name: str) -> None:
    suffix, notes, names = Path(name).suffix, TextNotes.unpack(table.head.source), list(table.head.fields)
    if notes.suffix != suffix:
        notes = TextNotes(
            separator="," if suffix == ".csv" else " ",
            header=suffix == ".csv",
            decimals=notes.decimals,
            scans=[table.rows] if suffix == ".pts" else [],
        )
        if suffix == ".pts":
            names = _for_pts(names)
    fields = dict(zip(names, _values(table.head, names), strict=True))
    blocks = (_values(piece, names) for piece in table.preview())
    if not table.rows:
        named = notes.header or not notes.scans or tuple(names) != AXES
    else:
        named = notes.header or not would_guess(fields, blocks, scanner=suffix in _SCANNER_SUFFIXES)
        if named and not notes.header and suffix == ".pts":
            raise InputError(
                f"PTS has no layout for {', '.join(names)} with these values; "
                "choose with --fields, or write .csv"
            )
    header = [_header(columns.respell(fields, notes.spelling), notes)] if named else []
    rows.write_lines(file, [*notes.titles, *header], notes.newline)
    _write_rows(file, table, names, notes)


def reordered(source: Source) -> Source:
    notes = TextNotes.unpack(source)
    return replace(notes, scans=[sum(notes.scans)] if notes.scans else []).pack()


def _values(cloud: Cloud, names: list[str]) -> list[Array]:
    """Text is read as float64, so a float32 needs all the digits of its exact value to come back the same."""
    fields = columns.unscaled(cloud)
    with np.errstate(invalid="ignore"):
        return [np.asarray(fields[name], FLOAT if fields[name].dtype.kind == "f" else None) for name in names]


def _write_rows(file: BinaryIO, table: Table, names: list[str], notes: TextNotes) -> None:
    """The rows, each scan's below its count."""
    places = [notes.decimals.get(name, 1) for name in names]
    mark = b"," if notes.decimal_comma and notes.separator == ";" else b"."

    def write(piece: Cloud) -> None:
        text = rows.spell_rows(_values(piece, names), places, notes.separator, notes.newline)
        file.write(text.replace(b".", mark) if mark != b"." else text)

    counts = notes.scans if not notes.scans or sum(notes.scans) == table.rows else [table.rows]
    scans, done = deque(zip(accumulate(counts, initial=0), counts, strict=False)), 0
    for piece in table.pieces():
        while scans and scans[0][0] <= done + len(piece):
            start, count = scans.popleft()
            write(piece.take(slice(start - done)))
            rows.write_lines(file, [str(count)], notes.newline)
            piece, done = piece.take(slice(start - done, None)), start
        write(piece)
        done += len(piece)


def _for_pts(names: list[str]) -> list[str]:
    if extra := [name for name in names if name not in _PTS_ORDER]:
        raise InputError(f"PTS has no place for {', '.join(extra)}; {columns.LEAVE_OUT}")
    return [name for name in _PTS_ORDER if name in names]


def _header(names: Iterable[str], notes: TextNotes) -> str:
    cells = [f"'{name}" if FORMULA.match(name) else name for name in names]
    if bad := [cell for cell in cells if cell != cell.strip() or len(cell.splitlines()) != 1 or "\0" in cell]:
        raise InputError(f"text cannot name a field {bad[0]!r}; leave it out with --fields, or write .npy")
    line = io.StringIO()
    csv.writer(line, delimiter=notes.separator, lineterminator="").writerow(cells)
    return notes.header_mark + line.getvalue()
