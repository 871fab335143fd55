"""Label files that go with a scan: SemanticKITTI's .label and Semantic3D's .labels.

Their values become the field `label`, raw: SemanticKITTI's keep the instance in their upper 16 bits.
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from o3d_nir.cloud import Cloud
from o3d_nir.errors import InputError
from o3d_nir.files import check_output
from o3d_nir.formats import rows
from o3d_nir.formats.columns import BLOCK_ROWS, LABEL, Blocks, held_as, read_records, write_records
from o3d_nir.formats.kitti import KittiNotes
from o3d_nir.formats.storage import Storage, cells_of
from o3d_nir.formats.table import Table, recut
from o3d_nir.formats.text_layout import TextNotes

_BINARY: np.dtype = np.dtype("<u4")
_TEXT: np.dtype = np.dtype(np.int32)


def find(scan: Path) -> Path | None:
    """The scan's label file, if it has one."""
    spellings = (path for place in _places(scan) for path in (place, place.with_suffix(place.suffix.upper())))
    return next((path for path in spellings if path.is_file()), None)


def attach(table: Table, scan: Path) -> Table:
    """The table with the labels of its side file."""
    path, head = find(scan), table.head
    if path is None:
        return table
    if LABEL in head.fields:
        raise InputError(f"it has both a column {LABEL} and the side file {path}; remove one")
    if _is_binary(scan):
        dtype, count = _BINARY, path.stat().st_size / _BINARY.itemsize
        head = replace(
            head,
            source=replace(
                KittiNotes.unpack(head.source), labels_beside=path.parent != _places(scan)[0].parent
            ).pack(),
        )
    else:
        dtype, count = _TEXT, sum(len(labels) for (labels,) in _read(path, _TEXT, 0))
    if count != table.rows:
        raise InputError(
            f"it has {table.rows:,} points and {path} has {count:,.12g} labels; replace or remove that file"
        )

    def blocks() -> Blocks:
        labels = recut(_read(path, dtype, table.rows), [dtype], table.rows, BLOCK_ROWS)
        for piece, (values,) in zip(table.pieces(BLOCK_ROWS), labels, strict=True):
            yield [*piece.fields.values(), values]

    return replace(table, head=head.with_fields({LABEL: np.empty(0, dtype)}), blocks=blocks)


def storage(scan: Path) -> Storage:
    """That of the scan's label file."""
    if _is_binary(scan):
        return Storage("binary", 0, cells_of([LABEL], [_BINARY]))
    return Storage("text", 0, cells_of([LABEL], [_TEXT]))


def destination(head: Cloud, scan: Path) -> Path | None:
    """Where this cloud's labels go when it is written as `scan`, if they go in a side file."""
    places = _places(scan)
    if LABEL not in head.fields or not places:
        return None
    if _is_binary(scan):
        return places[-1 if KittiNotes.unpack(head.source).labels_beside else 0]
    return None if TextNotes.unpack(head.source).label_column else places[0]


def check_place(scan: Path, side: Path | None, force: bool) -> None:
    """Refuse to write a scan where other labels than those for `side` would be taken for its own."""
    if (old := find(scan)) and not (side and str(side).lower() == str(old).lower()):
        raise InputError(
            f"cannot write {scan}: {old} would be read as its labels; remove it, or write elsewhere"
        )
    if side and side.parent.exists():
        check_output(side, force)


def detach(table: Table, scan: Path, side: BinaryIO) -> Table:
    """The table without its labels. Each pass over it writes them to `side` anew."""
    head = table.head.select(table.head.fields.keys() - {LABEL})
    newline = TextNotes.unpack(head.source).newline

    def blocks() -> Blocks:
        side.seek(0)
        for piece in table.pieces():
            if _is_binary(scan):
                write_records(side, [held_as(LABEL, piece[LABEL], [_BINARY], "a .label file")])
            else:
                values = held_as(LABEL, piece[LABEL], [_TEXT], "a .labels file")
                side.write(rows.spell_rows([values], newline=newline))
            yield [piece[name] for name in head.fields]

    return replace(table, head=head, blocks=blocks)


def _read(path: Path, dtype: np.dtype, count: int) -> Blocks:
    try:
        if dtype == _BINARY:
            with path.open("rb") as file:
                yield from read_records(file, [dtype], count)
        else:
            with rows.reading(path) as reader:
                yield from (rows.parse(block, [dtype]) for block in iter(reader.take, None))
    except InputError as error:
        raise InputError(f"in its side file {path}, {error}") from error


def _is_binary(scan: Path) -> bool:
    return scan.suffix.lower() == ".bin"


def _places(scan: Path) -> list[Path]:
    """Where the scan's label file may be, the usual place first."""
    suffix, folder = scan.suffix.lower(), Path(os.path.normpath(scan.absolute())).parent
    if suffix == ".txt":
        return [scan.with_suffix(".labels")]
    if suffix != ".bin":
        return []
    beside = scan.with_suffix(".label")
    return [folder.parent / "labels" / beside.name, beside] if folder.name == "velodyne" else [beside]
