"""Tables as text: XYZ, XYZRGB, XYZN, PTS, CSV and Semantic3D's .txt."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from o3d_nir.cloud import AXES, CHANNELS, Array, Cloud, Source
from o3d_nir.errors import InputError
from o3d_nir.formats import columns, conventions, crs_text, rows
from o3d_nir.formats.arrays import guess_names, would_guess
from o3d_nir.formats.storage import Storage, cells_of
from o3d_nir.formats.table import Table, empty
from o3d_nir.formats.text_layout import (
    COMMENT,
    FORMULA,
    MOST_DECIMALS,
    TextLayout,
    TextNotes,
    detect,
    looks_named,
)
from o3d_nir.formats.text_rows import FLOAT, Body, Census

NOTES = TextNotes
_SAMPLE_LINES, _SAMPLE_CHARACTERS, _MOST_COMMENTS = 200, 1 << 18, 10_000
_SCANNER_SUFFIXES = (".pts", ".txt")
_PTS_ORDER = (*AXES, "intensity", *CHANNELS, *columns.NORMALS)
_IMPLIED = {".xyzrgb": (*AXES, *CHANNELS), ".xyzn": (*AXES, *columns.NORMALS)}
_NO_COMMENTS = (".csv", ".pts")  # their usual readers would take one for the header or the count
_NUMBERED = (
    "its first column looks like point numbers; add a header that names the columns in their order, "
    "or pass --columns, such as point,x,y,z"
)


def read(path: Path, points_only: bool, given: Sequence[str] | None = None) -> Table:
    """Passes over the file once, since its last row can still change a column's type or name."""
    layout = detect(_sample(path), len(given) if given else None)
    kept, named, suffix = layout.kept, layout.header_mark is not None, path.suffix.lower()
    words = [column for column in layout.columns if column.word]
    beyond = ", ".join(f"column {column.title}, with text such as {column.word[:60]!r}" for column in words)
    if len(kept) < len(AXES):
        raise InputError(f"it has fewer than three columns of numbers{f', beside {beyond}' * bool(beyond)}")
    body = Body(layout, path)
    parsed = rows.parsed_once(path, body.read)
    census = Census.take(parsed(), kept, named)
    if body.scans and sum(body.scans) > census.rows:
        raise columns.truncated(sum(body.scans), census.rows)
    doubt = ""
    spelling: dict[str, str] = {}
    if body.scans and sum(body.scans) < census.rows:
        doubt = str(columns.overlong(sum(body.scans), droppable=False))
    if given:
        names = columns.standardize(_of_numbers(given, layout))[0]
    elif named:
        names, spelling = columns.standardize([c.name or f"column_{c.index + 1}" for c in kept])
    elif len(_IMPLIED.get(suffix, ())) == len(kept):
        names = list(_IMPLIED[suffix])
    elif layout.numbered and len(kept) > len(AXES):
        names = ["point", *AXES, *(f"column_{c.index + 1}" for c in kept[4:])]
        doubt = _NUMBERED
    else:
        names = guess_names(census.dtypes, census.signs, scanner=suffix in _SCANNER_SUFFIXES)
    dtypes = census.named_dtypes(names)
    notes = TextNotes(
        suffix=suffix,
        separator=layout.separator[0],
        decimal_comma=layout.decimal_comma,
        crlf=body.crlf,
        open_end=body.open_end,
        titles=layout.titles,
        remarks=body.comments,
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
        columns=names if given else [],
    )
    head = Cloud(empty(names, dtypes), source=notes.pack())
    storage = Storage("text", 0, cells_of(names, dtypes), decimal_comma=layout.decimal_comma)
    return Table(
        head,
        census.rows,
        lambda: (values for values, _ in parsed()),
        storage=storage,
        beyond=beyond,
        doubt=doubt,
    )


def adopt(table: Table, name: str, crs: str) -> Table:
    suffix, notes = Path(name).suffix, TextNotes.unpack(table.head.source)
    if notes.suffix == suffix:
        return table
    if suffix in (".pts", ".xyzn"):
        table = conventions.with_normals(table, columns.NORMALS)
    if suffix == ".pts":
        table = conventions.with_color_depth(table, np.uint8, keep_full=False)
    if suffix == ".xyzrgb":
        table = conventions.with_unit_colors(table)
    if order := _PTS_ORDER if suffix == ".pts" else _IMPLIED.get(suffix):
        table = _in_order(table, order, suffix)
    notes = TextNotes(
        suffix=suffix,
        separator="," if suffix == ".csv" else " ",
        titles=[] if suffix in _NO_COMMENTS else crs_text.to_comments(crs, "#"),
        header=suffix == ".csv",
        decimals=notes.decimals or _lattice_places(table.head),
        scans=[table.rows] if suffix == ".pts" else [],
    )
    return table.with_source(notes.pack())


def crs(source: Source) -> str:
    return crs_text.of_comments(TextNotes.unpack(source).titles)


def write(file: BinaryIO, table: Table, name: str) -> None:
    suffix, notes, names = Path(name).suffix, TextNotes.unpack(table.head.source), list(table.head.fields)
    named = notes.header or _needs_header(table, names, notes, suffix)
    header = [_header(columns.respell(_values(table.head, names), notes.spelling), notes)] if named else []
    rows.write_lines(file, [*notes.titles, *header], notes.newline)
    _write_rows(file, table, names, notes)
    rows.write_lines(file, notes.remarks, notes.newline)
    if notes.open_end:
        file.truncate(file.tell() - len(notes.newline))


def reordered(source: Source) -> Source:
    notes = TextNotes.unpack(source)
    return replace(notes, scans=[sum(notes.scans)] if notes.scans else []).pack()


def _sample(path: Path) -> list[rows.Line]:
    """The first lines, enough to reach the rows below a long comment."""
    sample, others, characters = [], 0, 0
    with rows.reading(path) as reader:
        for line in reader.lines(_MOST_COMMENTS + _SAMPLE_LINES):
            sample.append(line)
            if not COMMENT.match(line[1]):
                others, characters = others + 1, characters + len(line[1])
            if others == _SAMPLE_LINES or (others > 2 and characters > _SAMPLE_CHARACTERS):
                return sample
    if len(sample) > _MOST_COMMENTS and not others:
        raise InputError(f"it begins with over {_MOST_COMMENTS:,} lines of comments; remove them")
    return sample


def _values(cloud: Cloud, names: list[str]) -> dict[str, Array]:
    """Text is read as float64, so a float32 needs all the digits of its exact value to come back the same."""
    fields = columns.unscaled(cloud)
    # LAS's integer * scale + offset stands for 849393.95, where float64 makes it 849393.9500000001.
    fields |= {axis: fields[axis].round(places) for axis, places in _lattice_places(cloud).items()}
    with np.errstate(invalid="ignore"):
        return {
            key: np.asarray(fields[key], FLOAT if fields[key].dtype.kind == "f" else None) for key in names
        }


def _lattice_places(cloud: Cloud) -> dict[str, int]:
    """The decimal places of each scaled axis, where its positions have few enough digits for float64."""
    if not cloud.scaling:
        return {}
    found = {}
    for axis, scale, offset in zip(AXES, cloud.scaling.scale, cloud.scaling.offset, strict=True):
        places = next((n for n in range(10) if (round(scale, n), round(offset, n)) == (scale, offset)), None)
        if (
            places
            and cloud[axis].dtype == np.int32
            and (2**31 * abs(scale) + abs(offset)) * 10**places < 1e14
        ):
            found[axis] = places
    return found


def _needs_header(table: Table, names: list[str], notes: TextNotes, suffix: str) -> bool:
    """Whether a reader would give these columns other names without one."""
    if not table.rows:
        return not notes.scans or tuple(names) != AXES
    if names == notes.columns or tuple(names) == _IMPLIED.get(suffix):
        return False
    if len(names) == len(_IMPLIED.get(suffix, ())):
        return True
    blocks = (list(_values(piece, names).values()) for piece in table.preview())
    if would_guess(_values(table.head, names), blocks, scanner=suffix in _SCANNER_SUFFIXES):
        counts = ["1"] if notes.scans else []
        like_numbered = not counts and table.head["x"].dtype.kind != "f" and table.head["y"].dtype.kind == "f"
        return like_numbered or looks_named([*notes.titles, *counts], len(names), notes.separator)
    if suffix == ".pts":
        raise InputError(
            f"PTS has no layout for {', '.join(names)} with these values; choose with --fields, or write .csv"
        )
    return True


def _write_rows(file: BinaryIO, table: Table, names: list[str], notes: TextNotes) -> None:
    """The rows, each scan's below its count."""
    places = [notes.decimals.get(name, 1) for name in names]
    mark = b"," if notes.decimal_comma and notes.separator == ";" else b"."

    def write(piece: Cloud) -> None:
        text = rows.spell_rows(list(_values(piece, names).values()), places, notes.separator, notes.newline)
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


def _of_numbers(given: Sequence[str], layout: TextLayout) -> list[str]:
    """Those of the user's names, one for each column, whose columns hold numbers."""
    if layout.header_mark is not None:
        raise columns.named_already()
    if len(given) != len(layout.columns):
        raise columns.miscounted(given, f"{len(layout.columns)} columns")
    return [name for name, column in zip(given, layout.columns, strict=True) if not column.word]


def _in_order(table: Table, order: Sequence[str], suffix: str) -> Table:
    """The table in a format's fixed order. Where the suffix implies fields, those that it lacks are zero."""
    if extra := [name for name in table.head.fields if name not in order]:
        raise InputError(f"{suffix[1:].upper()} has no place for {', '.join(extra)}; {columns.LEAVE_OUT}")
    names = [name for name in order if name in table.head.fields or suffix in _IMPLIED]
    return table.map(
        lambda piece: replace(
            piece, fields={name: piece.fields.get(name, np.zeros(len(piece))) for name in names}
        )
    )


def _header(names: Iterable[str], notes: TextNotes) -> str:
    cells = [f"'{name}" if FORMULA.match(name) else name for name in names]
    if bad := [cell for cell in cells if cell != cell.strip() or len(cell.splitlines()) != 1 or "\0" in cell]:
        raise InputError(f"text cannot name a field {bad[0]!r}; leave it out with --fields, or write .npy")
    line = io.StringIO()
    # Unquoted, a no-break space would part a name in two.
    quoting: Any = csv.QUOTE_ALL if re.search(r"[^\S ]", "".join(cells)) else csv.QUOTE_MINIMAL
    csv.writer(line, delimiter=notes.separator, lineterminator="", quoting=quoting).writerow(cells)
    return notes.header_mark + line.getvalue()
